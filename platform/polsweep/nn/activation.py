"""modReLU, or ReLU on real tensors, with the batch norm before it and the residual sum after it."""

import torch
from torch import Tensor, nn

from polsweep.nn import circular
from polsweep.nn.backends import operation
from polsweep.nn.layers import CircularConv2d, is_hooked
from polsweep.nn.norm import Affine, BatchNorm2d, FullGainBatchNorm2d
from polsweep.nn.parts import from_parts, part_count, require_channels, to_parts

# A smaller modulus counts as zero, which has no phase: the output is zero and no gradient passes.
SMALLEST_MODULUS = 1e-6


@operation
def rectify(x: Tensor, matrix: Tensor | None, offset: Tensor | None, residual: Tensor | None) -> Tensor:
    """Return activation(matrix·[x, 1]) + residual. P is 2 for complex values and 1 for real ones.

    Args:
        x: Real (rows, C, P).
        matrix: The (C, P, P + 1) affine map of a batch norm, or None for no map.
        offset: The scalar b of modReLU, z·ReLU(|z| + b)/|z|. With None, the activation is ReLU.
        residual: Real (rows, C, P), or None.

    Example:
        >>> rectify(torch.tensor([[[3.0, 4.0]]]), None, torch.tensor(-2.5), None)  # The modulus goes from 5 to 2.5.
        tensor([[[1.5000, 2.0000]]])
    """
    y = x if matrix is None else Affine.apply(x, matrix)
    if offset is None:
        y = y.relu()
    else:
        power = y.square().sum(2, keepdim=True)
        scale = (1 + offset * power.clamp(min=SMALLEST_MODULUS**2).rsqrt()).relu()
        y = y * (scale * (power > SMALLEST_MODULUS**2))
    return y if residual is None else y + residual


@operation
def activate(x: Tensor, norm: BatchNorm2d | None, offset: Tensor | None, residual: Tensor | None) -> Tensor:
    """Compute `rectify` after the batch norm `norm`, if there is one."""
    return rectify(x, None if norm is None else norm.matrix(x), offset, residual)


@operation
def convolve_and_activate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    exact_shifts: bool,
    norm: BatchNorm2d | None,
    offset: Tensor | None,
    residual: Tensor | None,
) -> Tensor:
    """Compute `circular.convolve` and then `activate`. The result and the `residual` are real (N, H, W, outputs·P)."""
    y = circular.convolve(x, weight, bias, exact_shifts)
    if y.dtype == torch.bfloat16:
        y = y.float()
    rows = y.flatten(0, 2).unflatten(1, (weight.shape[-1], len(weight)))
    return activate(rows, norm, offset, None if residual is None else residual.reshape(rows.shape)).reshape(y.shape)


class Activation(nn.Module):
    """Applies batch norm, then modReLU: z·ReLU(|z| + b)/|z| with one learned b. Real tensors get ReLU.

    It takes and returns (N, C, H, W). A `residual` of that shape is added to the result in the same pass.

    Args:
        channels: C.
        is_complex: Whether the input is complex.
        normalise: Whether there is a batch norm.

    Example:
        >>> z = torch.randn(2, 3, 4, 4, dtype=torch.complex64)
        >>> Activation(3)(z, residual=z).shape
        torch.Size([2, 3, 4, 4])
    """

    def __init__(self, channels: int, is_complex: bool = True, normalise: bool = True) -> None:
        super().__init__()
        self.is_complex = is_complex
        self.row_shape = (channels, part_count(is_complex))
        self.norm = FullGainBatchNorm2d(channels, is_complex) if normalise else None
        self.offset = nn.Parameter(torch.tensor(0.25)) if is_complex else None

    def forward(self, z: Tensor, residual: Tensor | None = None) -> Tensor:
        x = to_parts(z)
        rows = x.flatten(0, 2).unflatten(1, self.row_shape)
        added = None if residual is None else to_parts(residual).reshape(rows.shape)
        return from_parts(activate(rows, self.norm, self.offset, added).view(x.shape), self.is_complex)

    def after(self, layer: CircularConv2d, z: Tensor, residual: Tensor | None = None) -> Tensor:
        """Return `self(layer(z), residual)`, as one operation unless a hook or another class has to see the steps."""
        if type(layer) is not CircularConv2d or is_hooked(layer) or is_hooked(self):
            return self(layer(z), residual)
        require_channels([z], layer.weight.shape[3], self.is_complex)
        convolution = layer.weight, layer.bias, not layer.training
        added = None if residual is None else to_parts(residual)
        y = convolve_and_activate(to_parts(z), *convolution, self.norm, self.offset, added)
        return from_parts(y, self.is_complex)
