"""The options that the scene commands share, and their translation into the keys of a job's `data:` section."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polsweep.errors import InputError

if TYPE_CHECKING:
    from polsweep.data.scene import Window
    from polsweep.data.source import SceneSource

Scene = Annotated[
    list[str],
    typer.Argument(help="A scene's file or folder, a named data set, or a job. Several paths are a stack's layers."),
]
Stack = Annotated[bool, typer.Option("--stack", help="The one file repeats its channels, once for each layer.")]
Layers = Annotated[str | None, typer.Option(help="Keep these layers of a stack, by name or number: may,june or 1,3.")]
SceneName = Annotated[str | None, typer.Option("--scene", metavar="NAME", help="Which of a job's scenes to use.")]
Units = Annotated[str | None, typer.Option(help="How intensities without phase are stored: linear, db or amplitude.")]
Out = Annotated[Path, typer.Option(metavar="FILE.tif", help="The GeoTIFF to write. A PNG goes beside it.")]
Bands = Annotated[str | None, typer.Option(help="A file's bands in order (HH,HV,VH,VV), or its matrix (C3).")]
Variable = Annotated[str | None, typer.Option(help="The variable in a .mat file, or NISAR's frequencyA or frequencyB.")]
Crop = Annotated[str | None, typer.Option(metavar="ROWS,COLUMNS", help="The window to read, such as 100:600,0:400.")]
Mask = Annotated[Path | None, typer.Option(help="An image or array that is 0 where there is no data.")]
Multilook = Annotated[str | None, typer.Option(metavar="ROWS,COLUMNS", help="Average blocks, such as 4,2.")]
DualPol = Annotated[str | None, typer.Option(help="Use two polarisations only: HH-HV, VV-VH or HH-VV.")]
Labels = Annotated[
    Path | None,
    typer.Option(help="Polygons or points (.gpkg, .shp, .geojson, .csv), or a map."),
]
LabelField = Annotated[str | None, typer.Option(help="The attribute or column that holds the class.")]
LabelLayer = Annotated[str | None, typer.Option(help="The GeoPackage's layer, if it has several.")]
LabelCrs = Annotated[str | None, typer.Option(help="The features' coordinate system, such as EPSG:32631, or pixels.")]
LabelXy = Annotated[str | None, typer.Option(metavar="X,Y", help="A CSV's coordinate columns.")]
LabelTrim = Annotated[int | None, typer.Option(help="Leave this many pixels at the edge of each field unlabelled.")]
LabelsVariable = Annotated[str | None, typer.Option(help="The label map's variable in a .mat file.")]
Unlabelled = Annotated[str | None, typer.Option(help="Values, colours or names without a label (0,255), or none.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N or auto.")]

_CROP = re.compile(r"(?:(\d+):(\d+)|:)[, ]+(?:(\d+):(\d+)|:)")
_MATRIX_FOLDER = re.compile(r"[STC]\d", re.IGNORECASE)


def source(context: typer.Context, **more: Any) -> "SceneSource":
    """Return the command's SCENE, with each of its options that is named like a key of a job's `data:` section."""
    from pydantic import ValidationError

    from polsweep.data.source import SceneSource
    from polsweep.job.scene_argument import source_of

    parsers = {"crop": _parse_crop, "multilook": _parse_multilook, "unlabelled": _parse_unlabelled}
    given = {
        key: value for key, value in context.params.items() if key in SceneSource.model_fields and value is not None
    }
    keys = {key: parsers[key](value) if key in parsers else value for key, value in given.items()} | more
    try:
        params = context.params
        return source_of(params["scene"], keys, params.get("as_stack", False), params.get("scene_name"))
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(next((part for part in reversed(problem["loc"]) if part in ("window", "looks", *keys)), ""))
        key = "window" if (key, problem["type"]) == ("filter", "value_error") else key
        option = f"--{key.replace('_', '-')}: " if key else ""
        raise InputError(option + problem["msg"].removeprefix("Value error, ")) from None


def short_name(scene: Sequence[str]) -> str:
    """Return what to call files made from a scene: `fields` for fields.tif, and `fields-T3` for fields/T3.

    A stack is called after the folder that holds its layers.
    """
    path = Path(os.path.commonpath([Path(each).resolve() for each in scene]))
    if len(scene) > 1:
        return f"{path.name}-stack".lstrip("-")
    name = path.stem if path.is_file() else path.name
    return f"{path.parent.name}-{name}" if _MATRIX_FOLDER.fullmatch(name) else name


def prepare_device(name: str) -> str:
    """Tune this process for computing, and return the torch device that `name` stands for.

    `auto` is the first GPU that torch can compute on, or else the CPU.
    """
    import torch

    from polsweep.training.devices import gpu_problem
    from polsweep.training.workers import prepare_process

    prepare_process(torch.get_num_threads())
    if name == "cpu":
        return name
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        for gpu in gpus:
            if not (problem := gpu_problem(gpu)):
                return gpu
            typer.echo(f"Torch cannot use {gpu}, so it is left out: {problem}", err=True)
        return "cpu"
    chosen = "cuda:0" if name == "cuda" else name
    if chosen not in gpus:
        raise InputError(f"This machine has no device '{name}'. Choose from: {', '.join(['auto', 'cpu', *gpus])}.")
    if problem := gpu_problem(chosen):
        raise InputError(f"Torch cannot use {chosen}: {problem}\nGive --device cpu, or auto.")
    return chosen


def progress(tiles: list["Window"]) -> Iterable["Window"]:
    if not sys.stderr.isatty():
        return tiles
    from rich.console import Console
    from rich.progress import track

    return track(tiles, "Tiles", console=Console(stderr=True), transient=True)


def _parse_crop(text: str) -> dict[str, Any]:
    if not (match := _CROP.fullmatch(text.strip())):
        raise InputError(f"--crop takes rows and columns, such as 100:600,0:400 (':' keeps all); got '{text}'.")
    return {key: span for key, span in (("rows", match.group(1, 2)), ("columns", match.group(3, 4))) if span[0]}


def _parse_multilook(text: str) -> list[str]:
    steps = re.split(r"\s*[,x×]\s*", text.strip().lower())
    return steps * 2 if len(steps) == 1 else steps


def _parse_unlabelled(text: str) -> list[str]:
    """Return the marks in a list. Spaces may part numbers and colours, but only commas part names."""
    if text.strip().lower() == "none":
        return []
    if re.fullmatch(r"(?:[-\d\s,]|#[\da-fA-F]{6}|only)*", text):
        return text.replace(",", " ").split()
    return [name.strip() for name in text.split(",") if name.strip()]
