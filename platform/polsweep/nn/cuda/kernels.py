"""The operations that have a GPU kernel, and the arguments that each kernel accepts. Importing this loads Triton."""

from collections.abc import Sequence

import torch
from torch import Tensor

from polsweep.data.normalization import AnyNormalization, Normalization
from polsweep.data.sampling.patches import HeldTensors
from polsweep.nn import activation, circular, inputs, losses, norm, parts, phases, projections
from polsweep.nn.backends import Kernel, KernelTable
from polsweep.nn.cuda import activation as cuda_activation
from polsweep.nn.cuda import circular as cuda_circular
from polsweep.nn.cuda import examples, splines, weights
from polsweep.nn.cuda import inputs as cuda_inputs
from polsweep.nn.cuda import kan as cuda_kan
from polsweep.nn.cuda import losses as cuda_losses
from polsweep.nn.cuda import phases as cuda_phases
from polsweep.nn.cuda import projections as cuda_projections
from polsweep.nn.distributed import is_distributed
from polsweep.nn.kan import operations as kan
from polsweep.nn.norm import BatchNorm2d, FullGainBatchNorm2d
from polsweep.nn.polyphase import learned
from polsweep.nn.spline import Grid

# Kernels index with 32 bits, and their last programs reach a little beyond a tensor's end.
_MOST_ELEMENTS = 2**31 - 2**20


def _are_float32(x: Tensor, *others: Tensor | None, growth: float = 1) -> bool:
    """Return whether all are float32 on one device, and small enough even if `x` grows by that factor."""
    tensors = [x, *(each for each in others if each is not None)]
    is_small = x.numel() * growth < _MOST_ELEMENTS and all(2 * each.numel() < _MOST_ELEMENTS for each in tensors)
    return is_small and all(each.dtype == torch.float32 and each.device == x.device for each in tensors)


def _padding_growth(x: Tensor, height: int, width: int) -> float:
    return (1 + (height - 1) / max(x.shape[1], 1)) * (1 + (width - 1) / max(x.shape[2], 1))


def _accepts_normalise(x: Tensor, norm: BatchNorm2d) -> bool:
    # A subclass that changes the arithmetic keeps its formula.
    is_ours = type(norm).matrix is BatchNorm2d.matrix and type(norm)._gain in (
        BatchNorm2d._gain,
        FullGainBatchNorm2d._gain,
    )
    tensors = [norm.gain, norm.bias, norm.running_mean, norm.running_covariance]
    return is_ours and _are_float32(x, *tensors) and all(each.is_contiguous() for each in tensors)


def _accepts_activate(x: Tensor, norm: BatchNorm2d | None, offset: Tensor | None, residual: Tensor | None) -> bool:
    return _are_float32(x, offset, residual) and (norm is None or _accepts_normalise(x, norm))


def _accepts_convolve(x: Tensor, weight: Tensor, bias: Tensor | None, exact_shifts: bool) -> bool:
    growth = max(_padding_growth(x, *weight.shape[1:3]), weight.shape[4] / weight.shape[3])
    return x.numel() > 0 and _are_float32(x, weight, bias, growth=growth)


def _accepts_convolve_and_activate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    exact_shifts: bool,
    norm: BatchNorm2d | None,
    offset: Tensor | None,
    residual: Tensor | None,
) -> bool:
    # Sums that other workers share must include the bias, whichever path those workers take.
    is_local = norm is None or not is_distributed()
    return (
        is_local and _accepts_convolve(x, weight, bias, exact_shifts) and _accepts_activate(x, norm, offset, residual)
    )


def _accepts_blend(x: Tensor, weights: Tensor) -> bool:
    return _are_float32(x, weights)


def _accepts_spread(x: Tensor, weights: Tensor) -> bool:
    return _are_float32(x, weights, growth=4)


def _accepts_gumbel_softmax(
    x: Tensor, waits: Tensor, projection: projections.Projection, temperature: Tensor, entropy: Tensor
) -> bool:
    has_one_score = x.shape[2] == 1 and type(projection).combine is projections.Projection.combine
    return has_one_score and all(each.dtype == torch.float64 for each in (x, waits, temperature, entropy))


def _accepts_polynomial(x: Tensor, weight: Tensor, order: int) -> bool:
    return _are_float32(x, weight)


def _accepts_edge_functions(x: Tensor, spline_scale: Tensor, coefficients: Tensor) -> bool:
    return _are_float32(x, spline_scale, coefficients)


def _accepts_kan_convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> bool:
    height, width = (max(branch.shape[axis] for branch in branches) for axis in (1, 2))
    return _are_float32(x, *branches, growth=(1 + grid.coefficients) * _padding_growth(x, height, width))


def _accepts_kan_mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> bool:
    return _are_float32(x, functions) and cuda_kan.largest_mixing_tensor(x, functions) < _MOST_ELEMENTS


def _accepts_kan_normalise_and_mix(x: Tensor, norm: BatchNorm2d, functions: Tensor, grid: Grid) -> bool:
    return _accepts_normalise(x, norm) and _accepts_kan_mix(x, x, functions, grid)


def _accepts_summed_loss(x: Tensor, labels: Tensor, class_weights: Tensor, loss: losses.Loss) -> bool:
    return loss.kind != "mse" and x.shape[1] == len(class_weights) and _are_float32(x, class_weights)


def _accepts_gather(x: Tensor, image: HeldTensors, size: int, key: Tensor | int | None) -> bool:
    indices = [x] if key is None else [x, key]
    are_int64 = all(
        isinstance(each, Tensor) and (each.dtype, each.device) == (torch.int64, x.device) for each in indices
    )
    is_small = 2 * len(x) * size**2 * image.shape[2] < _MOST_ELEMENTS
    return are_int64 and is_small and (image.pixels.dtype, image.pixels.device) == (torch.complex64, x.device)


def _accepts_normalise_inputs(x: Tensor, normalization: AnyNormalization) -> bool:
    if type(normalization) is not Normalization or x.requires_grad or 2 * x.numel() >= _MOST_ELEMENTS:
        return False
    types = x.dtype, normalization.mean.dtype, normalization.std.dtype
    return types == (torch.complex64, torch.complex64, torch.float32) and normalization.mean.shape == x.shape[-1:]


KERNELS: KernelTable = {
    activation.activate: Kernel(cuda_activation.activate, _accepts_activate, examples.activate),
    activation.convolve_and_activate: Kernel(
        cuda_circular.convolve_and_activate, _accepts_convolve_and_activate, examples.convolve_and_activate
    ),
    circular.convolve: Kernel(cuda_circular.convolve, _accepts_convolve, examples.convolve),
    circular.low_pass: Kernel(cuda_circular.low_pass, lambda x, gain=1.0: _are_float32(x), examples.low_pass),
    inputs.gather: Kernel(cuda_inputs.gather, _accepts_gather, examples.gather),
    inputs.normalise: Kernel(cuda_inputs.normalise, _accepts_normalise_inputs, examples.normalise_inputs),
    kan.edge_functions: Kernel(splines.edge_functions, _accepts_edge_functions, examples.edge_functions),
    kan.unchecked_convolve: Kernel(cuda_kan.convolve, _accepts_kan_convolve, examples.kan_convolve),
    kan.unchecked_mix: Kernel(cuda_kan.mix, _accepts_kan_mix, examples.kan_mix),
    kan.unchecked_normalise_and_mix: Kernel(
        cuda_kan.normalise_and_mix, _accepts_kan_normalise_and_mix, examples.kan_normalise_and_mix
    ),
    learned.gumbel_softmax: Kernel(cuda_phases.gumbel_softmax, _accepts_gumbel_softmax, examples.gumbel_softmax),
    losses.summed_loss: Kernel(cuda_losses.summed_loss, _accepts_summed_loss, examples.summed_loss),
    norm.normalise: Kernel(cuda_activation.normalise, _accepts_normalise, examples.normalise),
    parts.conv_weight: Kernel(weights.conv_weight, lambda x: _are_float32(x), examples.conv_weight),
    phases.blend: Kernel(cuda_phases.blend, _accepts_blend, examples.resample),
    phases.spread: Kernel(cuda_phases.spread, _accepts_spread, examples.resample),
    projections.modulus: Kernel(cuda_projections.modulus, lambda x: _are_float32(x), examples.modulus),
    projections.polynomial: Kernel(cuda_projections.polynomial, _accepts_polynomial, examples.polynomial),
    projections.pooled_polynomial: Kernel(cuda_projections.pooled_polynomial, _accepts_polynomial, examples.polynomial),
}
