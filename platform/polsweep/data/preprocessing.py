"""Changes of basis, multilooking and filtering, each as a new scene that does its work when a window is read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import isqrt
from typing import TYPE_CHECKING

import numpy as np

from polsweep.data.scene import NO_DATA, Scene, has_data, mark_no_data
from polsweep.data.source import Preprocessing, SpeckleFilter
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS, Basis, DualPol, pair_of

if TYPE_CHECKING:
    from torch import Tensor

_PIXELS_AT_ONCE = 2**19


def preprocess(scene: Scene, settings: Preprocessing, device: str = "cpu") -> Scene:
    """Return one layer as T3 (quad-pol), C2 (dual-pol) or the intensities that it is, multilooked and then filtered."""
    scene = as_dual_pol(scene, settings.dual_pol) if settings.dual_pol else as_matrices(scene)
    scene = multilooked(scene, *settings.multilook)
    return filtered(scene, settings.filter, device) if settings.filter else scene


def matrix_basis(scene: Scene) -> Basis:
    """Return the basis that `as_matrices` gives, and refuse single-look samples of one polarisation."""
    if scene.basis in ("intensity", "stack"):
        return scene.basis
    if scene.polarisations == 1:
        raise InputError(
            f"This scene has one polarisation ({scene.channels[0]}), so it has no polarimetric matrix. "
            "Put the files of its other polarisations in the same folder, and give the folder."
        )
    return "T3" if scene.polarisations == 4 else "C2"


def as_matrices(scene: Scene) -> Scene:
    basis = matrix_basis(scene)
    if scene.basis == basis:
        return scene
    from polsweep.polarimetry.matrices import c3_to_t3, outer_product, s2_to_t3

    if basis == "C2":
        return _converted(scene, basis, outer_product)
    return _converted(scene, basis, s2_to_t3 if scene.basis == "S2" else c3_to_t3)


def as_dual_pol(scene: Scene, pair: DualPol) -> Scene:
    """Return the C2 of two polarisations, in the order that `pair` names them.

    A C2 whose product does not say what it holds is taken at the user's word.
    """
    wanted = pair_of(pair.split("-"))
    if scene.polarisations == 4:
        from polsweep.polarimetry.matrices import t3_to_c2

        return replace(_converted(as_matrices(scene), "C2", partial(t3_to_c2, pair=pair)), pair=wanted)
    held = (pair_of(scene.channels) or scene.channels) if scene.basis != "C2" else scene.pair
    if held and set(held) != set(pair.split("-")):
        advice = " If its config.txt has the wrong PolarType, correct that." if scene.format == "PolSARpro" else ""
        raise InputError(f"{pair} is needed, and this scene has only {' and '.join(held)}.{advice}")
    scene = as_matrices(scene)
    if held and held != wanted:
        scene = swapped(scene)
    return replace(scene, pair=wanted)


def swapped(scene: Scene) -> Scene:
    """Return a C2 scene with its two polarisations in the other order."""

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        c11, c22, c12 = np.moveaxis(scene.read_window(rows, columns), -1, 0)
        return np.stack([c22, c11, c12.conj()], axis=-1)

    return replace(scene, read_window=read_window, pair=scene.pair and (scene.pair[1], scene.pair[0]))


def _converted(scene: Scene, basis: Basis, convert: Callable[["Tensor"], "Tensor"]) -> Scene:
    import torch

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        return mark_no_data(convert(torch.from_numpy(scene.read_window(rows, columns))).contiguous().numpy())

    return replace(scene, basis=basis, channels=CHANNELS[basis], read_window=read_window)


def multilooked(scene: Scene, row_step: int, column_step: int) -> Scene:
    """Return the means of the valid matrices in blocks of the given steps. A remainder at the edge is dropped."""
    if (row_step, column_step) == (1, 1):
        return scene
    shape = scene.shape[0] // row_step, scene.shape[1] // column_step
    if min(shape) == 0:
        raise InputError(
            f"Multilooking by {row_step} × {column_step} leaves nothing of a scene of "
            f"{scene.shape[0]} × {scene.shape[1]}. Use fewer looks."
        )

    def average(rows: slice, columns: slice) -> np.ndarray:
        values = scene.read_window(
            slice(rows.start * row_step, rows.stop * row_step),
            slice(columns.start * column_step, columns.stop * column_step),
        )
        valid = has_data(values)
        values[~valid] = 0
        counts = blocks_of(valid, row_step, column_step).sum(axis=(1, 3))[..., None]
        means = blocks_of(values, row_step, column_step).sum(axis=1).sum(axis=2) / np.maximum(counts, 1)
        return np.where(counts > 0, means, NO_DATA)

    # Windows are read in pieces, since each of their pixels stands for many in the file.
    side = max(1, isqrt(_PIXELS_AT_ONCE // (row_step * column_step)))
    averaged = replace(scene, shape=shape, read_window=average)
    return replace(
        averaged,
        read_window=lambda rows, columns: read_by_tiles(averaged.cropped(rows, columns), (max(1, side // 2), side * 2)),
        georeference=lambda: (place := scene.georeference()) and place.regridded(0, 0, row_step, column_step),
    )


def blocks_of(image: np.ndarray, row_step: int, column_step: int) -> np.ndarray:
    """Return an (H, W, ...) image as (H // row_step, row_step, W // column_step, column_step, ...)."""
    height, width = image.shape[0] // row_step, image.shape[1] // column_step
    whole = image[: height * row_step, : width * column_step]
    return whole.reshape(height, row_step, width, column_step, *image.shape[2:])


def filtered(scene: Scene, settings: SpeckleFilter, device: str = "cpu") -> Scene:
    import torch

    from polsweep.polarimetry.filters import boxcar, refined_lee

    def apply(values: np.ndarray) -> np.ndarray:
        matrices = torch.from_numpy(values).to(device)
        if settings.kind == "boxcar":
            return boxcar(matrices, settings.window).cpu().numpy()
        return refined_lee(matrices, settings.window, settings.looks).cpu().numpy()

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        values, inner = scene.read_with_margin(rows, columns, settings.window // 2)
        return np.ascontiguousarray(apply(values)[inner])

    return replace(scene, read_window=read_window)


def read_by_tiles(scene: Scene, tile_shape: tuple[int, int] | None = None) -> np.ndarray:
    """Return what `scene.read()` gives, with temporaries no larger than a tile's."""
    values = np.empty((*scene.shape, len(scene.channels)), np.complex64)
    for window in scene.tiles(tile_shape):
        values[window] = scene.read_window(*window)
    return values
