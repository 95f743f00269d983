"""Pauli's and Krogager's amplitudes, and Cameron's classes of coherent scatterers."""

from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from polsweep.polarimetry.legends import CameronClass
from polsweep.polarimetry.matrices import diagonal, pauli_vector, power


class Cameron(NamedTuple):
    """Each result has shape (...), with angles in degrees. No data gives class 0 and NaN angles."""

    classes: Tensor
    reciprocity_angle: Tensor
    """θ is 0° for a reciprocal scatterer, and at most 90°."""
    symmetry_angle: Tensor
    """τ is 0° for a symmetric scatterer, and 45° for a helix."""


# The symmetric scatterers diag(1, z), in the order of their classes. The distance does not tell j from −j.
_PROTOTYPES = (1, -1, 0, 0.5, -0.5, 1j)
_NON_RECIPROCAL_BEYOND, _ASYMMETRIC_BEYOND, _HELIX_WITHIN = 45.0, 22.5, 45.0


def pauli_amplitudes(coherency: Tensor) -> Tensor:
    """Return the real (..., 3) amplitudes of odd bounce, even bounce and cross-polar scattering.

    Args:
        coherency: Packed T3, complex (..., 6), single-look or averaged.

    Example:
        >>> pauli_amplitudes(torch.tensor([9, 4, 1, 0, 0, 0j]))
        tensor([3., 2., 1.])
    """
    return diagonal(coherency).clamp(min=0).sqrt()


def krogager(coherency: Tensor) -> Tensor:
    """Return the real (..., 3) amplitudes of sphere, diplane and helix.

    Args:
        coherency: Packed T3, complex (..., 6), single-look or averaged.

    Example:
        >>> dihedral = torch.tensor([0, 2, 0, 0, 0, 0j])
        >>> krogager(dihedral)
        tensor([0., 1., 0.])
    """
    t11, t22, t33 = diagonal(coherency).unbind(-1)
    circular, imbalance = (t22 + t33) / 2, coherency[..., 5].imag.abs()
    sphere, weaker, stronger = (x.clamp(min=0).sqrt() for x in (t11 / 2, circular - imbalance, circular + imbalance))
    return torch.stack([sphere, weaker, stronger - weaker], dim=-1)


def cameron(scattering: Tensor, symmetric_cutoff: float = 45.0) -> Cameron:
    """Return each scatterer's class by Cameron, with its reciprocity and symmetry angles.

    Args:
        scattering: Single-look S2, complex (..., 4). The left helix is ½[[1, j], [j, −1]].
        symmetric_cutoff: A symmetric scatterer further than this many degrees from every prototype is plain
            `SYMMETRIC`. None is further than about 24.1°, so the default leaves that class empty.

    Example:
        >>> found = cameron(torch.tensor([[1, 0, 0, 1], [1, 1j, 1j, -1]]))
        >>> [CameronClass(number).title for number in found.classes.tolist()]
        ['trihedral', 'left-helix']
    """
    scattering = scattering.to(torch.complex128)
    pauli = pauli_vector(scattering)
    k1, k2, k3 = pauli.unbind(-1)
    reciprocal = power(pauli).sum(-1)
    reciprocity = _angle(reciprocal / power(scattering).sum(-1))

    # Rotating by χ gathers as much of k2 and k3 as possible into one component, ε.
    half_chi = torch.atan2(2 * (k2 * k3.conj()).real, power(k2) - power(k3)) / 2
    epsilon = k2 * half_chi.cos() + k3 * half_chi.sin()
    symmetric = power(k1) + power(epsilon)
    symmetry = _angle(symmetric / reciprocal)

    left, right = power(k2 - 1j * k3) / 2, power(k2 + 1j * k3) / 2
    helix = torch.where(left >= right, CameronClass.LEFT_HELIX, CameronClass.RIGHT_HELIX)
    helix[_angle(torch.maximum(left, right) / reciprocal) > _HELIX_WITHIN] = CameronClass.ASYMMETRIC

    # The scatterer is diag(u, v). Trying both orders stands for inverting z = v / u, and needs no division.
    u, v = (k1 + epsilon) * sqrt(0.5), (k1 - epsilon) * sqrt(0.5)
    matches = [
        torch.maximum(power(u + v * z.conjugate()), power(v + u * z.conjugate())) / (1 + abs(z) ** 2)
        for z in _PROTOTYPES
    ]
    best, nearest = torch.stack(matches, dim=-1).max(-1)
    classes = nearest + CameronClass.TRIHEDRAL
    classes[_angle(best / symmetric) > symmetric_cutoff] = CameronClass.SYMMETRIC
    classes = torch.where(symmetry > _ASYMMETRIC_BEYOND, helix, classes)
    classes[reciprocity > _NON_RECIPROCAL_BEYOND] = CameronClass.NON_RECIPROCAL
    classes[reciprocity.isnan()] = 0
    return Cameron(classes.to(torch.uint8), reciprocity, symmetry)


def _angle(squared_cosine: Tensor) -> Tensor:
    return squared_cosine.clamp(0, 1).sqrt().acos().rad2deg()
