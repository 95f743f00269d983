import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import miniatures as m
from polsweep.polarimetry.coherent import CameronClass as Kind
from polsweep.polarimetry.coherent import cameron, krogager, pauli_amplitudes
from polsweep.polarimetry.h_a_alpha import h_a_alpha, zones
from polsweep.polarimetry.matrices import c3_to_t3, pack, s2_to_c3, s2_to_t3, t3_to_c2, t3_to_c3, unpack

ROOT = 0.5**0.5
# S, diag T, α, (ks, kd, kh), τ, zone, class
TARGETS = [
    ([[1, 0], [0, 1]], (2, 0, 0), 0, (1, 0, 0), 0, 9, Kind.TRIHEDRAL),
    ([[1, 0], [0, -1]], (0, 2, 0), 90, (0, 1, 0), 0, 7, Kind.DIHEDRAL),
    ([[1, 0], [0, 0]], (0.5, 0.5, 0), 45, (0.5, 0.5, 0), 0, 8, Kind.DIPOLE),
    ([[1, 0], [0, 0.5]], (1.125, 0.125, 0), 18.43, (0.75, 0.25, 0), 0, 9, Kind.CYLINDER),
    ([[1, 0], [0, -0.5]], (0.125, 1.125, 0), 71.57, (0.25, 0.75, 0), 0, 7, Kind.NARROW_DIPLANE),
    ([[1, 0], [0, 1j]], (1, 1, 0), 45, (ROOT, ROOT, 0), 0, 8, Kind.QUARTER_WAVE),
    ([[1, 0], [0, -1j]], (1, 1, 0), 45, (ROOT, ROOT, 0), 0, 8, Kind.QUARTER_WAVE),
    ([[0.5, 0.5j], [0.5j, -0.5]], (0, 0.5, 0.5), 90, (0, 0, 1), 45, 7, Kind.LEFT_HELIX),
    ([[0.5, -0.5j], [-0.5j, -0.5]], (0, 0.5, 0.5), 90, (0, 0, 1), 45, 7, Kind.RIGHT_HELIX),
    ([[3, 1j], [1j, 1]], (8, 2, 2), 35.26, (2, 0, 2), 24.09, 9, Kind.ASYMMETRIC),
]
angles = st.floats(0, 2 * np.pi)
quick = settings(max_examples=25, deadline=None, derandomize=True)


def scatterer(matrix, orientation=0.0, phase=0.0, scale=1.0):
    rotation = np.array([[np.cos(orientation), -np.sin(orientation)], [np.sin(orientation), np.cos(orientation)]])
    return torch.tensor((scale * np.exp(1j * phase) * rotation @ matrix @ rotation.T).ravel(), dtype=torch.complex64)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target[-1].name)
@quick
@given(orientation=angles, phase=angles, exponent=st.floats(-12, 12))
def test_canonical_scatterers_at_any_orientation_phase_and_scale(target, orientation, phase, exponent):
    matrix, powers, alpha, amplitudes, tau, zone, kind = target
    assert pauli_amplitudes(s2_to_t3(scatterer(matrix))).square().tolist() == pytest.approx(powers, abs=1e-6)
    scattering = scatterer(matrix, orientation, phase, 10**exponent)
    coherency = s2_to_t3(scattering)
    found = h_a_alpha(coherency)
    assert [float(found.entropy), float(found.anisotropy)] == pytest.approx([0, 0], abs=1e-5)
    assert float(found.alpha) == pytest.approx(alpha, abs=0.01)
    assert zones(found.entropy, found.alpha) == zone
    assert (krogager(coherency) / 10**exponent).tolist() == pytest.approx(amplitudes, abs=1e-3)
    classes, reciprocity, symmetry = cameron(scattering)
    assert (classes, float(reciprocity), float(symmetry)) == (
        kind,
        pytest.approx(0, abs=0.01),
        pytest.approx(tau, abs=0.01),
    )


@quick
@given(angles, angles)
def test_an_antisymmetric_scatterer_is_non_reciprocal(orientation, phase):
    found = cameron(scatterer([[0, 1], [-1, 0]], orientation, phase))
    assert (found.classes, float(found.reciprocity_angle)) == (Kind.NON_RECIPROCAL, pytest.approx(90))


def test_the_cutoff_makes_the_generic_symmetric_class_reachable():
    between = scatterer([[1, 0], [0, 0.45j]])
    assert cameron(between).classes == Kind.QUARTER_WAVE
    assert cameron(between, symmetric_cutoff=10).classes == Kind.SYMMETRIC


def test_krogager_matches_its_definition_on_circular_polarisations():
    scattering = m.random_scattering().astype(np.complex128)
    hh, hv, vh, vv = np.moveaxis(scattering, -1, 0)
    right, left = (abs(0.5j * (hv + vh) + sign * (hh - vv) / 2) for sign in (1, -1))
    expected = np.dstack([abs(hh + vv) / 2, np.minimum(right, left), abs(right - left)])
    np.testing.assert_allclose(krogager(s2_to_t3(torch.from_numpy(scattering))), expected, atol=1e-8)


def test_conversions_match_the_outer_products_that_define_them():
    scattering = m.random_scattering().astype(np.complex128)
    s2, t3, c3 = map(
        torch.from_numpy, (scattering, m.packed(m.coherency(scattering)), m.packed(m.covariance(scattering)))
    )
    for found, expected in [(s2_to_t3(s2), t3), (s2_to_c3(s2), c3), (c3_to_t3(c3), t3), (t3_to_c3(t3), c3)]:
        torch.testing.assert_close(found, expected)
    torch.testing.assert_close(unpack(t3), torch.from_numpy(m.coherency(scattering)))
    hh, cross, vv = scattering[..., 0], scattering[..., 1:3].mean(-1), scattering[..., 3]
    for pair, channels in {"HH-HV": (hh, cross), "VV-VH": (vv, cross), "HH-VV": (hh, vv)}.items():
        torch.testing.assert_close(t3_to_c2(t3, pair), torch.from_numpy(m.packed(m.outer(*channels))))


@pytest.mark.parametrize(
    ("powers", "expected"),
    [
        ((2, 1, 1), (0.9464, 0, 45)),
        ((3, 2, 1), (0.9206, 1 / 3, 45)),
        ((1, 2, 2), (0.9602, 1 / 3, 72)),
        ((1, 1, 0), (0.6309, 1, 45)),
        ((3, 1, -1), (0.5119, 1, 22.5)),
        ((3, 1), (0.8113, 0.5, 22.5)),
        ((1, 1), (1, 0, 45)),
    ],
)
def test_h_a_alpha_of_diagonal_matrices(powers, expected):
    found = h_a_alpha(pack(torch.diag(torch.tensor(powers, dtype=torch.complex64))))
    assert list(map(float, found)) == pytest.approx(expected, abs=1e-4)


def test_isotropic_scattering_has_full_entropy_and_a_finite_alpha():
    entropy, anisotropy, alpha = h_a_alpha(pack(torch.eye(3, dtype=torch.complex64)))
    assert [float(entropy), float(anisotropy)] == pytest.approx([1, 0], abs=1e-6)
    assert 54.7 < alpha <= 60.001


@quick
@given(size=st.sampled_from([2, 3]), gap=st.floats(-5, 0), smallest=st.floats(-0.1, 0.3), seed=st.integers(0, 999))
def test_h_a_alpha_matches_lapack_even_for_close_eigenvalues(size, gap, smallest, seed):
    rng = np.random.default_rng(seed)
    unitary, _ = np.linalg.qr(rng.normal(size=(200, size, size, 2)).view(complex)[..., 0])
    spectrum = [1 + 10**gap, 1, smallest] if seed % 2 else [1, 0.2 + 10**gap / 2, 0.2]
    matrices = pack(torch.from_numpy(unitary * spectrum[:size] @ unitary.conj().mT)).to(torch.complex64)
    values, vectors = np.linalg.eigh(unpack(matrices).numpy().astype(complex))
    weights = values.clip(0) / values.clip(0).sum(-1, keepdims=True)
    entropy, anisotropy, alpha = h_a_alpha(matrices)
    np.testing.assert_allclose(entropy, -(weights * np.log(weights + 1e-300)).sum(-1) / np.log(size), atol=1e-5)
    np.testing.assert_allclose(anisotropy, (weights[:, 1] - weights[:, 0]) / weights[:, :2].sum(-1), atol=1e-5)
    np.testing.assert_allclose(alpha, (weights * np.degrees(np.arccos(abs(vectors[:, 0])))).sum(-1), atol=0.05)


def test_zones_put_ties_below_their_cuts():
    points = {(0.5, 42): 9, (0.5, 48): 8, (0, 48.1): 7, (0.51, 40): 6, (0.9, 50): 5, (0.9, 50.1): 4}
    points |= {(0.91, 40): 3, (1, 55): 2, (1, 55.1): 1, (np.nan, np.nan): 0}
    assert zones(*torch.tensor(list(points)).T).tolist() == list(points.values())


@pytest.mark.parametrize("value", [0, np.nan])
def test_no_data_gives_nan_or_class_zero(value):
    assert all(part.isnan().all() for part in h_a_alpha(torch.full((2, 6), value, dtype=torch.complex64)))
    assert cameron(torch.full((2, 4), value, dtype=torch.complex64)).classes.tolist() == [0, 0]
