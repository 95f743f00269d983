"""A model of tiles applied to a scene of any size: tiles overlap by half, and their outputs are blended."""

import torch
from torch import Tensor

from polsweep.data.sampling.patches import reflect
from polsweep.inference.logits import probabilities
from polsweep.inference.predictor import Predictor


def tile_weights(size: int) -> Tensor:
    """Return the (size, size) weights of a tile's outputs. Its rim sees wrapped-around pixels, so it counts least."""
    taper = torch.sin(torch.pi * (torch.arange(size) + 0.5) / size).square()
    return taper[:, None] * taper


@torch.no_grad()
def blend_tiles(predictor: Predictor, values: Tensor, inner: tuple[slice, slice], corner: tuple[int, int]) -> Tensor:
    """Return the output for a window of a scene: (classes, h, w) probabilities, or a (C, h, w) reconstruction.

    Tiles lie on the scene's grid, so the result does not depend on the window. The scene's borders are reflected.

    Args:
        predictor: A predictor of tiles or of whole images.
        values: Complex64 (H, W, C) values that reach a tile beyond the window, wherever the scene does.
        inner: The window's rows and columns within `values`.
        corner: The window's top left in the whole scene.
    """
    size, device = predictor.patch_size, values.device
    stride, offsets = max(size // 2, 1), torch.arange(size, device=device)
    tops, lefts = (
        torch.arange(span.start - start % stride - (size - 1) // stride * stride, span.stop, stride, device=device)
        for span, start in zip(inner, corner, strict=True)
    )
    weight = tile_weights(size).to(device)
    origin = int(tops[0]), int(lefts[0])
    weights = weight.new_zeros(int(tops[-1]) - origin[0] + size, int(lefts[-1]) - origin[1] + size)
    depth = len(predictor.classes) or values.shape[2]
    dtype = torch.float32 if predictor.classes else values.dtype
    sums = weights.new_zeros(depth, *weights.shape, dtype=dtype)
    predictor.model.eval()
    for corners in predictor.batches(torch.cartesian_prod(tops, lefts)):
        rows, columns = (reflect(corners[:, axis, None] + offsets, values.shape[axis]) for axis in (0, 1))
        outputs = predictor.model(predictor.prepare(values[rows[:, :, None], columns[:, None, :]]))
        outputs = probabilities(outputs) if predictor.classes else outputs
        for output, (top, left) in zip(outputs, (corners - corners.new_tensor(origin)).tolist(), strict=True):
            if output.ndim == 1:  # A classifier of whole tiles gives all of a tile's pixels its one answer.
                output = output[:, None, None]
            sums[:, top : top + size, left : left + size] += weight * output
            weights[top : top + size, left : left + size] += weight
    down, across = (slice(span.start - start, span.stop - start) for span, start in zip(inner, origin, strict=True))
    return sums[:, down, across] / weights[down, across]
