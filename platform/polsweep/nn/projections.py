"""Projections from complex scores to real logits (Section 3.3 of the polyphase paper).

An explicit projection maps each element to a real number. An implicit one takes a softmax of the real parts and
another of the imaginary parts, and combines the two.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.backends import operation
from polsweep.nn.parts import part_count, to_parts


@operation
def modulus(x: Tensor) -> Tensor:
    """Map real (..., 2) parts to their (..., 1) modulus."""
    real, imag = x.split(1, dim=-1)
    return torch.addcmul(real * real, imag, imag).clamp(min=torch.finfo(x.dtype).tiny).sqrt()


@operation
def polynomial(x: Tensor, weight: Tensor, order: int) -> Tensor:
    """Map real (..., 2) parts to the (..., 1) values of a polynomial. `PolyDec` gives the order of its `weight`."""
    a, b = (part.contiguous() for part in x.split(1, dim=-1))
    rows = weight.split(list(range(order + 1, 0, -1)))
    return _horner([_horner(list(row.unbind()), b) for row in rows], a)


@operation
def pooled_polynomial(x: Tensor, weight: Tensor, order: int) -> Tensor:
    """Return each image's float64 (N, 1) mean of the `polynomial` of real (N, H, W, C, 2) parts."""
    return _image_means(polynomial(x, weight, order))


def _image_means(values: Tensor) -> Tensor:
    return values.mean(3).double().mean((1, 2))


def _horner(coefficients: list[Tensor], x: Tensor) -> Tensor:
    *lower, result = coefficients
    for coefficient in reversed(lower):
        result = torch.addcmul(coefficient, result, x)
    return result


@operation
def perceptron(x: Tensor, parameters: list[Tensor]) -> Tensor:
    """Map real (..., 2) parts to (..., 1) by a ReLU network. `parameters` has each layer's weight, then its bias."""
    first, *others = zip(parameters[::2], parameters[1::2], strict=True)
    y = F.linear(x.flatten(0, -2), *first)
    for weight, bias in others:
        y = F.linear(y.relu_(), weight, bias)
    return y.view(*x.shape[:-1], 1)


class Projection(nn.Module):
    """Maps scores (N, K, H, W) to real logits of that shape. This base class is for real scores, and leaves them alone.

    Subclasses turn an element's parts into S real values (`values`), and S softmaxes into one (`combine`).
    """

    def values(self, x: Tensor) -> Tensor:
        """Map real (..., parts) to (..., S)."""
        return x

    def combine(self, logits: Tensor) -> Tensor:
        """Map the (..., K, S) logits of S distributions to the (..., K) logits of one."""
        return logits.sum(-1)

    def draw(self, noisy: Tensor) -> Tensor:
        """Return the (N,) choices that (N, K, S) logits with Gumbel noise stand for."""
        return self.combine(noisy).argmax(1)

    def forward(self, z: Tensor) -> Tensor:
        return self.combine(self.values(_elements(z))).permute(0, 3, 1, 2)

    def pooled(self, z: Tensor) -> Tensor:
        """Return the mean of `values` over each sample of (N, C, H, W), as float64 (N, S).

        Pixels are summed in float64, so that their order, which a shift changes, cannot change a choice.
        """
        return _image_means(self.values(_elements(z)))


def _elements(z: Tensor) -> Tensor:
    return to_parts(z).unflatten(3, (z.shape[1], part_count(z.is_complex())))


class Norm(Projection):
    """Takes the modulus, whose gradient at zero is zero.

    Example:
        >>> Norm()(torch.tensor(3 + 4j).view(1, 1, 1, 1)).item()
        5.0
    """

    def values(self, x: Tensor) -> Tensor:
        return modulus(x)


class PolyDec(Projection):
    """Eq. 13: a learned polynomial of the real part a and the imaginary part b.

    `weight` holds the coefficients of aⁱbʲ, sorted by i and then by j, so the constant comes first.

    Args:
        order: The polynomial's total degree.

    Example:
        >>> projection = PolyDec(order=1)
        >>> projection.weight.data = torch.tensor([100.0, 10.0, 1.0])  # 100 + 10b + a
        >>> projection(torch.tensor(3 + 4j).view(1, 1, 1, 1)).item()
        143.0
    """

    def __init__(self, order: int) -> None:
        super().__init__()
        self.order = order
        degrees = [i + j for i in range(order + 1) for j in range(order + 1 - i)]
        # As in a Taylor series, so that high powers do not swamp the first logits.
        damping = torch.tensor([1 / math.factorial(degree) for degree in degrees])
        self.weight = nn.Parameter(torch.empty(len(degrees)).uniform_(-0.5, 0.5) * damping)

    def values(self, x: Tensor) -> Tensor:
        return polynomial(x, self.weight, self.order)

    def pooled(self, z: Tensor) -> Tensor:
        return pooled_polynomial(_elements(z), self.weight, self.order)


class Mlp(Projection):
    """Eq. 14: a ReLU network from the two parts to one value.

    Args:
        sizes: The width of each hidden layer.

    Example:
        >>> logits = Mlp((8, 8))(torch.randn(2, 7, 4, 4, dtype=torch.complex64))
        >>> logits.shape, logits.dtype
        (torch.Size([2, 7, 4, 4]), torch.float32)
    """

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*step) for step in pairwise([2, *sizes, 1]))
        # Torch's own start shrinks the values fortyfold, and the first steps can then switch off every unit for good.
        for weight in list(self.layers.parameters())[::2]:
            nn.init.kaiming_uniform_(weight, nonlinearity="relu")

    def values(self, x: Tensor) -> Tensor:
        return perceptron(x, list(self.layers.parameters()))


class MeanSoftmax(Projection):
    """MSoftmax: the mean of the two parts' softmaxes."""

    def combine(self, logits: Tensor) -> Tensor:
        return torch.logaddexp(*(part.log_softmax(-1) for part in logits.unbind(-1))) - math.log(2)

    def draw(self, noisy: Tensor) -> Tensor:
        # A draw from a mixture is a draw from one of its members, picked by a coin.
        real, imag = noisy.argmax(1).unbind(1)
        return torch.where(torch.rand(len(noisy), device=noisy.device) < 0.5, real, imag)


class ProductSoftmax(Projection):
    """PSoftmax: the product of the two parts' softmaxes, renormalised. That is the softmax of the parts' sum."""
