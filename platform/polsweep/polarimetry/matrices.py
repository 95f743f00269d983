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
    """Return k = (HH + VV, HH − VV, HV + VH) / √2, complex (..., 3).

    Args:
        scattering: S2, complex (..., 4).

    Example:
        >>> pauli_vector(torch.tensor([1, 0, 0, -1 + 0j])).abs()
        tensor([0.0000, 1.4142, 0.0000])
    """
    hh, hv, vh, vv = scattering.unbind(-1)
    return torch.stack([hh + vv, hh - vv, hv + vh], dim=-1) * _ROOT_HALF


def outer_product(vectors: Tensor) -> Tensor:
    """Return v·vᴴ, packed, for complex (..., n) vectors. Two polarisations give their single-look C2."""
    size = vectors.shape[-1]
    rows, columns = packed_indices(size)
    packed = vectors[..., rows] * vectors[..., columns].conj()
    packed.imag[..., :size] = 0
    return packed


def s2_to_t3(scattering: Tensor) -> Tensor:
    """Return the single-look T3, packed as complex (..., 6).

    Args:
        scattering: S2, complex (..., 4).

    Example:
        >>> trihedral = torch.tensor([1, 0, 0, 1 + 0j])
        >>> s2_to_t3(trihedral).real.round()
        tensor([2., 0., 0., 0., 0., 0.])
    """
    return outer_product(pauli_vector(scattering))


def s2_to_c3(scattering: Tensor) -> Tensor:
    """Return the single-look C3 of the vector (HH, (HV + VH) / √2, VV), packed as complex (..., 6).

    Args:
        scattering: S2, complex (..., 4).

    Example:
        >>> s2_to_c3(torch.tensor([1, 0, 0, 2 + 0j])).real
        tensor([1., 0., 4., 0., 2., 0.])
    """
    hh, hv, vh, vv = scattering.unbind(-1)
    return outer_product(torch.stack([hh, (hv + vh) * _ROOT_HALF, vv], dim=-1))


def c3_to_t3(covariance: Tensor) -> Tensor:
    """Return T = U·C·Uᴴ, packed as complex (..., 6).

    Args:
        covariance: Packed C3, complex (..., 6).

    Example:
        >>> c3_to_t3(torch.tensor([1, 0, 1, 0, 1, 0j])).abs()
        tensor([2., 0., 0., 0., 0., 0.])
    """
    c11, c22, c33, c12, c13, c23 = covariance.unbind(-1)
    mean, half_difference = (c11 + c33) / 2, (c11 - c33) / 2
    t12 = torch.complex(half_difference.real, -c13.imag)
    t13, t23 = (c12 + c23.conj()) * _ROOT_HALF, (c12 - c23.conj()) * _ROOT_HALF
    return torch.stack([mean + c13.real, mean - c13.real, c22, t12, t13, t23], dim=-1)


def t3_to_c3(coherency: Tensor) -> Tensor:
    """Return C = Uᴴ·T·U, packed as complex (..., 6).

    Args:
        coherency: Packed T3, complex (..., 6).

    Example:
        >>> t3_to_c3(torch.tensor([2, 0, 0, 0, 0, 0j])).abs()
        tensor([1., 0., 1., 0., 1., 0.])
    """
    t11, t22, t33, t12, t13, t23 = coherency.unbind(-1)
    mean, half_difference = (t11 + t22) / 2, (t11 - t22) / 2
    c13 = torch.complex(half_difference.real, -t12.imag)
    c12, c23 = (t13 + t23) * _ROOT_HALF, (t13 - t23).conj() * _ROOT_HALF
    return torch.stack([mean + t12.real, t33, mean - t12.real, c12, c13, c23], dim=-1)


def t3_to_c2(coherency: Tensor, pair: DualPol) -> Tensor:
    """Return the C2 that a dual-pol radar would have measured, packed as complex (..., 3).

    Args:
        coherency: Packed T3, complex (..., 6).
        pair: "HH-HV", "VV-VH" or "HH-VV".

    Example:
        >>> t3_to_c2(torch.tensor([2, 2, 1, 0, 0, 0j]), "VV-VH").abs()
        tensor([2.0000, 0.5000, 0.0000])
    """
    c11, c22, c33, c12, c13, c23 = t3_to_c3(coherency).unbind(-1)
    elements = {
        "HH-HV": [c11, c22 / 2, c12 * _ROOT_HALF],
        "VV-VH": [c33, c22 / 2, c23.conj() * _ROOT_HALF],
        "HH-VV": [c11, c33, c13],
    }
    return torch.stack(elements[pair], dim=-1)


def diagonal(packed: Tensor) -> Tensor:
    """Return the real (..., n) powers of packed matrices."""
    return packed[..., : MATRIX_SIZE[packed.shape[-1]]].real


def span(packed: Tensor) -> Tensor:
    """Return the total power, which is the trace, as real (...).

    Args:
        packed: Packed T3, C3 or C2, complex (..., n).

    Example:
        >>> span(torch.tensor([3, 2, 1, 0, 0, 1j]))
        tensor(6.)
    """
    return diagonal(packed).sum(-1)


def power(values: Tensor) -> Tensor:
    """Return |z|² of each element, without taking a square root."""
    return values.real.square() + values.imag.square()


def unpack(packed: Tensor) -> Tensor:
    """Return whole Hermitian matrices, complex (..., n, n).

    Args:
        packed: Packed T3, C3 or C2, complex (..., 6) or (..., 3).

    Example:
        >>> unpack(torch.tensor([5, 2, 1 + 1j])).tolist()
        [[(5+0j), (1+1j)], [(1-1j), (2+0j)]]
    """
    size = MATRIX_SIZE[packed.shape[-1]]
    rows, columns = packed_indices(size)
    matrices = packed.new_empty((*packed.shape[:-1], size, size))
    matrices[..., columns, rows] = packed.conj()
    matrices[..., rows, columns] = packed
    return matrices


def pack(matrices: Tensor) -> Tensor:
    """Return the upper triangles of matrices, diagonal first. This is the inverse of `unpack`.

    Args:
        matrices: Hermitian matrices, complex (..., n, n).

    Example:
        >>> pack(torch.tensor([[5, 1 + 1j], [1 - 1j, 2]])).tolist()
        [(5+0j), (2+0j), (1+1j)]
    """
    rows, columns = packed_indices(matrices.shape[-1])
    return matrices[..., rows, columns]
