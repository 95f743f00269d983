"""A convolution's bias, batch norm, modReLU or ReLU, and the residual sum, in three launches each way.

The data is (rows, C, P). Each step can be left out. `norm_tables` has the arithmetic on each channel's few numbers.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.activation import SMALLEST_MODULUS
from polsweep.nn.cuda import norm_tables
from polsweep.nn.cuda.launching import Pointer, kernel, launch, only_if, piece, pieces
from polsweep.nn.distributed import is_distributed, sum_over_workers
from polsweep.nn.norm import BatchNorm2d, FullGainBatchNorm2d

_ROWS, _CHANNELS = tl.constexpr(32), tl.constexpr(16)
# A sum is split until it has about this many programs, which fill a card.
_SUMMING_PROGRAMS = 1024
_LEAST_POWER = tl.constexpr(SMALLEST_MODULUS**2)
_IDENTITY, _RELU, _MOD_RELU = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit
def _places(rows: tl.tensor, row_count: tl.tensor, channels: tl.tensor, PARTS: tl.constexpr) -> tl.tuple:
    """Return the offsets and the mask of a tile: these rows of the program's channels."""
    columns = piece(tl.program_id(1), _CHANNELS * PARTS)[None, :]
    return rows[:, None] * (channels * PARTS) + columns, (rows[:, None] < row_count) & (columns < channels * PARTS)


@triton.jit
def _load(at: Pointer, inside: tl.tensor, PARTS: tl.constexpr) -> tl.tuple:
    """Return a tile's real and imaginary parts."""
    tile = tl.load(at, inside, 0.0)
    if PARTS == 2:
        a, b = tl.split(tl.reshape(tile, (_ROWS, _CHANNELS, 2)))
    else:
        a, b = tile, tl.zeros((_ROWS, _CHANNELS), tl.float32)
    return a, b


@triton.jit
def _joined(a: tl.tensor, b: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    if PARTS == 2:
        a = tl.reshape(tl.join(a, b), (_ROWS, 2 * _CHANNELS))
    return a


@triton.jit
def _affine_map(
    table: Pointer, shift: Pointer, channels: tl.tensor, has_norm: tl.tensor, has_shift: tl.tensor, PARTS: tl.constexpr
) -> tl.tuple:
    """Return the eight rows of the table for the program's channels. Without a norm, they only add the shift."""
    c = piece(tl.program_id(1), _CHANNELS)[None, :]
    normed, shifted = only_if(c < channels, has_norm != 0), only_if(c < channels, has_shift > has_norm)
    own = table + c
    bias_a = tl.load(own + 6 * channels, normed, 0.0) + tl.load(shift + c * PARTS, shifted, 0.0)
    bias_b = tl.load(own + 7 * channels, normed, 0.0)
    if PARTS == 2:
        bias_b += tl.load(shift + 2 * c + 1, shifted, 0.0)
    return (
        tl.load(own, normed, 1.0),
        tl.load(own + channels, normed, 0.0),
        tl.load(own + 2 * channels, normed, 0.0),
        tl.load(own + 3 * channels, normed, 1.0),
        tl.load(own + 4 * channels, normed, 0.0),
        tl.load(own + 5 * channels, normed, 0.0),
        bias_a,
        bias_b,
    )


@triton.jit
def _mapped(a: tl.tensor, b: tl.tensor, entries: tl.tuple) -> tl.tuple:
    """Return both parts of the mapped value, and then of the centred one."""
    a, b = a - entries[4], b - entries[5]
    return entries[0] * a + entries[1] * b + entries[6], entries[2] * a + entries[3] * b + entries[7], a, b


@triton.jit
def _mod_relu_scale(u: tl.tensor, v: tl.tensor, offset: tl.tensor) -> tl.tuple:
    """Return ReLU(1 + offset/|z|), and 1/|z|. The comparisons keep a NaN, so that divergence shows."""
    power = u * u + v * v
    inverse = tl.rsqrt(tl.maximum(power, _LEAST_POWER))
    scale = 1 + offset * inverse
    return tl.where((scale <= 0) | (power <= _LEAST_POWER), 0.0, scale), inverse


@triton.jit
def _through_activation(
    u: tl.tensor, v: tl.tensor, to_u: tl.tensor, to_v: tl.tensor, offset: Pointer, activation: tl.tensor
) -> tl.tuple:
    """Turn the gradient of the activation's output into those of its input (u, v) and of its offset."""
    to_offset = tl.zeros((_ROWS, _CHANNELS), tl.float32)
    if activation == _MOD_RELU:
        scale, inverse = _mod_relu_scale(u, v, tl.load(offset))
        to_offset = tl.where(scale > 0, (to_u * u + to_v * v) * inverse, 0.0)
        inwards = to_offset * tl.load(offset) * inverse * inverse
        to_u, to_v = to_u * scale - inwards * u, to_v * scale - inwards * v
    if activation == _RELU:
        to_u, to_v = tl.where(u <= 0, 0.0, to_u), tl.where(v <= 0, 0.0, to_v)
    return to_u, to_v, to_offset


@kernel
def _moments(x: Pointer, partial: Pointer, row_count: tl.int32, channels: tl.int32, PARTS: tl.constexpr) -> None:
    """Fill one row of `partial` as `make_table` reads it. Float64 keeps a small variance beside a large mean."""
    sum_a = tl.zeros((_ROWS, _CHANNELS), tl.float64)
    sum_b, sum_aa, sum_ab, sum_bb = sum_a, sum_a, sum_a, sum_a
    for tile in range(tl.program_id(0), tl.cdiv(row_count, _ROWS), tl.num_programs(0)):
        places, inside = _places(piece(tile, _ROWS), row_count, channels, PARTS)
        real, imag = _load(x + places, inside, PARTS)
        a, b = real.to(tl.float64), imag.to(tl.float64)
        sum_a, sum_b, sum_aa, sum_ab, sum_bb = sum_a + a, sum_b + b, sum_aa + a * a, sum_ab + a * b, sum_bb + b * b
    c, size = piece(tl.program_id(1), _CHANNELS), channels * (PARTS * (PARTS + 1))
    row = partial + tl.program_id(0) * (size + 1)
    own = row + c * (PARTS * (PARTS + 1))
    tl.store(own, tl.sum(sum_aa, 0), c < channels)
    tl.store(own + PARTS, tl.sum(sum_a, 0), c < channels)
    if PARTS == 2:
        across = tl.sum(sum_ab, 0)
        tl.store(own + 1, across, c < channels)
        tl.store(own + 3, across, c < channels)
        tl.store(own + 4, tl.sum(sum_bb, 0), c < channels)
        tl.store(own + 5, tl.sum(sum_b, 0), c < channels)
    if tl.program_id(1) == 0:
        tl.store(row + size, tl.where(tl.program_id(0) == 0, row_count, 0).to(tl.float64))


@kernel
def _apply(
    x: Pointer,
    y: Pointer,
    residual: Pointer,
    has_residual: tl.int32,
    table: Pointer,
    shift: Pointer,
    offset: Pointer,
    row_count: tl.int32,
    channels: tl.int32,
    has_norm: tl.int32,
    has_shift: tl.int32,
    activation: tl.int32,
    PARTS: tl.constexpr,
) -> None:
    places, inside = _places(piece(tl.program_id(0), _ROWS), row_count, channels, PARTS)
    a, b = _load(x + places, inside, PARTS)
    u, v, a, b = _mapped(a, b, _affine_map(table, shift, channels, has_norm, has_shift, PARTS))
    if activation == _MOD_RELU:
        scale, _inverse = _mod_relu_scale(u, v, tl.load(offset))
        u, v = u * scale, v * scale
    if activation == _RELU:
        u, v = tl.where(u <= 0, 0.0, u), tl.where(v <= 0, 0.0, v)
    added = tl.load(residual + places, only_if(inside, has_residual != 0), 0.0)
    tl.store(y + places, _joined(u, v, PARTS) + added, inside)


@kernel
def _gradient_sums(
    x: Pointer,
    y_gradient: Pointer,
    partial: Pointer,
    table: Pointer,
    shift: Pointer,
    offset: Pointer,
    row_count: tl.int32,
    channels: tl.int32,
    has_norm: tl.int32,
    has_shift: tl.int32,
    activation: tl.int32,
    PARTS: tl.constexpr,
) -> None:
    """Fill one group of `partial` as `table_gradients` reads it."""
    entries = _affine_map(table, shift, channels, has_norm, has_shift, PARTS)
    of_offset = tl.zeros((_ROWS, _CHANNELS), tl.float32)
    of_u, of_v, ua, ub, va, vb = of_offset, of_offset, of_offset, of_offset, of_offset, of_offset
    for tile in range(tl.program_id(0), tl.cdiv(row_count, _ROWS), tl.num_programs(0)):
        places, inside = _places(piece(tile, _ROWS), row_count, channels, PARTS)
        a, b = _load(x + places, inside, PARTS)
        to_u, to_v = _load(y_gradient + places, inside, PARTS)
        u, v, a, b = _mapped(a, b, entries)
        to_u, to_v, to_offset = _through_activation(u, v, to_u, to_v, offset, activation)
        of_offset, of_u, of_v = of_offset + to_offset, of_u + to_u, of_v + to_v
        ua, ub, va, vb = ua + to_u * a, ub + to_u * b, va + to_v * a, vb + to_v * b
    c, sums = piece(tl.program_id(1), _CHANNELS), (of_offset, of_u, of_v, ua, ub, va, vb)
    for row in tl.static_range(7):
        tl.store(partial + (tl.program_id(0) * 7 + row) * channels + c, tl.sum(sums[row], 0), c < channels)


@triton.jit
def _through_statistics(moment_gradients: Pointer, kept: Pointer, channels: tl.tensor, PARTS: tl.constexpr) -> tl.tuple:
    """Return the symmetric S and the vector m with which the batch's statistics add S·(x − mean) + m to a gradient."""
    c = piece(tl.program_id(1), _CHANNELS)[None, :]
    inside, own = c < channels, moment_gradients + c * (PARTS * (PARTS + 1))
    paired = inside & (c * 0 + PARTS == 2)
    a, b = tl.load(kept + 3 * channels + c, inside, 0.0), tl.load(kept + 4 * channels + c, inside, 0.0)
    per_row = 1 / tl.maximum(tl.load(kept + 6 * channels + c, inside, 0.0), 1.0)
    s00, s11 = 2 * tl.load(own, inside, 0.0) * per_row, 2 * tl.load(own + 4, paired, 0.0) * per_row
    s01 = (tl.load(own + 1, paired, 0.0) + tl.load(own + 3, paired, 0.0)) * per_row
    m0 = tl.load(own + PARTS, inside, 0.0) * per_row + s00 * a + s01 * b
    m1 = tl.load(own + 5, paired, 0.0) * per_row + s01 * a + s11 * b
    return s00.to(tl.float32), s01.to(tl.float32), s11.to(tl.float32), m0.to(tl.float32), m1.to(tl.float32)


@kernel
def _input_gradient(
    x: Pointer,
    y_gradient: Pointer,
    x_gradient: Pointer,
    moment_gradients: Pointer,
    kept: Pointer,
    offset_gradients: Pointer,
    offset_gradient: Pointer,
    training: tl.int32,
    table: Pointer,
    shift: Pointer,
    offset: Pointer,
    row_count: tl.int32,
    channels: tl.int32,
    has_norm: tl.int32,
    has_shift: tl.int32,
    activation: tl.int32,
    PARTS: tl.constexpr,
) -> None:
    """Write the gradient of `x`. The first program also adds up the channels' gradients of the offset."""
    places, inside = _places(piece(tl.program_id(0), _ROWS), row_count, channels, PARTS)
    entries = _affine_map(table, shift, channels, has_norm, has_shift, PARTS)
    a, b = _load(x + places, inside, PARTS)
    to_u, to_v = _load(y_gradient + places, inside, PARTS)
    u, v, a, b = _mapped(a, b, entries)
    to_u, to_v, _to_offset = _through_activation(u, v, to_u, to_v, offset, activation)
    to_a, to_b = entries[0] * to_u + entries[2] * to_v, entries[1] * to_u + entries[3] * to_v
    if training != 0:
        s00, s01, s11, m0, m1 = _through_statistics(moment_gradients, kept, channels, PARTS)
        to_a, to_b = to_a + s00 * a + s01 * b + m0, to_b + s01 * a + s11 * b + m1
    tl.store(x_gradient + places, _joined(to_a, to_b, PARTS), inside)
    if tl.program_id(0) + tl.program_id(1) == 0:
        total, c = tl.zeros((128,), tl.float64), tl.arange(0, 128)
        for first in range(0, channels, 128):
            total += tl.load(offset_gradients + first + c, first + c < channels, 0.0)
        tl.store(offset_gradient, tl.sum(total, 0).to(tl.float32))


def _grids(x: Tensor) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the grid with a program for each tile, and that of a sum over rows. An empty batch has one of each."""
    tiles, across = max(pieces(len(x), _ROWS), 1), pieces(x.shape[1], _CHANNELS)
    return (tiles, across), (min(tiles, norm_tables.MOST_GROUPS.value, pieces(_SUMMING_PROGRAMS, across)), across)


def _fill_table(table: Tensor, kept: Tensor, x: Tensor, shift: Tensor | None, norm: BatchNorm2d) -> None:
    (rows, channels, parts), (_, grid) = x.shape, _grids(x)
    partial = kept.new_empty(grid[0], channels * parts * (parts + 1) + 1)
    if norm.training:
        launch(_moments, grid, x, partial, rows, channels, parts)
        if is_distributed():
            partial = sum_over_workers(partial.sum(0))[None]
    tensors = norm.gain, norm.bias, table if shift is None else shift, norm.running_mean, norm.running_covariance
    switches = norm.training, shift is not None, isinstance(norm, FullGainBatchNorm2d)
    sizes = channels, len(partial), norm.gain.numel() // channels, *map(int, switches)
    constants = float(norm.eps), float(norm.momentum), parts
    grid_of_channels = (pieces(channels, norm_tables.CHANNELS),)
    launch(norm_tables.make_table, grid_of_channels, table, kept, partial, *tensors, *sizes, *constants)


def _stand_ins(table: Tensor, *optional: Tensor | None) -> list[Tensor]:
    """Replace each missing tensor by the table, which the kernel then does not read in its place."""
    return [table if each is None else each for each in optional]


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> Tensor:
        shift, gain, _, offset, residual, norm, activation = arguments
        (rows, channels, parts), y = x.shape, torch.empty_like(x)
        table, kept = x.new_empty(8, channels), x.new_empty(7, channels, dtype=torch.float64)
        if norm is not None:
            _fill_table(table, kept, x, shift, norm)
        ctx.training = int(norm is not None and norm.training)
        ctx.settings = rows, channels, int(norm is not None), int(shift is not None), activation, parts
        added, *others = _stand_ins(table, residual, table, shift, offset)
        launch(_apply, _grids(x)[0], x, y, added, int(residual is not None), *others, *ctx.settings)
        ctx.save_for_backward(x, table, kept, shift, gain, offset)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, table, kept, *optional = ctx.saved_tensors
        (shift, gain, offset), gradient = _stand_ins(table, *optional), gradient.contiguous()
        (_, channels, parts), (tiles, groups) = x.shape, _grids(x)
        shared, partial = (table, shift, offset, *ctx.settings), x.new_empty(groups[0], 7, channels)
        launch(_gradient_sums, groups, x, gradient, partial, *shared)

        to_gain, to_bias, to_shift = torch.empty_like(gain), x.new_empty(channels, parts), x.new_empty(channels * parts)
        to_offsets, to_moments = kept.new_empty(channels), kept.new_empty(channels, parts, parts + 1)
        tensors = partial, table, kept, gain, to_gain, to_bias, to_shift, to_offsets, to_moments
        sizes = channels, groups[0], gain.numel() // channels, int(optional[1] is not None), ctx.training, parts
        launch(norm_tables.table_gradients, (pieces(channels, norm_tables.CHANNELS),), *tensors, *sizes)
        if ctx.training:
            to_moments = sum_over_workers(to_moments)

        to_x, to_offset = torch.empty_like(x), x.new_empty(())
        tensors_of_input = x, gradient, to_x, to_moments, kept, to_offsets, to_offset
        launch(_input_gradient, tiles, *tensors_of_input, ctx.training, *shared)
        gradients = to_x, to_shift, to_gain, to_bias, to_offset, gradient, None, None
        return tuple(each if needed else None for each, needed in zip(gradients, ctx.needs_input_grad, strict=True))


def shift_and_activate(
    x: Tensor, shift: Tensor | None, norm: BatchNorm2d | None, offset: Tensor | None, residual: Tensor | None
) -> Tensor:
    """Compute `polsweep.nn.activation.activate` on x + `shift`, which is (C·P,)."""
    gain, bias = (None, None) if norm is None else (norm.gain, norm.bias)
    added = None if residual is None else residual.contiguous()
    activation = _RELU if offset is None else _MOD_RELU
    return _Activate.apply(x.contiguous(), shift, gain, bias, offset, added, norm, activation.value)


def activate(x: Tensor, norm: BatchNorm2d | None, offset: Tensor | None, residual: Tensor | None) -> Tensor:
    """Compute `polsweep.nn.activation.activate`."""
    return shift_and_activate(x, None, norm, offset, residual)


def normalise(x: Tensor, norm: BatchNorm2d) -> Tensor:
    """Compute `polsweep.nn.norm.normalise`."""
    return _Activate.apply(x.contiguous(), None, norm.gain, norm.bias, None, None, norm, _IDENTITY.value)
