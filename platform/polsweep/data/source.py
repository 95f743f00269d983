"""The keys of a job's `data:` section that say which scene is read, and how. Validating them reads no file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializerFunctionWrapHandler,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)

from polsweep.data.layer_names import default_names
from polsweep.data.named.datasets import find_dataset
from polsweep.polarimetry.bases import REFINED_LEE_GRIDS, DualPol
from polsweep.support.paths import JobPath
from polsweep.support.section import Section

MAX_WINDOW = 99
MAX_LAYERS = MAX_SCENES = 100
ONLY = "only"
"""In `unlabelled`, this word says that every value not listed is a class, whatever the map looks like."""

SOURCE_KEYS = ("name", "path", "stack", "scenes", "simulate", "dataset")
"""Each of these keys names the data, and a source has exactly one of them."""

PIXELS = "pixels"
"""As `label_crs`, this word says that coordinates count the columns and rows of the stored scene."""
VECTOR_KEYS = ("label_field", "label_layer", "label_crs", "label_xy")
"""These keys say how to read one file of polygons or points."""

_VECTOR_FORMATS = {
    ".gpkg": "GeoPackage",
    ".shp": "Shapefile",
    **dict.fromkeys([".geojson", ".json"], "GeoJSON"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "CSV"),
}
_COLOUR = r"^#[0-9a-fA-F]{6}$"

Colour = Annotated[str, StringConstraints(pattern=_COLOUR, to_lower=True)]
Mark = Annotated[int | Colour | str, Field(union_mode="left_to_right")]
"""A mark for no label is a class number, a colour, a class's name or the word `only`."""
Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
"""The name of a layer or a scene is text, also where YAML reads it as a number."""


def is_colour(text: str) -> bool:
    return re.fullmatch(_COLOUR, text) is not None


def vector_format(file: Path | None) -> str | None:
    """Return the format of a file of polygons or points, or None for any other."""
    return _VECTOR_FORMATS.get(file.suffix.lower()) if file else None


class Simulation(Section):
    """These settings describe a simulated scene of fields."""

    height: int = Field(default=192, ge=16, le=4096)
    width: int = Field(default=192, ge=16, le=4096)
    classes: int = Field(default=6, ge=2, le=8)
    field_size: int = Field(default=22, ge=4, le=1024)
    basis: Literal["S2", "T3"] = "T3"
    looks: int | None = Field(default=None, ge=1, le=64)
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_looks(self) -> Self:
        if self.basis == "S2" and self.looks not in (None, 1):
            raise ValueError("an S2 scene has one look. Remove 'looks', or set 'basis: T3'.")
        return self


class SpeckleFilter(Section):
    """These settings choose a speckle filter. Only refined Lee uses `looks`, the number of looks of its input."""

    kind: Literal["boxcar", "refined-lee"] = "boxcar"
    window: int = Field(default=7, ge=1, le=MAX_WINDOW)
    looks: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window % 2 == 0:
            raise ValueError(f"the window must be odd, so that it has a centre; got {self.window}.")
        if self.kind == "refined-lee" and self.window not in REFINED_LEE_GRIDS:
            raise ValueError(f"refined-lee takes a window among {list(REFINED_LEE_GRIDS)}; got {self.window}.")
        return self


class Crop(Section):
    """A crop keeps rows and columns [first, one past the last], counted from 0. An axis left out is kept whole."""

    rows: tuple[NonNegativeInt, PositiveInt] | None = None
    columns: tuple[NonNegativeInt, PositiveInt] | None = None

    @field_validator("rows", "columns")
    @classmethod
    def _check_order(cls, span: tuple[int, int] | None) -> tuple[int, int] | None:
        if span and span[0] >= span[1]:
            raise ValueError(f"{list(span)} is empty. Give [first, one past the last].")
        return span


class ClassStyle(Section):
    """A style says how a class is shown. A bare string stands for the name."""

    name: str | None = Field(default=None, min_length=1)
    colour: Colour | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class _ListedStyle(ClassStyle):
    """This style's class number is only its place in a list."""


def is_listed(styles: Mapping[int, ClassStyle]) -> bool:
    """Return whether the user gave 'classes' as a list, and so never saw which number each name got."""
    return bool(styles) and all(isinstance(style, _ListedStyle) for style in styles.values())


class _LayerSteps(Section):
    """These are the steps of preprocessing in which a stack's layers may differ."""

    dual_pol: DualPol | None = None
    filter: SpeckleFilter | None = None

    @field_validator("dual_pol", mode="before")
    @classmethod
    def _accept_any_spelling(cls, given: Any) -> Any:
        return "-".join(re.findall(r"[A-Z]+", given.upper())) if isinstance(given, str) else given

    @field_validator("filter", mode="before")
    @classmethod
    def _accept_bare_kind(cls, given: Any) -> Any:
        return {"kind": given} if isinstance(given, str) else given

    @property
    def filter_radius(self) -> int:
        """Return how many pixels the filter reaches beyond the one that it computes."""
        return self.filter.window // 2 if self.filter else 0


class Preprocessing(_LayerSteps):
    """These steps change pixel values: `dual_pol`, `multilook`, then `filter`. Prediction repeats them."""

    multilook: tuple[PositiveInt, PositiveInt] = (1, 1)

    @field_validator("multilook", mode="before")
    @classmethod
    def _accept_square(cls, given: Any) -> Any:
        return (given, given) if isinstance(given, int) else given

    def preprocessing(self) -> dict[str, Any]:
        """Return the keys that change pixel values, as JSON."""
        return self.model_dump(mode="json", include=set(Preprocessing.model_fields))


class _FileKeys(Section):
    """These keys say how to read the pixels at a path."""

    bands: tuple[str, ...] | None = None
    variable: str | None = None
    units: Literal["linear", "db", "amplitude"] | None = None
    mask: JobPath | None = None

    @field_validator("bands", mode="before")
    @classmethod
    def _split_bands(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @field_validator("units", mode="before")
    @classmethod
    def _accept_any_case(cls, given: Any) -> Any:
        return given.lower() if isinstance(given, str) else given


class StackLayer(_LayerSteps, _FileKeys):
    """An entry of `stack` is one date or frequency, or a file that holds several. A bare string stands for the path.

    The keys that it leaves out are those of its scene. Its `mask` applies as well as the scene's.
    """

    path: JobPath
    name: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | Path) else given


class SceneKeys(_FileKeys):
    """These keys say where one scene and its labels are. Each entry of `scenes` has them."""

    name: str | None = None
    path: JobPath | None = None
    stack: Annotated[tuple[StackLayer, ...], Field(min_length=1, max_length=MAX_LAYERS)] | None = None
    simulate: Simulation | None = None
    crop: Crop | None = None

    labels: JobPath | None = None
    labels_variable: str | None = None
    label_field: str | None = None
    label_layer: str | None = None
    label_crs: str | None = None
    label_xy: tuple[str, str] | None = None
    label_trim: int | None = Field(default=None, ge=0, le=MAX_WINDOW)
    unlabelled: tuple[Mark, ...] | None = None
    classes: dict[int, ClassStyle] | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        return None if name is None else find_dataset(name).name

    @field_validator("stack", mode="before")
    @classmethod
    def _accept_one_file(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            raise ValueError("list the layers, as in [may/T3, june/T3] or [{name: may, path: a.tif}, ...].")
        return [given] if isinstance(given, str | Path) else given

    @field_validator("stack")
    @classmethod
    def _name_the_layers(cls, stack: tuple[StackLayer, ...] | None) -> tuple[StackLayer, ...] | None:
        """Fix the names here, so that they stay when a cluster gets the files under other paths."""
        if stack is None:
            return None
        defaults = default_names([layer.path for layer in stack])
        names = [layer.name or default for layer, default in zip(stack, defaults, strict=True)]
        if len(set(names)) < len(names):
            raise ValueError(f"two layers are named '{max(names, key=names.count)}'. Give each its own name.")
        return tuple(layer.model_copy(update={"name": name}) for layer, name in zip(stack, names, strict=True))

    @field_validator("label_field", "label_layer", "label_crs", mode="before")
    @classmethod
    def _accept_a_number(cls, given: Any) -> Any:
        return str(given) if isinstance(given, int) else given

    @field_validator("label_xy", mode="before")
    @classmethod
    def _split_columns(cls, given: Any) -> Any:
        names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
        if isinstance(names, list | tuple) and len(names) != 2:
            raise ValueError("name two columns, x before y, such as easting,northing.")
        return names

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _accept_one_value(cls, given: Any) -> Any:
        return [given] if isinstance(given, int | str) else given

    @field_validator("classes", mode="wrap")
    @classmethod
    def _number_from_one(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if not isinstance(given, list | tuple):
            return validate(given)
        styles = validate(dict(enumerate(given, start=1)))
        return {number: _ListedStyle(name=style.name, colour=style.colour) for number, style in styles.items()}

    @field_serializer("classes", mode="wrap")
    def _keep_a_list(self, styles: dict[int, ClassStyle] | None, dump: SerializerFunctionWrapHandler) -> Any:
        return list(dump(styles).values()) if styles and is_listed(styles) else dump(styles)


class SceneSource(Preprocessing, SceneKeys):
    """A source is one of `name`, `path`, `stack`, `scenes`, `simulate` and `dataset`, and how to read it.

    `options` are those of the `dataset`. `layers` keeps some of a stack's layers, by their names or numbers.
    """

    scenes: Annotated[dict[Name, SceneKeys], Field(min_length=1, max_length=MAX_SCENES)] | None = None
    layers: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    dataset: str | None = Field(default=None, pattern=":")
    options: dict[str, Any] | None = None

    @field_validator("scenes", mode="before")
    @classmethod
    def _accept_bare_paths(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            raise ValueError("give each scene a name, as in {west: {path: w/T3, labels: w.gpkg}, east: ...}.")
        if not isinstance(given, Mapping):
            return given
        if dotted := [name for name in given if "." in str(name)]:
            raise ValueError(f"a scene's name cannot hold a dot, as '{dotted[0]}' does. Rename it.")
        # Null takes out a scene, such as an inherited one.
        entries = {name: entry for name, entry in given.items() if entry is not None}
        return {name: {"path": entry} if isinstance(entry, str | Path) else entry for name, entry in entries.items()}

    @field_validator("layers", mode="before")
    @classmethod
    def _accept_one_layer(cls, given: Any) -> Any:
        if isinstance(given, str):
            return [name.strip() for name in given.split(",")]
        return [given] if isinstance(given, int) else given

    @model_validator(mode="after")
    def _check_one_scene(self) -> Self:
        given = [key for key in SOURCE_KEYS if getattr(self, key) is not None]
        if len(given) != 1:
            raise ValueError(
                "give exactly one of 'name' (a named data set), 'path' (your own scene), 'stack', 'scenes', 'simulate' "
                "and 'dataset'" + (f"; got {' and '.join(given)}. Set the unwanted one to null." if given else ".")
            )
        if self.options and not self.dataset:
            raise ValueError("'options' are those of a 'dataset'. Remove them.")
        has_files = self.path or self.stack or self.scenes
        if not has_files and ((self.bands and not self.dataset) or self.variable or self.units):
            raise ValueError("'bands', 'variable' and 'units' describe the file at 'path'. Remove them.")
        if self.simulate and (self.labels or self.labels_variable):
            raise ValueError("a simulated scene brings its own labels. Remove 'labels'.")
        if self.scenes:
            self.each_scene()
        return self

    @model_validator(mode="after")
    def _check_label_keys(self) -> Self:
        if self.scenes:
            return self
        format = vector_format(self.labels)
        for key, needed in (("label_layer", "GeoPackage"), ("label_xy", "CSV")):
            if getattr(self, key) is not None and format != needed:
                raise ValueError(f"'{key}' applies to 'labels' in a {needed} file. Remove it.")
        if format and self.labels_variable:
            raise ValueError("'labels_variable' applies to .mat files. Name the attribute with 'label_field'.")
        if format:
            return self
        for key in VECTOR_KEYS:
            if getattr(self, key) is not None:
                raise ValueError(f"'{key}' applies to 'labels' that are polygons or points. Remove it.")
        for mark in self.unlabelled or ():
            if isinstance(mark, str) and mark != ONLY and not is_colour(mark):
                raise ValueError(f"'unlabelled' takes a raster's numbers, or colours such as '#ffffff'; got '{mark}'.")
        return self

    def each_scene(self) -> dict[str, "SceneSource"]:
        """Return the source of each of the `scenes`, in the order of their names. Any other source is one, named ''.

        A scene has the keys that stand beside `scenes`, unless it has its own.
        """
        if self.scenes is None:
            return {"": self}
        shared = self.model_dump(include=set(SceneSource.model_fields) - {"scenes"}, exclude_none=True)
        sources = {}
        for name, entry in sorted(self.scenes.items()):
            left_out = _keys_of_other_formats(entry.labels or self.labels)
            keys = {key: value for key, value in shared.items() if key not in left_out}
            try:
                sources[name] = SceneSource.model_validate(keys | entry.model_dump(exclude_none=True))
            except ValidationError as error:
                raise ValueError(f"scenes.{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        return sources

    def preprocessing_of(self, layer: StackLayer | None) -> Preprocessing:
        """Return the preprocessing of one of the `stack`'s entries, or without one the scene's."""
        own = layer.model_dump(include=set(_LayerSteps.model_fields), exclude_none=True) if layer else {}
        return Preprocessing.model_validate(self.preprocessing() | own)

    @property
    def filter_radius(self) -> int:
        """Return how many pixels the widest filter of any layer reaches beyond the one that it computes."""
        scenes: list[SceneKeys] = [self, *(self.scenes or {}).values()]
        layers = [layer for scene in scenes for layer in scene.stack or ()]
        return max([super().filter_radius, *(layer.filter_radius for layer in layers)])

    @property
    def corner(self) -> tuple[int, int]:
        """Return the row and column of the stored scene at which the crop starts."""
        rows, columns = (self.crop.rows, self.crop.columns) if self.crop else (None, None)
        return rows[0] if rows else 0, columns[0] if columns else 0

    def origin(self) -> dict[str, Any]:
        """Return the keys that say where the files and their labels are, and what classes are called, as JSON.

        A run's identity leaves them out: whatever they change in a result also changes the scene's digest.
        """
        keys = {"name", "path", "labels", "mask", "classes", "dataset"}
        keys |= {key for key in ("stack", "scenes", *VECTOR_KEYS) if getattr(self, key) is not None}
        return self.model_dump(mode="json", include=keys)


def _keys_of_other_formats(labels: Path | None) -> set[str]:
    """Return the label keys that say nothing of this file, although they may of another scene's."""
    format = vector_format(labels)
    if format is None:
        return set(VECTOR_KEYS)
    of_one_format = {"label_layer": "GeoPackage", "label_xy": "CSV"}
    return {"labels_variable", *(key for key, needed in of_one_format.items() if format != needed)}
