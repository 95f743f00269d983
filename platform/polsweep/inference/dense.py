"""A patch classifier's logits at many pixels of a scene, with the work that overlapping patches share done once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from polsweep.data.sampling.patches import gather_patches, reflect
from polsweep.models.cpkan.dense import DenseCpkan
from polsweep.models.cpkan.network import Cpkan
from polsweep.models.multiview.dense import DenseMultiview
from polsweep.models.multiview.network import Multiview

if TYPE_CHECKING:
    from polsweep.inference.checkpoint import Predictor

Dense = DenseCpkan | DenseMultiview
_DENSE_FORMS: dict[type, Callable[[Any, int], Dense]] = {Cpkan: DenseCpkan, Multiview: DenseMultiview}
# A region is the largest of these squares in which no tensor holds more than so many real numbers.
_SIDES = (128, 64, 32, 16, 8)
_CPU_NUMBERS, _DEVICE_NUMBERS = 2**24, 2**26


@torch.no_grad()
def logits_at(predictor: "Predictor", values: Tensor, pixels: Tensor) -> Tensor:
    """(N, classes) logits of the patches around the flat int64 (N,) `pixels` of raw complex (H, W, C) `values`.

    Regions that hold enough of the pixels are evaluated densely, if the model has a dense form. That changes only
    the rounding. The model is left in evaluation mode.
    """
    model, size = predictor.model.eval(), predictor.patch_size
    remaining = torch.ones_like(pixels, dtype=torch.bool)
    places, logits = [], []
    if type(model) in _DENSE_FORMS and len(pixels):
        dense = _DENSE_FORMS[type(model)](model, size)
        rows, columns = pixels // values.shape[1], pixels % values.shape[1]
        for members in _crowded_regions(dense, rows, columns):
            places.append(members)
            logits.append(_region_logits(predictor, dense, values, rows[members], columns[members]))
            remaining[members] = False
    if remaining.any() or not places:
        for members in predictor.batches(remaining.nonzero()[:, 0]):
            places.append(members)
            logits.append(model(predictor.prepare(gather_patches(values, pixels[members], size))))
    found = torch.cat(logits)
    return torch.empty_like(found).index_copy_(0, torch.cat(places), found)


def _crowded_regions(dense: Dense, rows: Tensor, columns: Tensor) -> list[Tensor]:
    """The numbers of the pixels in each region where the dense way is the cheaper one."""
    most = _CPU_NUMBERS if rows.is_cpu else _DEVICE_NUMBERS
    side = next((side for side in _SIDES if dense.largest_tensor(side, side) <= most), None)
    if side is None:
        return []
    down, across = (rows - rows.min()) // side, (columns - columns.min()) // side
    regions, order = (down * (across.max() + 1) + across).sort(stable=True)
    fewest = dense.cost(1, 1)
    return [
        members
        for members in order.split(regions.unique_consecutive(return_counts=True)[1].tolist())
        if len(members) > fewest and len(members) > dense.cost(_extent(rows[members]), _extent(columns[members]))
    ]


def _extent(positions: Tensor) -> int:
    return int(positions.max() - positions.min()) + 1


def _region_logits(predictor: "Predictor", dense: Dense, values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    def covered(positions: Tensor, length: int) -> Tensor:
        offsets = torch.arange(_extent(positions) + dense.size - 1, device=positions.device)
        return reflect(positions.min() - dense.size // 2 + offsets, length)

    window = values[covered(rows, values.shape[0])[:, None], covered(columns, values.shape[1])]
    return dense.logits(predictor.prepare(window[None])[0], rows - rows.min(), columns - columns.min())
