"""modReLU, or ReLU on real tensors, with the batch norm before it and the residual sum after it."""

import torch
from torch import Tensor, nn

from polsweep.nn.backends import operation
from polsweep.nn.norm import Affine, FullGainBatchNorm2d
from polsweep.nn.parts import from_parts, part_count, to_parts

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
        matrix = None if self.norm is None else self.norm.matrix(rows)
        added = None if residual is None else to_parts(residual).reshape(rows.shape)
        return from_parts(rectify(rows, matrix, self.offset, added).view(x.shape), self.is_complex)
