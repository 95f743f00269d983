"""Speckle filters for packed T3, C3 or C2 images: complex (..., H, W, n).

A pixel with a NaN has no data. It stays NaN and enters no mean, and neither does the outside of the image.
Sums run in one order everywhere, so a tile with a margin of `window // 2` gives exactly what the whole image gives.
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad

from polsweep.errors import InputError
from polsweep.polarimetry.bases import REFINED_LEE_GRIDS
from polsweep.polarimetry.matrices import span

# (row, column) normals of the four edges that refined Lee tells apart.
_EDGE_NORMALS = ((0, 1), (1, 0), (1, 1), (1, -1))
_TIE_BREAK = 1e-3


def boxcar(matrices: Tensor, window: int) -> Tensor:
    """Return the mean of the valid pixels in a square around each pixel.

    Args:
        matrices: Packed T3, C3 or C2 images, complex (..., H, W, n).
        window: The square's side in pixels, which is odd.

    Example:
        >>> image = torch.zeros(1, 4, 3, dtype=torch.complex64)
        >>> image[0, :, 0] = torch.tensor([2, 4, 6, torch.nan])
        >>> boxcar(image, 3)[0, :, 0].real
        tensor([3., 4., 5., nan])
    """
    if window < 1 or window % 2 == 0:
        raise InputError(f"A boxcar window must be odd and positive; got {window}.")
    parts, valid = _zero_filled_parts(matrices)
    return _as_matrices(_box_mean(parts, valid, window), valid)


def refined_lee(matrices: Tensor, window: int = 7, looks: float = 1.0) -> Tensor:
    """Return the images after Lee's minimum mean-square-error filter, which keeps edges sharp.

    It averages the half of the window that lies on the pixel's side of an edge. One weight, found from the span, serves
    all elements, so the result is a valid matrix.

    Args:
        matrices: Packed T3, C3 or C2 images, complex (..., H, W, n).
        window: The window's side in pixels: 5, 7, 9 or 11.
        looks: The number of looks of the input.

    Example:
        >>> edge = torch.ones(12, 12, 3, dtype=torch.complex64)
        >>> edge[:, 6:] *= 9
        >>> refined_lee(edge, window=7, looks=4)[6, 4:8, 0].real
        tensor([1., 1., 9., 9.])
    """
    if window not in REFINED_LEE_GRIDS or looks <= 0:
        raise InputError(f"Refined Lee takes a window among {list(REFINED_LEE_GRIDS)} and positive looks.")
    parts, valid = _zero_filled_parts(matrices)
    total = torch.where(valid, span(matrices)[..., None].double(), 0)
    normal_row, normal_column = _own_side(total, valid, window)

    radius = window // 2
    moments = torch.cat([valid.double(), total, total.square()], dim=-1)
    part_sums, moment_sums = torch.zeros_like(parts), torch.zeros_like(moments)
    padded_parts, padded_moments = _padded(parts, radius), _padded(moments, radius)
    for row, column in product(range(-radius, radius + 1), repeat=2):
        inside = normal_row * row + normal_column * column >= 0
        part_sums.addcmul_(_shifted(padded_parts, radius, row, column), inside.to(parts.dtype))
        moment_sums.addcmul_(_shifted(padded_moments, radius, row, column), inside.double())

    count, first, second = moment_sums.split(1, dim=-1)
    mean, noise = first / count, 1 / looks
    variance = second / count - mean.square()
    excess = variance - mean.square() * noise
    weight = torch.where(excess > 0, excess / (variance * (1 + noise)), 0).to(parts.dtype)
    local = part_sums / count.to(parts.dtype)
    return _as_matrices(local + weight * (parts - local), valid)


def _own_side(total: Tensor, valid: Tensor, window: int) -> tuple[Tensor, Tensor]:
    """Return the strongest edge's normal, towards the side that resembles the centre: two int8 (..., H, W, 1)."""
    side, step = REFINED_LEE_GRIDS[window]
    means = _box_mean(_padded(total, step), _padded(valid, step), side)
    centre = _shifted(means, step, 0, 0)
    grid = {}
    for row, column in product((-1, 0, 1), repeat=2):
        mean = _shifted(means, step, row * step, column * step)
        grid[row, column] = torch.where(mean.isnan(), centre, mean)
    # Beside a clean edge the central mean can lie midway between the sides; the pixel itself then decides.
    centre = centre + _TIE_BREAK * (total - centre)

    strongest = torch.full_like(total, -1)
    normal_row, normal_column = torch.zeros_like(total, dtype=torch.int8), torch.zeros_like(total, dtype=torch.int8)
    for row, column in _EDGE_NORMALS:
        ahead = [(down, across) for down, across in grid if down * row + across * column > 0]
        strength = torch.stack([grid[down, across] - grid[-down, -across] for down, across in ahead]).sum(0).abs()
        is_ahead = (grid[row, column] - centre).abs() <= (grid[-row, -column] - centre).abs()
        sign, wins = is_ahead.to(torch.int8) * 2 - 1, strength > strongest
        normal_row = torch.where(wins, sign * row, normal_row)
        normal_column = torch.where(wins, sign * column, normal_column)
        strongest = torch.maximum(strongest, strength)
    return normal_row, normal_column


def _zero_filled_parts(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return real (..., H, W, 2n) parts with zeros for no data, and a bool (..., H, W, 1) mask of valid pixels."""
    parts = torch.view_as_real(matrices.resolve_conj()).flatten(-2)
    valid = parts.sum(-1, keepdim=True).isfinite()
    return torch.where(valid, parts, 0), valid


def _as_matrices(parts: Tensor, valid: Tensor) -> Tensor:
    return torch.view_as_complex(parts.masked_fill_(~valid, torch.nan).unflatten(-1, (-1, 2)).contiguous())


def _box_mean(parts: Tensor, valid: Tensor, window: int) -> Tensor:
    return _box_sum(parts, window).div_(_box_sum(valid.to(parts.dtype), window))


def _box_sum(image: Tensor, window: int) -> Tensor:
    """Add shifted copies. A running sum would be cheaper, but one bright target would spoil its dark neighbours."""
    for axis in (-3, -2):
        length, total = image.shape[axis], image.clone()
        for distance in range(1, min(window // 2 + 1, length)):
            overlap = length - distance
            total.narrow(axis, 0, overlap).add_(image.narrow(axis, distance, overlap))
            total.narrow(axis, distance, overlap).add_(image.narrow(axis, 0, overlap))
        image = total
    return image


def _padded(image: Tensor, margin: int) -> Tensor:
    return pad(image, (0, 0, margin, margin, margin, margin))


def _shifted(padded: Tensor, margin: int, row: int, column: int) -> Tensor:
    """Return each pixel's neighbour at (row, column), from an image padded by `margin`."""
    height, width = padded.shape[-3] - 2 * margin, padded.shape[-2] - 2 * margin
    return padded.narrow(-3, margin + row, height).narrow(-2, margin + column, width)
