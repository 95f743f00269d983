"""modReLU, or ReLU on real tensors, with the batch norm before it and the residual sum after it."""

import torch
from torch import Tensor, nn

from polsweep.nn.backends import operation
from polsweep.nn.norm import Affine, FullGainBatchNorm2d
from polsweep.nn.parts import from_parts, to_parts

# A smaller modulus counts as zero, which has no phase: the output is zero and no gradient passes.
SMALLEST_MODULUS = 1e-6


@operation
def rectify(x: Tensor, matrix: Tensor | None, offset: Tensor | None, residual: Tensor | None) -> Tensor:
    """activation(matrix·[x, 1]) + residual, for real (rows, C, P) tensors and a (C, P, P + 1) matrix.

    The activation is modReLU with the scalar `offset`, or ReLU if there is none.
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
    """Batch norm if `normalise`, then modReLU: z·ReLU(|z| + b)/|z| with one learned b. Real tensors get ReLU.

    Takes and returns (N, C, H, W). A `residual` of that shape is added to the result in the same pass.
    """

    def __init__(self, channels: int, is_complex: bool = True, normalise: bool = True) -> None:
        super().__init__()
        self.is_complex, self.row_shape = is_complex, (channels, 1 + is_complex)
        self.norm = FullGainBatchNorm2d(channels, is_complex) if normalise else None
        self.offset = nn.Parameter(torch.tensor(0.25)) if is_complex else None

    def forward(self, z: Tensor, residual: Tensor | None = None) -> Tensor:
        x = to_parts(z)
        rows = x.flatten(0, 2).unflatten(1, self.row_shape)
        matrix = None if self.norm is None else self.norm.matrix(rows)
        added = None if residual is None else to_parts(residual).reshape(rows.shape)
        return from_parts(rectify(rows, matrix, self.offset, added).view(x.shape), self.is_complex)
