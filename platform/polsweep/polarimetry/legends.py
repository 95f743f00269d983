"""The classes of the H-alpha plane and of Cameron's decomposition: their numbers, names and colours. Needs no torch."""

from enum import IntEnum

ZONES = {
    1: "high-entropy multiple scattering",
    2: "high-entropy vegetation",
    3: "high-entropy surface (infeasible)",
    4: "medium-entropy multiple scattering",
    5: "medium-entropy vegetation",
    6: "medium-entropy surface",
    7: "low-entropy multiple scattering",
    8: "low-entropy dipole",
    9: "low-entropy surface",
}

ENTROPY_CUTS = (0.5, 0.9)
ALPHA_CUTS = ((42.0, 48.0), (40.0, 50.0), (40.0, 55.0))
# Reds for multiple scattering, greens for vegetation and dipoles, blues for surfaces; paler as entropy rises.
ZONE_COLOURS = ("#fcbba1", "#c7e9c0", "#c6dbef", "#fb6a4a", "#74c476", "#6baed6", "#a50f15", "#006d2c", "#08519c")
CAMERON_COLOURS = (
    *("#4d4d4d", "#bababa", "#f781bf", "#984ea3", "#ffffff", "#2166ac"),
    *("#d7191c", "#1a9641", "#74c7e8", "#fdae61", "#ffe933"),
)


class CameronClass(IntEnum):
    NON_RECIPROCAL = 1
    ASYMMETRIC = 2
    LEFT_HELIX = 3
    RIGHT_HELIX = 4
    SYMMETRIC = 5
    TRIHEDRAL = 6
    DIHEDRAL = 7
    DIPOLE = 8
    CYLINDER = 9
    NARROW_DIPLANE = 10
    QUARTER_WAVE = 11

    @property
    def title(self) -> str:
        return self.name.lower().replace("_", "-")
