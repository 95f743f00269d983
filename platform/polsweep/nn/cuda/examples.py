"""Tiny arguments on which each kernel is held against its formula: on first use in a process, and in the tests.

Between them, an operation's examples launch every compiled variant of its kernels. Their sizes are odd where they can
be. A test passes a larger `scale` for sizes that take several programs and several turns of each loop.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from polsweep.data.canvas import BLOCK
from polsweep.data.normalization import Normalization
from polsweep.data.sampling.patches import HeldTensors
from polsweep.nn.losses import Loss
from polsweep.nn.norm import BatchNorm2d, FullGainBatchNorm2d
from polsweep.nn.projections import Norm
from polsweep.nn.spline import Grid

Examples = Iterator[tuple[Any, ...]]
_GRID = Grid(size=2, range=1.5)
_TERMS = 1 + _GRID.coefficients


def _learnt(*shape: int, spread: float = 1.0) -> Tensor:
    return (spread * torch.randn(shape)).requires_grad_()


def _norm(kind: type[BatchNorm2d], channels: int, parts: int, training: bool = True) -> BatchNorm2d:
    norm = kind(channels, is_complex=parts == 2).train(training)
    with torch.no_grad():
        for tensor in (norm.gain, norm.bias, norm.running_mean):
            tensor += 0.3 * torch.randn_like(tensor)
        norm.running_covariance += 0.4
    return norm


def _offset(parts: int) -> Tensor | None:
    return torch.tensor(-0.3, requires_grad=True) if parts == 2 else None


def normalise(scale: int = 1) -> Examples:
    for parts, training in [(2, True), (1, True), (2, False)]:
        yield _learnt(7 * scale, 3 * scale, parts), _norm(BatchNorm2d, 3 * scale, parts, training)


def activate(scale: int = 1) -> Examples:
    for parts in (2, 1):
        shape = 7 * scale, 3 * scale, parts
        yield _learnt(*shape), _norm(FullGainBatchNorm2d, shape[1], parts), _offset(parts), _learnt(*shape)
    yield _learnt(7 * scale, 3 * scale, 2), None, _offset(2), None


def conv_weight(scale: int = 1) -> Examples:
    for parts in (2, 1):
        yield (_learnt(parts, 1, 3, 3 * scale, 5 * scale),)


def convolve(scale: int = 1) -> Examples:
    inputs, outputs = 3 * scale, 5 * scale
    for parts, side in [(2, 3), (1, 5), (2, 1)]:
        weight = _learnt(parts, side, side, inputs, outputs, spread=0.2)
        yield _learnt(2, 1 + scale // 2, 5, inputs * parts), weight, _learnt(outputs * parts), False


def convolve_and_activate(scale: int = 1) -> Examples:
    for (x, weight, bias, _), training in zip(convolve(scale), (True, False, None), strict=True):
        parts, outputs = len(weight), weight.shape[-1]
        norm = None if training is None else _norm(FullGainBatchNorm2d, outputs, parts, training)
        yield x, weight, bias, False, norm, _offset(parts), _learnt(*x.shape[:3], outputs * parts)


def low_pass(scale: int = 1) -> Examples:
    yield _learnt(2, scale, 5, 3 * scale), 4.0


def resample(scale: int = 1) -> Examples:
    yield _learnt(3, 2 * scale, 6, 9 * scale), _learnt(3, 4)
    yield _learnt(3, 2, 6, 5), torch.randn(3, 4)


def gumbel_softmax(scale: int = 1) -> Examples:
    scores = torch.randn(5 * scale, 4, 1, dtype=torch.float64, requires_grad=True)
    temperature, entropy = torch.tensor(0.3, dtype=torch.float64), torch.ones(2, dtype=torch.float64)
    yield scores, torch.empty_like(scores).exponential_(), Norm(), temperature, entropy


def modulus(scale: int = 1) -> Examples:
    yield (_learnt(3, 7 * scale, 3 * scale, 2),)


def polynomial(scale: int = 1) -> Examples:
    yield _learnt(2, 3 * scale, 3, 5 * scale, 2, spread=0.7), _learnt(10), 3


def edge_functions(scale: int = 1) -> Examples:
    edges = 2, 1, 3, 3 * scale
    yield _learnt(*edges, 1, 5), _learnt(*edges, 1, 5), _learnt(*edges, _GRID.coefficients, 5)


def kan_convolve(scale: int = 1) -> Examples:
    for parts, sizes in [(2, [(3, 1), (1, 3)]), (1, [(1, 1)])]:
        branches = [_learnt(parts, *size, scale, _TERMS, 3 * scale, spread=0.3) for size in sizes]
        yield _learnt(2, 3, 2 + scale, scale * parts, spread=2), branches, _GRID


def kan_normalise_and_mix(scale: int = 1) -> Examples:
    for parts in (2, 1):
        x, functions = _learnt(11 * scale, 3 * scale, parts), _learnt(parts, 1, 1, 6 * scale, _TERMS, 3 * scale)
        yield x, _norm(BatchNorm2d, 3 * scale, parts), functions, _GRID


def kan_mix(scale: int = 1) -> Examples:
    x, _, functions, grid = next(kan_normalise_and_mix(scale))
    yield x, torch.randn(x.shape[1], 2, 3, dtype=torch.float64, requires_grad=True), functions, grid


def summed_loss(scale: int = 1) -> Examples:
    samples, classes = 11 * scale, 3 * scale
    for parts, loss in [(2, Loss("poly", epsilon=0.7)), (1, Loss("focal", gamma=1.5, smoothing=0.2)), (1, Loss("ce"))]:
        labels = torch.arange(samples) % (classes + 1) - 1
        yield _learnt(samples, classes, parts, spread=3), labels, torch.rand(classes), loss


def gather(scale: int = 1) -> Examples:
    # One scene has two blocks, stored in reverse. The other is narrower than a patch, so it is reflected repeatedly.
    pixels, width = torch.randn(3 * BLOCK**2, 3, dtype=torch.complex64), 3 * BLOCK - 13
    bounds = torch.tensor([[0, 0, 11, BLOCK + 5], [0, 2 * BLOCK, 2, 3]])
    image = HeldTensors((11, width, 3), pixels, BLOCK**2 * torch.tensor([[2, 1, 0]]), torch.tensor([[0, 0, 1]]), bounds)
    in_first = torch.randint(11, (9 * scale,)) * width + torch.randint(BLOCK + 5, (9 * scale,))
    items = torch.cat([in_first, torch.tensor([0, 2 * BLOCK, width + 2 * BLOCK + 2])])
    yield items, image, 6, torch.tensor(2**32 - 5)
    yield items, image, 5, None


def normalise_inputs(scale: int = 1) -> Examples:
    for channels, floor in [(6, 0.1), (3, 0.1), (1, 0.1), (4, None)]:
        values = torch.randn(5 * scale, 3, channels, dtype=torch.complex64) + 0.7
        torch.view_as_real(values)[0, 1] = torch.nan
        yield values, Normalization(floor, torch.randn(channels, dtype=torch.complex64), torch.rand(channels) + 0.5)
