"""The operations that have a CPU kernel, and the arguments that each kernel accepts. Importing this loads Numba."""

from collections.abc import Sequence

import torch
from torch import Tensor

from polsweep.nn import activation, cells, circular, norm, projections
from polsweep.nn.backends import Kernel, KernelTable
from polsweep.nn.cpu import activation as cpu_activation
from polsweep.nn.cpu import linear, low_pass
from polsweep.nn.cpu import norm as cpu_norm
from polsweep.nn.cpu import projections as cpu_projections
from polsweep.nn.cpu.cells import convolution as small_convolution
from polsweep.nn.cpu.cells import embedding, mean_shift, rows
from polsweep.nn.cpu.fourier import convolution as fourier
from polsweep.nn.cpu.kan import convolution, mixing
from polsweep.nn.cpu.tracing import HAS_AVX512, LANES
from polsweep.nn.kan import operations as kan
from polsweep.nn.spline import Grid

# The mixing kernel computes every spline. On finer grids it is faster to look up the four active ones.
_FINEST_MIXED_GRID = 16


def _are_float32(*tensors: Tensor) -> bool:
    return all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def _accepts_rectify(x: Tensor, matrix: Tensor | None, offset: Tensor | None, residual: Tensor | None) -> bool:
    is_mod_relu = offset is not None
    return is_mod_relu and _are_float32(x) and (residual is None or _are_float32(residual))


def _accepts_convolve(x: Tensor, weight: Tensor, bias: Tensor | None, exact_shifts: bool) -> bool:
    parts, side = weight.shape[:2]
    return parts == 2 and side > 1 and x.numel() > 0 and _are_float32(x, weight)


def _accepts_pointwise(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    # Without AVX-512, torch's own product is as fast.
    has_whole_blocks = x.shape[:3].numel() % 2 == 0 and all(side % LANES == 0 for side in weight.shape)
    return HAS_AVX512 and bias is None and has_whole_blocks and _are_float32(x, weight)


def _accepts_kan_convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> bool:
    return _are_float32(x, *branches)


def _accepts_kan_mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> bool:
    return grid.size <= _FINEST_MIXED_GRID and _are_float32(x, functions)


def _accepts_embed(x: Tensor, weight: Tensor, bias: Tensor, last_weight: Tensor, last_bias: Tensor) -> bool:
    return not x.requires_grad and _are_float32(x, weight, bias, last_weight, last_bias)


def _accepts_mean_shift(x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor) -> bool:
    fits = len(weights) == rows.GROUP and prior.shape[1] <= rows.LARGEST_SIDE
    return fits and not planes.requires_grad and _are_float32(x, planes, weights, prior)


def _accepts_mean_shift_at(
    x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor, corners: Tensor, spacing: int
) -> bool:
    return _accepts_mean_shift(x, planes, weights, prior)


def _accepts_small_convolve(x: Tensor, weight: Tensor, stride: int) -> bool:
    columns = [len(weight), x.shape[3]] if x.requires_grad else [len(weight)]
    return all(count % small_convolution.CHANNEL_MULTIPLE == 0 for count in columns) and _are_float32(x, weight)


KERNELS: KernelTable = {
    activation.rectify: Kernel(cpu_activation.rectify, _accepts_rectify),
    cells.convolve: Kernel(small_convolution.convolve, _accepts_small_convolve),
    cells.embed: Kernel(embedding.embed, _accepts_embed),
    cells.mean_shift: Kernel(mean_shift.mean_shift, _accepts_mean_shift),
    cells.mean_shift_at: Kernel(mean_shift.mean_shift_at, _accepts_mean_shift_at),
    circular.convolve: Kernel(fourier.convolve, _accepts_convolve),
    circular.low_pass: Kernel(low_pass.low_pass, lambda x, gain=1.0: _are_float32(x)),
    circular.pointwise: Kernel(linear.pointwise, _accepts_pointwise),
    kan.unchecked_convolve: Kernel(convolution.convolve, _accepts_kan_convolve),
    kan.unchecked_mix: Kernel(mixing.mix, _accepts_kan_mix),
    norm.affine: Kernel(cpu_norm.affine, lambda x, matrix: _are_float32(x)),
    norm.moments: Kernel(cpu_norm.moments, lambda x, other: _are_float32(x, other)),
    projections.modulus: Kernel(cpu_projections.modulus, lambda x: _are_float32(x)),
    projections.perceptron: Kernel(cpu_projections.perceptron, lambda x, parameters: _are_float32(x)),
    projections.polynomial: Kernel(cpu_projections.polynomial, lambda x, weight, order: _are_float32(x)),
}
