"""The labels of a scene on its grid, whatever kind of file they came from."""

from dataclasses import dataclass

import numpy as np

from polsweep.data.labels.classes import LabelClass


@dataclass(frozen=True)
class FeatureCounts:
    """These counts say what became of a file's features. Each feature is counted once, under the first that fits."""

    total: int
    without_position: int
    outside: int
    without_class: int
    """Their class is empty, or one that means no label."""
    without_pixels: int
    """They hold no pixel's centre, or lost all their pixels to other features or to trimming."""
    used: int
    contested_pixels: int
    """Two classes claim these pixels, which are therefore unlabelled."""


@dataclass(frozen=True)
class Labels:
    """Labels lie on the cropped and multilooked grid, and have not yet lost the pixels that hold no data."""

    indices: np.ndarray
    """Each int16 (H, W) value is an index into `classes`, or -1 for no label."""
    classes: tuple[LabelClass, ...]
    fields: np.ndarray | None = None
    """Each int32 (H, W) value is the pixel's polygon or point, counted from 0, or -1. A raster has none."""
    are_points: bool = False
    """This is true if every field is a point, as in a sample of reference points."""
    are_named: bool = False
    """This is true if an attribute gave the classes' names. They then match other files' by `name_key`, not number."""
    label_field: str | None = None
    counts: FeatureCounts | None = None
    are_colours: bool = False
    """This is true if the classes' numbers only count an image's colours. They then match other images' by colour."""
