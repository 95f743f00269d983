"""A geocoded scene of square fields, with its labels as polygons in longitude and latitude."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

import miniatures as m
import sites
from vector_files import on_ground, vectors

SIDE = 16
# The amplitudes of HH, HV, VH and VV. The three crops are much alike, and water is like none of them.
CROPS = {"barley": (1, 0.3, 0.3, 0.6), "oats": (0.7, 0.4, 0.4, 0.8), "wheat": (0.8, 0.2, 0.2, 1.1)}
COVERS = CROPS | {"water": (0.2, 0.01, 0.01, 0.4)}
JOB = {
    "split": {"folds": 3, "train": 0.1},
    "model": {"name": "mlp", "windows": [3], "width": 16, "depth": 1},
    "train": {"epochs": 4, "batch_size": 48, "lr": 0.05, "loss": "ce", "label_smoothing": 0.5},
    "seeds": [0, 1],
}


@dataclass(frozen=True)
class Farm:
    """`covers` has the name of each field's cover, by its row and column among the fields."""

    scene: str
    labels: str
    scattering: np.ndarray
    covers: np.ndarray
    corner: tuple[int, int]

    @property
    def data(self):
        return {"path": self.scene, "labels": self.labels, "label_field": "crop", "patch_size": 3}

    @property
    def truth(self):
        """Each pixel's cover. Three pixels along the edges of a field have none."""
        is_inner = np.tile(np.pad(np.ones((SIDE - 6, SIDE - 6), bool), 3), self.covers.shape)
        return np.where(is_inner, self.covers.repeat(SIDE, 0).repeat(SIDE, 1), "")

    def write_fields(self, file, is_wanted=True):
        places = np.argwhere(np.broadcast_to(is_wanted, self.covers.shape))
        boxes = [shapely.box(x + 3, y + 3, x + SIDE - 3, y + SIDE - 3) for y, x in places * SIDE + self.corner]
        return str(vectors(file, on_ground(boxes, "EPSG:4326"), "EPSG:4326", crop=self.covers[*places.T].tolist()))


def farm(folder, fields=(5, 6), seed=0, covers=CROPS, corner=(0, 0), spread=0.1):
    """Write site.tif and fields.gpkg. Each field's amplitudes differ from its cover's by about `spread`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(seed)
    names = generator.permutation(np.resize(list(covers), fields[0] * fields[1])).reshape(fields)
    amplitudes = np.array([[COVERS[name] for name in row] for row in names]) * generator.lognormal(
        0, spread, (*fields, 4)
    )
    amplitudes = amplitudes.repeat(SIDE, 0).repeat(SIDE, 1)
    scattering = (m.random_scattering(amplitudes.shape[:2], seed) / 900 * amplitudes).astype(np.complex64)
    scene = sites.quad_pol(folder / "site.tif", scattering, transform=sites.grid_at(*corner))
    made = Farm(scene, str(folder / "fields.gpkg"), scattering, names, corner)
    made.write_fields(folder / "fields.gpkg")
    return made


def t3_of(scattering):
    hh, hv, vh, vv = np.moveaxis(scattering, -1, 0)
    k = np.stack([hh + vv, hh - vv, hv + vh], -1) / np.float32(np.sqrt(2))
    return k[..., [0, 1, 2, 0, 0, 1]] * k[..., [0, 1, 2, 1, 2, 2]].conj()
