"""Conversions between complex tensors and the real channels-last ones on which all layers compute.

A complex (N, C, H, W) tensor in channels-last memory is, without a copy, a real (N, H, W, 2C) tensor whose
channels alternate real and imaginary parts. Layers return that memory layout, so only the input is ever copied.
"""

import torch
from torch import Tensor

from polsweep.nn.backends import operation


def part_count(is_complex: bool) -> int:
    """Return the number of real parts in one value, which docstrings call P."""
    return 2 if is_complex else 1


def to_parts(z: Tensor) -> Tensor:
    """View complex (N, C, H, W) as real (N, H, W, 2C), or real (N, C, H, W) as (N, H, W, C).

    Example:
        >>> to_parts(torch.tensor([1 + 2j, 3 + 4j]).view(1, 2, 1, 1))
        tensor([[[[1., 2., 3., 4.]]]])
    """
    last = z.permute(0, 2, 3, 1)
    return torch.view_as_real(last.resolve_conj()).flatten(3) if z.is_complex() else last


def from_parts(x: Tensor, is_complex: bool) -> Tensor:
    """Undo `to_parts`. There is no complex bfloat16, so under mixed precision layers return float32.

    Example:
        >>> from_parts(torch.tensor([[[[1.0, 2, 3, 4]]]]), is_complex=True).flatten()
        tensor([1.+2.j, 3.+4.j])
    """
    if x.dtype == torch.bfloat16:
        x = x.float()
    last = torch.view_as_complex(x.unflatten(3, (x.shape[3] // 2, 2)).contiguous()) if is_complex else x
    return last.permute(0, 3, 1, 2)


def require_channels(pieces: list[Tensor], channels: int, is_complex: bool) -> None:
    """Raise unless the (N, C, H, W) `pieces` hold `channels` channels between them, all complex or all real."""
    found = sum(z.shape[1] for z in pieces)
    if found != channels or any(z.is_complex() != is_complex for z in pieces):
        domain = "complex" if is_complex else "real"
        raise ValueError(f"expected {channels} {domain} channels, got {found} of {pieces[0].dtype}")


def concatenate(tensors: list[Tensor]) -> Tensor:
    """Join (N, C, H, W) tensors along their channels."""
    return from_parts(torch.cat([to_parts(z) for z in tensors], dim=3), tensors[0].is_complex())


def as_real_channels(z: Tensor, real_channels: int) -> Tensor:
    """Turn complex (N, C, ...) into real channels: all the real parts, then the imaginary parts.

    Args:
        z: The complex tensor.
        real_channels: How many of its first channels have no imaginary part, as the powers of T3 have none.

    Example:
        >>> as_real_channels(torch.tensor([[5 + 0j, 1 + 2j]]), real_channels=1)
        tensor([[5., 1., 2.]])
    """
    return torch.cat([z.real, z.imag[:, real_channels:]], dim=1)


def real_matrix(real: Tensor, imag: Tensor, in_axis: int) -> Tensor:
    """Return the weight that multiplies alternating parts as `real + j·imag` multiplies complex numbers.

    Inputs lie along `in_axis` and outputs along the last axis; both double in length.

    Example:
        >>> real_matrix(torch.tensor([[1.0]]), torch.tensor([[2.0]]), in_axis=0).tolist()
        [[1.0, 2.0], [-2.0, 1.0]]
    """
    from_real, from_imag = torch.stack([real, imag], -1), torch.stack([-imag, real], -1)
    return torch.stack([from_real, from_imag], in_axis + 1).flatten(in_axis, in_axis + 1).flatten(-2)


def real_weight(weight: Tensor) -> Tensor:
    """Turn a (P, height, width, inputs, ..., outputs) weight into one on alternating parts, without the first axis."""
    return real_matrix(weight[0], weight[1], in_axis=2) if len(weight) == 2 else weight[0]


@operation
def conv_weight(x: Tensor) -> Tensor:
    """Turn a (P, height, width, inputs, outputs) weight into the real one that `F.conv2d` takes."""
    return real_weight(x).permute(3, 2, 0, 1)
