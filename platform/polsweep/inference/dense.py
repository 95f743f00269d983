"""A patch classifier's logits at many pixels of a scene, with the work that overlapping patches share done once."""

from collections.abc import Callable

import torch
from torch import Tensor

from polsweep.data.sampling.patches import Image, gather_patches, gather_window, scene_numbers
from polsweep.inference.card_size import card_scale
from polsweep.inference.logits import probabilities
from polsweep.inference.predictor import Predictor
from polsweep.models.protocol import DenseForm, dense_form

# A region is the largest of these squares in which no tensor holds more than so many real numbers.
_SIDES = (128, 64, 32, 16, 8)
_FURTHER_DEVICE_SIDES = (512, 256)
_CPU_NUMBERS, _DEVICE_NUMBERS = 2**24, 2**26


@torch.no_grad()
def logits_at(
    predictor: Predictor, values: Image, pixels: Tensor, forward: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Return the (N, classes) logits of the patches around some pixels of a scene.

    Regions that hold enough of the pixels go through the model's dense form, if it has one. That changes only the
    rounding. The model is left in evaluation mode.

    Args:
        predictor: A predictor of the pixel task.
        values: The scene's complex64 (H, W, C) values, not yet normalised.
        pixels: The int64 (N,) flat indices of the pixels.
        forward: Gives the logits of a batch of pixels, in place of the model on their patches.
    """
    model, size = predictor.model.eval(), predictor.patch_size
    remaining = torch.ones_like(pixels, dtype=torch.bool)
    order, logits = [], []
    dense = dense_form(model, size)
    if dense is not None and len(pixels):
        rows, columns = pixels // values.shape[1], pixels % values.shape[1]
        for indices in _crowded_regions(dense, rows, columns, scene_numbers(values, pixels)):
            order.append(indices)
            logits.append(_region_logits(predictor, dense, values, rows[indices], columns[indices]))
            remaining[indices] = False
    if remaining.any() or not order:
        for indices in predictor.batches(remaining.nonzero()[:, 0]):
            order.append(indices)
            if forward is None:
                logits.append(model(predictor.prepare(gather_patches(values, pixels[indices], size))))
            else:
                logits.append(forward(pixels[indices]))
    found = torch.cat(logits)
    return torch.empty_like(found).index_copy_(0, torch.cat(order), found)


def probabilities_at(predictor: Predictor, values: Image, pixels: Tensor) -> Tensor:
    """Return `logits_at` as float32 (N, classes) probabilities."""
    return probabilities(logits_at(predictor, values, pixels))


def _crowded_regions(dense: DenseForm, rows: Tensor, columns: Tensor, scenes: Tensor) -> list[Tensor]:
    """For each region in which the dense form is the cheaper way, return the indices of its pixels within `rows`."""
    sides = _SIDES if rows.is_cpu else _FURTHER_DEVICE_SIDES + _SIDES
    most = _CPU_NUMBERS if rows.is_cpu else _DEVICE_NUMBERS * card_scale(rows.device)
    side = next((side for side in sides if dense.largest_tensor(side, side) <= most), None)
    if side is None:
        return []
    down, across = (rows - rows.min()) // side, (columns - columns.min()) // side
    regions, order = ((scenes * (down.max() + 1) + down) * (across.max() + 1) + across).sort(stable=True)
    fewest = dense.cost(1, 1)
    return [
        indices
        for indices in order.split(regions.unique_consecutive(return_counts=True)[1].tolist())
        if len(indices) > fewest and len(indices) > dense.cost(_extent(rows[indices]), _extent(columns[indices]))
    ]


def _extent(positions: Tensor) -> int:
    return int(positions.max() - positions.min()) + 1


def _region_logits(predictor: Predictor, dense: DenseForm, values: Image, rows: Tensor, columns: Tensor) -> Tensor:
    def offsets(positions: Tensor) -> Tensor:
        size = predictor.patch_size
        return torch.arange(_extent(positions) + size - 1, device=positions.device) - size // 2

    window = gather_window(values, rows.min() * values.shape[1] + columns.min(), offsets(rows), offsets(columns))
    return dense.logits(predictor.prepare(window[None])[0], rows - rows.min(), columns - columns.min())
