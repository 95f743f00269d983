"""Each reader, filter and decomposition, in memory, on one thread."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.io import savemat
from scipy.ndimage import uniform_filter

import miniatures as m
from benchmarks.measure import Bench, cost_of
from polsweep.data.preprocessing import read_by_tiles
from polsweep.data.readers import read_scene
from polsweep.polarimetry import coherent, filters
from polsweep.polarimetry.h_a_alpha import h_a_alpha
from polsweep.polarimetry.matrices import s2_to_t3, unpack


def _scattering(bench: Bench) -> np.ndarray:
    return m.random_scattering((2000, 1500) if bench.large else (500, 400))


def _matlab(file: Path, matrices: np.ndarray) -> Path:
    savemat(file, {"T": matrices})
    return file


def readers(bench: Bench) -> None:
    s2 = _scattering(bench)
    t3, channels = m.coherency(s2).astype(np.complex64), m.by_name(s2)
    writers = {
        "PolSARpro S2": lambda folder: m.s2_folder(folder, s2),
        "PolSARpro T3": lambda folder: m.t3_folder(folder, s2),
        "BEAM-DIMAP": lambda folder: m.dimap(folder, m.real_elements(t3, "T")),
        "GeoTIFF": lambda folder: m.geotiffs(folder, channels),
        "MATLAB v5": lambda folder: _matlab(folder / "a.mat", t3),
        "MATLAB v7.3": lambda folder: m.matlab_v73(folder / "a.mat", {"T": t3}),
        "NumPy": lambda folder: m.npy(folder / "T3.npy", t3),
        "NISAR RSLC": lambda folder: m.nisar_rslc(folder / "a.h5", channels),
        "NISAR GCOV": lambda folder: m.nisar_gcov(folder / "a.h5", m.symmetrised_products(s2)),
        "UAVSAR MLC": lambda folder: m.uavsar(folder, s2, "mlc"),
        "ALOS-2 CEOS": lambda folder: m.ceos(folder, s2),
    }
    for number, (name, write) in enumerate(writers.items()):
        (folder := bench.scratch / str(number)).mkdir()
        path, files = write(folder), [file for file in folder.rglob("*") if file.is_file()]
        ours = cost_of(lambda path=path: read_by_tiles(read_scene(path)))
        theirs = cost_of(lambda files=files: [np.fromfile(file, np.uint8) for file in files])
        bench.say(f"{name:13} {s2[..., 0].size / ours.seconds / 1e6:5.1f} Mpixel/s {ours.beside('its bytes', theirs)}")


def operations(bench: Bench) -> None:
    s2 = torch.from_numpy(_scattering(bench))
    t3 = filters.boxcar(s2_to_t3(s2), 3)
    whole = unpack(t3).numpy()
    baselines = {
        "scipy's boxcar": cost_of(lambda: uniform_filter(t3.numpy(), (7, 7, 1))),
        "numpy's eigh": cost_of(lambda: np.linalg.eigh(whole), repeats=1),
        "numpy's abs": cost_of(lambda: np.abs(t3.numpy())),
    }
    cases = [
        ("boxcar", partial(filters.boxcar, t3, 7), "scipy's boxcar", 0),
        ("refined Lee", partial(filters.refined_lee, t3, 7), "scipy's boxcar", 0),
        ("H/A/α", partial(h_a_alpha, t3), "numpy's eigh", 5),
        ("S2 to T3", partial(s2_to_t3, s2), "numpy's abs", 0),
        ("Pauli", partial(coherent.pauli_amplitudes, t3), "numpy's abs", 0),
        ("Krogager", partial(coherent.krogager, t3), "numpy's abs", 0),
        ("Cameron", partial(coherent.cameron, s2), "numpy's abs", 0),
    ]
    for name, work, baseline, goal in cases:
        ours, theirs = cost_of(work), baselines[baseline]
        line = f"{name:12} {len(t3) * t3.shape[1] / ours.seconds / 1e6:6.1f} Mpixel/s {ours.beside(baseline, theirs)}"
        bench.say(line, theirs.seconds >= goal * ours.seconds)
