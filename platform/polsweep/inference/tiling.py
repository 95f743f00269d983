"""A model of tiles applied to a scene of any size: tiles overlap by half, and their outputs are blended."""

import torch
from torch import Tensor

from polsweep.data.sampling.patches import reflect
from polsweep.inference.checkpoint import Predictor
from polsweep.inference.logits import probabilities


@torch.no_grad()
def blended(predictor: Predictor, values: Tensor, inner: tuple[slice, slice], corner: tuple[int, int]) -> Tensor:
    """The output for the `inner` window of (H, W, C) `values`: (classes, h, w) probabilities, or (C, h, w) if complex.

    `corner` is that window's top left in the whole scene. Tiles lie on the scene's grid, so the result does not depend
    on the window, as long as `values` reach a tile beyond it wherever the scene does. Borders are reflected.
    """
    size, device = predictor.patch_size, values.device
    stride, offsets = max(size // 2, 1), torch.arange(size, device=device)
    tops, lefts = (
        torch.arange(span.start - start % stride - (size - 1) // stride * stride, span.stop, stride, device=device)
        for span, start in zip(inner, corner, strict=True)
    )
    # A tile's rim sees wrapped-around pixels, so it counts least.
    taper = torch.sin(torch.pi * (offsets + 0.5) / size).square()
    weight = taper[:, None] * taper
    origin = int(tops[0]), int(lefts[0])
    weights = weight.new_zeros(int(tops[-1]) - origin[0] + size, int(lefts[-1]) - origin[1] + size)
    depth, dtype = len(predictor.classes) or values.shape[2], torch.float32 if predictor.classes else values.dtype
    sums = weights.new_zeros(depth, *weights.shape, dtype=dtype)
    predictor.model.eval()
    for places in predictor.batches(torch.cartesian_prod(tops, lefts)):
        rows, columns = (reflect(places[:, axis, None] + offsets, values.shape[axis]) for axis in (0, 1))
        outputs = predictor.model(predictor.prepare(values[rows[:, :, None], columns[:, None, :]]))
        outputs = probabilities(outputs) if predictor.classes else outputs
        for output, (top, left) in zip(outputs, (places - places.new_tensor(origin)).tolist(), strict=True):
            # A classifier of whole tiles gives all of a tile's pixels its one answer.
            sums[:, top : top + size, left : left + size] += weight * (
                output[:, None, None] if output.ndim == 1 else output
            )
            weights[top : top + size, left : left + size] += weight
    down, across = (slice(span.start - start, span.stop - start) for span, start in zip(inner, origin, strict=True))
    return sums[:, down, across] / weights[down, across]
