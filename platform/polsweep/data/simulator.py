"""A simulated scene: fields of distinct scattering mechanisms, with speckle, texture and variation between fields.

A pixel's Pauli vector is √τ·L·z: L·Lᴴ is its field's coherency matrix, z is circular Gaussian, and τ is gamma
texture with mean 1 (the product model, which gives K-distributed intensity).
"""

from dataclasses import dataclass, replace

import numpy as np

from polsweep.data.scene import Scene
from polsweep.data.source import Simulation
from polsweep.polarimetry.bases import packed_indices

VERSION = 1
"""Raise this whenever the same settings come to give another scene. It is part of the scene's digest."""

_INCIDENCE = np.radians(40.0)
_NOISE_POWER = 10**-2.8
_RANDOM_DIPOLES = np.diag([0.5, 0.25, 0.25])
_STRIP_ROWS = 256


@dataclass(frozen=True)
class Cover:
    """A land cover has a total power, shares of three mechanisms, and their parameters. Angles are in degrees."""

    name: str
    colour: str
    power_db: float
    surface: float
    double_bounce: float
    volume: float
    permittivity: float = 12.0
    roughness: float = 25.0
    copolar_phase: float = 0.0
    orientation: float = 0.0
    texture_shape: float = 30.0


_FOREST = Cover("forest", "#1b7837", -7.0, 0.15, 0.15, 0.70)
_CEREAL = Cover("cereal", "#e6c229", -9.0, 0.35, 0.25, 0.40, copolar_phase=40.0)
_TOWN = Cover("town", "#d73027", -5.5, 0.20, 0.45, 0.35, texture_shape=2.0)
COVERS = (
    Cover("bare soil", "#a6761d", -11.0, 0.68, 0.04, 0.28, roughness=35.0),
    _FOREST,
    _TOWN,
    _CEREAL,
    replace(_CEREAL, name="maize", colour="#f28e2b", copolar_phase=-40.0),  # Differs from cereal in phase alone.
    replace(_FOREST, name="orchard", colour="#a6d96a", texture_shape=2.5),  # Differs from forest in texture alone.
    Cover("water", "#2166ac", -17.0, 0.97, 0.01, 0.02, permittivity=80.0, roughness=8.0),
    replace(_TOWN, name="oblique town", colour="#c51b7d", orientation=25.0),
)


def simulate(settings: Simulation) -> tuple[Scene, np.ndarray]:
    """Return the scene and its int (H, W) labels: 1 + the index in `COVERS`, and 0 along the edges of fields."""
    layout, variation, speckle = np.random.default_rng(settings.seed).spawn(3)
    fields, field_classes = _lay_out_fields(settings, layout)
    covers = [COVERS[index] for index in field_classes]
    factors = np.linalg.cholesky([coherency_of(_varied(cover, variation)) for cover in covers])
    shapes = np.array([cover.texture_shape for cover in covers])

    is_coherent = settings.basis == "S2"
    values = np.empty((*fields.shape, 4 if is_coherent else 6), np.complex64)
    for top in range(0, settings.height, _STRIP_ROWS):
        strip = fields[top : top + _STRIP_ROWS]
        texture = speckle.gamma(shapes[strip], 1 / shapes[strip])
        textured = factors[strip] * np.sqrt(texture)[..., None, None]
        values[top : top + _STRIP_ROWS] = (
            _scattering(_draw_pauli(textured, speckle))
            if is_coherent
            else _multilook(textured, settings.looks or 4, speckle)
        )

    labels = field_classes[fields] + 1
    labels[:-1][fields[:-1] != fields[1:]] = 0
    labels[:, :-1][fields[:, :-1] != fields[:, 1:]] = 0
    return replace(Scene.from_array(values, settings.basis), format="simulated"), labels


def coherency_of(cover: Cover) -> np.ndarray:
    """Return a cover's mean coherency matrix T, complex (3, 3), with thermal noise included."""
    mixture = (
        cover.surface * _x_bragg(cover.permittivity, np.radians(cover.roughness))
        + cover.double_bounce * _double_bounce(np.radians(cover.copolar_phase))
        + cover.volume * _RANDOM_DIPOLES
    )
    cos, sin = np.cos(2 * np.radians(cover.orientation)), np.sin(2 * np.radians(cover.orientation))
    rotation = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
    power = 10 ** (cover.power_db / 10) / np.trace(mixture).real
    return power * rotation @ mixture @ rotation.T + _NOISE_POWER * np.eye(3)


def _x_bragg(permittivity: float, slope_spread: float) -> np.ndarray:
    """Return the unit-trace T of Bragg facets whose tilt about the line of sight is uniform in ±`slope_spread`."""
    cos, sin2 = np.cos(_INCIDENCE), np.sin(_INCIDENCE) ** 2
    root = np.sqrt(permittivity - sin2)
    hh = (cos - root) / (cos + root)
    vv = (permittivity - 1) * (sin2 - permittivity * (1 + sin2)) / (permittivity * cos + root) ** 2
    beta = (hh - vv) / (hh + vv)
    sinc2, sinc4 = np.sinc(2 * slope_spread / np.pi), np.sinc(4 * slope_spread / np.pi)
    matrix = [[1, beta * sinc2, 0], [beta * sinc2, beta**2 * (1 + sinc4) / 2, 0], [0, 0, beta**2 * (1 - sinc4) / 2]]
    return np.array(matrix) / (1 + beta**2)


def _double_bounce(copolar_phase: float) -> np.ndarray:
    """Return the unit-trace T of a dielectric dihedral, whose VV is weaker than HH and delayed by the canopy."""
    vv = -0.7 * np.exp(1j * copolar_phase)
    pauli = np.array([1 + vv, 1 - vv, 0])
    return np.outer(pauli, pauli.conj()) / np.vdot(pauli, pauli).real


def _varied(cover: Cover, rng: np.random.Generator) -> Cover:
    """Return the cover of one field. Moisture, growth and slope differ from field to field."""
    surface, double_bounce, volume, permittivity = rng.lognormal(0.0, 0.15, 4)
    return replace(
        cover,
        power_db=cover.power_db + rng.normal(0.0, 0.9),
        surface=cover.surface * surface,
        double_bounce=cover.double_bounce * double_bounce,
        volume=cover.volume * volume,
        permittivity=cover.permittivity * permittivity,
        copolar_phase=cover.copolar_phase + rng.normal(0.0, 8.0),
        orientation=cover.orientation + rng.normal(0.0, 3.0),
    )


def _lay_out_fields(settings: Simulation, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's field, int (H, W), and each field's class. Fields lie in slanted strips."""
    # A small scene gets smaller fields, so that every class has one.
    size = min(settings.field_size, min(settings.height, settings.width) // 4)
    rows, columns = np.ogrid[: settings.height, : settings.width]
    slant = rng.uniform(0.1, 0.25)
    down, across = rows + slant * columns, columns + slant * (settings.height - rows)

    def cuts(length: float) -> np.ndarray:
        return np.cumsum(rng.uniform(0.7, 1.3, int(length / (0.7 * size)) + 2) * size) - rng.uniform(0, size / 2)

    strips = np.searchsorted(cuts(down.max()), down)
    strip_cuts = np.array([cuts(across.max()) for _ in range(strips.max() + 1)])
    # Laying the strips end to end lets one search place every pixel.
    stride = np.ceil(strip_cuts.max()) + size
    parcels = np.searchsorted(
        (strip_cuts + stride * np.arange(len(strip_cuts))[:, None]).ravel(), across + stride * strips
    )
    used, fields = np.unique(parcels, return_inverse=True)
    # Each run of consecutive fields holds every class once, which spreads the classes over the scene.
    rounds = -(-len(used) // settings.classes)
    classes = np.concatenate([rng.permutation(settings.classes) for _ in range(rounds)])[: len(used)]
    return fields.reshape(parcels.shape), classes


def _draw_pauli(factors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return complex (..., 3) Pauli vectors whose coherency is factors·factorsᴴ."""
    white = rng.normal(0.0, np.sqrt(0.5), (*factors.shape[:-1], 2)).view(np.complex128)
    return (factors @ white)[..., 0]


def _scattering(pauli: np.ndarray) -> np.ndarray:
    odd, even, cross = np.moveaxis(pauli, -1, 0) / np.sqrt(2)
    return np.stack([odd + even, cross, cross, odd - even], axis=-1)


def _multilook(factors: np.ndarray, looks: int, rng: np.random.Generator) -> np.ndarray:
    rows, columns = packed_indices(3)
    total = np.zeros((*factors.shape[:-2], 6), np.complex128)
    for _ in range(looks):
        pauli = _draw_pauli(factors, rng)
        total += pauli[..., rows] * pauli[..., columns].conj()
    total.imag[..., :3] = 0
    return total / looks
