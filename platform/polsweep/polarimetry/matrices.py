"""Conversions between the scattering matrix S2, the covariance matrices C3 and C2, and the coherency matrix T3.

Every function takes any leading axes, on any device. S2 is complex (..., 4): HH, HV, VH, VV. Hermitian matrices are
packed as `bases.CHANNELS` lists them: complex (..., 6), or (..., 3) for C2.
"""

from math import sqrt

import torch
from torch import Tensor

from polsweep.polarimetry.bases import MATRIX_SIZE, DualPol, packed_indices

_ROOT_HALF = sqrt(0.5)


def pauli_vector(scattering: Tensor) -> Tensor:
    """k = (HH + VV, HH − VV, HV + VH) / √2, complex (..., 3), from S2."""
    hh, hv, vh, vv = scattering.unbind(-1)
    return torch.stack([hh + vv, hh - vv, hv + vh], dim=-1) * _ROOT_HALF


def outer_product(vectors: Tensor) -> Tensor:
    """v·vᴴ, packed, for complex (..., n) vectors. Two polarisations give their single-look C2."""
    size = vectors.shape[-1]
    rows, columns = packed_indices(size)
    packed = vectors[..., rows] * vectors[..., columns].conj()
    packed.imag[..., :size] = 0
    return packed


def s2_to_t3(scattering: Tensor) -> Tensor:
    """Single-look T3."""
    return outer_product(pauli_vector(scattering))


def s2_to_c3(scattering: Tensor) -> Tensor:
    """Single-look C3, of the vector (HH, (HV + VH) / √2, VV)."""
    hh, hv, vh, vv = scattering.unbind(-1)
    return outer_product(torch.stack([hh, (hv + vh) * _ROOT_HALF, vv], dim=-1))


def c3_to_t3(covariance: Tensor) -> Tensor:
    """T = U·C·Uᴴ, written out."""
    c11, c22, c33, c12, c13, c23 = covariance.unbind(-1)
    mean, half_difference = (c11 + c33) / 2, (c11 - c33) / 2
    t12 = torch.complex(half_difference.real, -c13.imag)
    t13, t23 = (c12 + c23.conj()) * _ROOT_HALF, (c12 - c23.conj()) * _ROOT_HALF
    return torch.stack([mean + c13.real, mean - c13.real, c22, t12, t13, t23], dim=-1)


def t3_to_c3(coherency: Tensor) -> Tensor:
    """C = Uᴴ·T·U, written out."""
    t11, t22, t33, t12, t13, t23 = coherency.unbind(-1)
    mean, half_difference = (t11 + t22) / 2, (t11 - t22) / 2
    c13 = torch.complex(half_difference.real, -t12.imag)
    c12, c23 = (t13 + t23) * _ROOT_HALF, (t13 - t23).conj() * _ROOT_HALF
    return torch.stack([mean + t12.real, t33, mean - t12.real, c12, c13, c23], dim=-1)


def t3_to_c2(coherency: Tensor, pair: DualPol) -> Tensor:
    """The C2 that a dual-pol radar would have measured."""
    c11, c22, c33, c12, c13, c23 = t3_to_c3(coherency).unbind(-1)
    elements = {
        "HH-HV": [c11, c22 / 2, c12 * _ROOT_HALF],
        "VV-VH": [c33, c22 / 2, c23.conj() * _ROOT_HALF],
        "HH-VV": [c11, c33, c13],
    }
    return torch.stack(elements[pair], dim=-1)


def diagonal(packed: Tensor) -> Tensor:
    """The powers: real (..., n)."""
    return packed[..., : MATRIX_SIZE[packed.shape[-1]]].real


def span(packed: Tensor) -> Tensor:
    """Total power, the trace: real (...)."""
    return diagonal(packed).sum(-1)


def power(values: Tensor) -> Tensor:
    """|z|² of each element, without a square root."""
    return values.real.square() + values.imag.square()


def unpack(packed: Tensor) -> Tensor:
    """Whole Hermitian matrices, complex (..., n, n)."""
    size = MATRIX_SIZE[packed.shape[-1]]
    rows, columns = packed_indices(size)
    matrices = packed.new_empty((*packed.shape[:-1], size, size))
    matrices[..., columns, rows] = packed.conj()
    matrices[..., rows, columns] = packed
    return matrices


def pack(matrices: Tensor) -> Tensor:
    """The inverse of `unpack`."""
    rows, columns = packed_indices(matrices.shape[-1])
    return matrices[..., rows, columns]
