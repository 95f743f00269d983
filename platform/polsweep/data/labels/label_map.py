"""A label file as it is stored, before its values are sorted into classes and marks for no label."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.errors import InputError

MAX_CLASSES = 254
UNLABELLED = -1
BLANK = int(np.iinfo(np.int32).min)
"""This code marks the pixels that are NaN or transparent."""


@dataclass(frozen=True)
class LabelMap:
    """A label map's integer (H, W) `values` are codes: class numbers, or 0xRRGGBB where `is_colour`.

    The labels of patches are (N,) or (N, H, W), and those of features (N,). `palette` and `names` are those that come
    with the data, by code. `item` is what messages call the things that (N,) labels belong to.
    """

    file: Path | str
    values: np.ndarray
    is_colour: bool = False
    palette: Mapping[int, str] = field(default_factory=dict)
    no_data: int | None = None
    georeference: Georeference | None = None
    names: Mapping[int, str] = field(default_factory=dict)
    item: str = "patches"

    def with_classes(self, known: Iterable[tuple[str, str]]) -> Self:
        """Return the map with the given name and colour for each of the classes 1, 2, ..."""
        styles = dict(enumerate(known, start=1))
        names = {number: name for number, (name, _) in styles.items()}
        return replace(self, names=names, palette={number: colour for number, (_, colour) in styles.items()})

    def colour_of(self, code: int) -> str | None:
        """Return the '#rrggbb' in which the file shows a code, if it has colours."""
        return f"#{code:06x}" if self.is_colour else self.palette.get(code)

    def spelled(self, code: int) -> str:
        """Return a code as it is written in a job's 'unlabelled'."""
        return f"'{self.colour_of(code)}'" if self.is_colour else str(code)

    def numbers(self) -> np.ndarray:
        """Return the values of a mask, with 0 for NaN, transparent and no-data pixels."""
        if self.is_colour:
            raise InputError(
                f"{self.file} is a colour image, but numbers are needed. Save it as a grey image, .npy or GeoTIFF."
            )
        return np.where((self.values == BLANK) | (self.values == self.no_data), 0, self.values)
