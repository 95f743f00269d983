"""Small sites of square fields, as stacks and as several scenes, written with no code of polsweep's."""

import numpy as np
import rasterio

import miniatures as m


def checkers(shape, side=8, classes=3):
    """Class numbers from 1, in square fields that an unlabelled line parts."""
    rows, columns = np.indices(shape)
    numbers = 1 + (rows // side + columns // side) % classes
    return np.where((rows % side == 0) | (columns % side == 0), 0, numbers).astype(np.uint8)


def speckle(amplitudes, seed=0):
    """complex64 (H, W, 4) single-look scattering of these (H, W) amplitudes."""
    return (m.random_scattering(amplitudes.shape, seed) / 900 * amplitudes[..., None]).astype(np.complex64)


def grid_at(row, column):
    return m.GRID @ rasterio.Affine.translation(column, row)


def quad_pol(file, scattering, **profile):
    return str(m.geotiff(file, m.by_name(scattering).values(), m.POLARISATIONS, **profile))


def three_dates(folder, shape=(40, 48)):
    """A quad-pol, a dual-pol and a dB layer. In each, one class alone is bright, so no single date tells all three.

    The dual-pol date has no data in its top 12 rows.
    """
    numbers = checkers(shape)
    may, june, july = (speckle(np.where(numbers == number, 8.0, 1), number) for number in (1, 2, 3))
    june[:12] = 0
    decibels = 10 * np.log10(np.abs(july[..., [3, 2]]) ** 2 + 0.05) - 20
    stack = [
        quad_pol(folder / "may.tif", may),
        str(m.geotiff(folder / "june.tif", [june[..., 0], june[..., 1]], ["HH", "HV"])),
        {"path": str(m.geotiff(folder / "july.tif", np.moveaxis(decibels, -1, 0), ["VV", "VH"])), "units": "db"},
    ]
    return {"stack": stack, "labels": str(m.npy(folder / "labels.npy", numbers))}, numbers


def scenes(folder, shapes, brightness=(1.0, 1, 4, 16)):
    """The entries of `data.scenes` for these shapes by name, far apart on the ground. Each class has its brightness."""
    entries = {}
    for number, (name, shape) in enumerate(shapes.items()):
        labels, grid = checkers(shape), grid_at(0, 1000 * number)
        path = quad_pol(folder / f"{name}.tif", speckle(np.take(brightness, labels), number), transform=grid)
        entries[name] = {"path": path, "labels": str(m.npy(folder / f"{name}.npy", labels))}
    return entries
