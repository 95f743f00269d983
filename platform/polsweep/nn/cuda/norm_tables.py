"""The kernels of batch norm that work on a few numbers for each channel, in float64.

They turn sums over the batch into the tables that `activation`'s kernels apply. A real channel is handled as a complex
one whose imaginary part is 0, with a variance of 1 and a gain of 0.

A `table` is float32 (8, C): the matrix L by rows, then the mean and the bias of y = L·(x − mean) + bias. `kept` is
float64 (7, C): the covariance with its ridge (rr, ri, ii), the mean, 1 if the channel is alive, and the number of rows.
Sums and their gradients lie as (C, P, P + 1), as those of `polsweep.nn.norm` do. So under DDP a worker with kernels can
exchange them with one that has none.
"""

import triton
import triton.language as tl

from polsweep.nn import norm
from polsweep.nn.cuda.launching import Pointer, kernel, only_if, piece

# A sum over rows is split among at most this many programs.
MOST_GROUPS = tl.constexpr(256)
CHANNELS = tl.constexpr(4)
_ROUNDING = tl.constexpr(norm.COVARIANCE_ROUNDING)
_NEGLIGIBLE = tl.constexpr(norm.NEGLIGIBLE_VARIANCE)


@triton.jit
def _total(partial: Pointer, offsets: tl.tensor, inside: tl.tensor, groups: tl.tensor, stride: tl.tensor) -> tl.tensor:
    group = tl.arange(0, MOST_GROUPS)[:, None]
    terms = tl.load(partial + group * stride + offsets[None, :], (group < groups) & inside[None, :], 0.0)
    return tl.sum(terms.to(tl.float64), 0)


@triton.jit
def _read(at: Pointer, inside: tl.tensor) -> tl.tensor:
    return tl.load(at, inside, 0.0).to(tl.float64)


@triton.jit
def _inverse_root(rr: tl.tensor, ri: tl.tensor, ii: tl.tensor) -> tl.tuple:
    """Return the three entries of V^(-1/2), then √det V and the trace of √V."""
    root = tl.sqrt(rr * ii - ri * ri)
    trace = tl.sqrt(rr + ii + 2 * root)
    scale = 1 / (root * trace)
    return (ii + root) * scale, -ri * scale, (rr + root) * scale, root, trace


@triton.jit
def _gain_matrix(gain: Pointer, c: tl.tensor, inside: tl.tensor, entries: tl.tensor, alive: tl.tensor) -> tl.tuple:
    """Read a gain of 1, 3 (symmetric) or 4 `entries` as a 2×2 matrix."""
    own, is_matrix = gain + c * entries, only_if(inside, entries > 1)
    return (
        _read(own, inside) * alive,
        _read(own + 1, is_matrix) * alive,
        _read(own + entries - 2, is_matrix) * alive,
        _read(own + entries - 1, is_matrix) * alive,
    )


@triton.jit
def _move_towards(at: Pointer, value: tl.tensor, share: tl.tensor, inside: tl.tensor) -> None:
    old = tl.load(at, inside, 0.0)
    tl.store(at, old + share * (value.to(tl.float32) - old), inside)


@kernel
def make_table(
    table: Pointer,
    kept: Pointer,
    partial: Pointer,
    gain: Pointer,
    bias: Pointer,
    shift: Pointer,
    running_mean: Pointer,
    running_covariance: Pointer,
    channels: tl.int32,
    groups: tl.int32,
    gain_entries: tl.int32,
    training: tl.int32,
    has_shift: tl.int32,
    silences_constants: tl.int32,
    eps: tl.float32,
    momentum: tl.float32,
    PARTS: tl.constexpr,
) -> None:
    """Fill `table` and `kept` for the norm of x + `shift`. In training, also move the running statistics.

    Each of the `groups` rows of `partial` then holds sums of x·[x, 1]ᵀ, and last the number of rows in them.
    """
    c = piece(tl.program_id(0), CHANNELS)
    inside = c < channels
    paired = inside & (c * 0 + PARTS == 2)
    shift_a = _read(shift + c * PARTS, only_if(inside, has_shift != 0))
    shift_b = _read(shift + c * PARTS + 1, only_if(paired, has_shift != 0))
    means, covariances = running_mean + c * PARTS, running_covariance + c * (PARTS * PARTS)
    count = tl.zeros((CHANNELS,), tl.float64)
    if training != 0:
        own, stride = c * (PARTS * (PARTS + 1)), channels * (PARTS * (PARTS + 1)) + 1
        count = _total(partial, c * 0 + stride - 1, inside, groups, stride)
        per_row = 1 / tl.maximum(count, 1.0)
        a = _total(partial, own + PARTS, inside, groups, stride) * per_row
        b = _total(partial, own + 5, paired, groups, stride) * per_row
        rr = _total(partial, own, inside, groups, stride) * per_row - a * a
        ri = _total(partial, own + 1, paired, groups, stride) * per_row - a * b
        ii = _total(partial, own + 4, paired, groups, stride) * per_row - b * b
        share, unbiased = tl.where(count > 0, momentum, 0.0), count / tl.maximum(count - 1, 1.0)
        _move_towards(means, a + shift_a, share, inside)
        _move_towards(means + 1, b + shift_b, share, paired)
        _move_towards(covariances, rr * unbiased, share, inside)
        _move_towards(covariances + 1, ri * unbiased, share, paired)
        _move_towards(covariances + 2, ri * unbiased, share, paired)
        _move_towards(covariances + 3, ii * unbiased, share, paired)
    else:
        a, b = _read(means, inside) - shift_a, _read(means + 1, paired) - shift_b
        rr, ri, ii = _read(covariances, inside), _read(covariances + 1, paired), _read(covariances + 3, paired)
    squared_mean = (a + shift_a) * (a + shift_a) + (b + shift_b) * (b + shift_b)
    is_silent = only_if(rr + ii <= squared_mean * _NEGLIGIBLE, training * silences_constants != 0)
    alive = 1 - is_silent.to(tl.float64)
    ridge = (rr + ii) * _ROUNDING * (PARTS - 1) + eps
    rr, ii = rr + ridge, ii + ridge + (2 - PARTS)
    w00, w01, w11, _root, _trace = _inverse_root(rr, ri, ii)
    g00, g01, g10, g11 = _gain_matrix(gain, c, inside, gain_entries, alive)
    linear = (g00 * w00 + g01 * w01, g00 * w01 + g01 * w11, g10 * w00 + g11 * w01, g10 * w01 + g11 * w11)
    offsets = (a, b, _read(bias + c * PARTS, inside), _read(bias + c * PARTS + 1, paired))
    for row in tl.static_range(4):
        tl.store(table + row * channels + c, linear[row].to(tl.float32), inside)
        tl.store(table + (row + 4) * channels + c, offsets[row].to(tl.float32), inside)
    state = (rr, ri, ii, a, b, alive, count)
    for row in tl.static_range(7):
        tl.store(kept + row * channels + c, state[row], inside)


@kernel
def table_gradients(
    partial: Pointer,
    table: Pointer,
    kept: Pointer,
    gain: Pointer,
    gain_gradient: Pointer,
    bias_gradient: Pointer,
    shift_gradient: Pointer,
    offset_gradients: Pointer,
    moment_gradients: Pointer,
    channels: tl.int32,
    groups: tl.int32,
    gain_entries: tl.int32,
    has_norm: tl.int32,
    training: tl.int32,
    PARTS: tl.constexpr,
) -> None:
    """Finish the gradients of the parameters, and give that of the batch's mean of x·[x, 1]ᵀ.

    With g the gradient at the activation's input, `partial` is (groups, 7, C): sums of the offset's gradient, of the
    two parts of g, and of g·(x − mean)ᵀ. The offset's gradient is left as one number for each channel.
    """
    c = piece(tl.program_id(0), CHANNELS)
    inside, stride = c < channels, 7 * channels
    paired = inside & (c * 0 + PARTS == 2)
    tl.store(offset_gradients + c, _total(partial, c, inside, groups, stride), inside)
    sum_u = _total(partial, channels + c, inside, groups, stride)
    sum_v = _total(partial, 2 * channels + c, paired, groups, stride)
    to_a, to_b = sum_u, sum_v
    if has_norm != 0:
        d00 = _total(partial, 3 * channels + c, inside, groups, stride)
        d01 = _total(partial, 4 * channels + c, paired, groups, stride)
        d10 = _total(partial, 5 * channels + c, paired, groups, stride)
        d11 = _total(partial, 6 * channels + c, paired, groups, stride)
        rr, ri = tl.load(kept + c, inside, 1.0), _read(kept + channels + c, inside)
        ii, alive = tl.load(kept + 2 * channels + c, inside, 1.0), _read(kept + 5 * channels + c, inside)
        w00, w01, w11, root, trace = _inverse_root(rr, ri, ii)

        own = gain_gradient + c * gain_entries
        upper, lower = (d00 * w01 + d01 * w11) * alive, (d10 * w00 + d11 * w01) * alive
        tl.store(own, ((d00 * w00 + d01 * w01) * alive).to(tl.float32), inside)
        tl.store(own + 1, tl.where(gain_entries == 3, upper + lower, upper).to(tl.float32), paired)
        tl.store(own + 2, lower.to(tl.float32), only_if(paired, gain_entries == 4))
        tl.store(own + gain_entries - 1, ((d10 * w01 + d11 * w11) * alive).to(tl.float32), paired)
        tl.store(bias_gradient + c * PARTS, sum_u.to(tl.float32), inside)
        tl.store(bias_gradient + c * PARTS + 1, sum_v.to(tl.float32), paired)

        # Back through W = (adj V + root·I) / (root·trace), whose own gradient is Gᵀ·d.
        g00, g01, g10, g11 = _gain_matrix(gain, c, inside, gain_entries, alive)
        to_w00, to_w11 = g00 * d00 + g10 * d10, g01 * d01 + g11 * d11
        to_w01 = g00 * d01 + g10 * d11 + g01 * d00 + g11 * d10
        along_w, scale = to_w00 * w00 + to_w01 * w01 + to_w11 * w11, 1 / (root * trace)
        to_diagonal = -along_w / (2 * trace * trace)
        to_determinant = ((to_w00 + to_w11) * scale - along_w / root + 2 * to_diagonal) / (2 * root)
        to_rr = to_w11 * scale + to_diagonal + to_determinant * ii
        to_ii = to_w00 * scale + to_diagonal + to_determinant * rr
        to_ri = -to_w01 * scale / 2 - to_determinant * ri
        to_ridge = (to_rr + to_ii) * _ROUNDING * (PARTS - 1)
        to_rr, to_ii = to_rr + to_ridge, to_ii + to_ridge

        to_a = _read(table + c, inside) * sum_u + _read(table + 2 * channels + c, inside) * sum_v
        to_b = _read(table + channels + c, inside) * sum_u + _read(table + 3 * channels + c, inside) * sum_v
        a, b = _read(kept + 3 * channels + c, inside), _read(kept + 4 * channels + c, inside)
        moments = moment_gradients + c * (PARTS * (PARTS + 1))
        tl.store(moments, to_rr, inside)
        tl.store(moments + PARTS, -to_a - 2 * (to_rr * a + to_ri * b), inside)
        tl.store(moments + 1, to_ri, paired)
        tl.store(moments + 3, to_ri, paired)
        tl.store(moments + 4, to_ii, paired)
        tl.store(moments + 5, -to_b - 2 * (to_ri * a + to_ii * b), paired)
        # In training the batch's mean takes a shift away again.
        to_a, to_b = to_a * (1 - training), to_b * (1 - training)
    tl.store(shift_gradient + c * PARTS, to_a.to(tl.float32), inside)
    tl.store(shift_gradient + c * PARTS + 1, to_b.to(tl.float32), paired)
