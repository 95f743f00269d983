"""Polarimetric decompositions of whole scenes, written as maps."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from polsweep.data.labels import LabelClass
from polsweep.data.preprocessing import as_dual_pol, matrix_basis, preprocess
from polsweep.data.products.maps import MapLayout, Progress, write_map
from polsweep.data.scene import Scene
from polsweep.data.source import Preprocessing
from polsweep.errors import InputError, suggest
from polsweep.polarimetry.coherent import cameron, krogager, pauli_amplitudes
from polsweep.polarimetry.h_a_alpha import h_a_alpha, zones
from polsweep.polarimetry.legends import CAMERON_COLOURS, ZONE_COLOURS, ZONES, CameronClass
from polsweep.polarimetry.matrices import s2_to_t3

_LAYOUTS = {
    "h-a-alpha": MapLayout(
        ("entropy", "anisotropy", "alpha (degrees)", "zone"),
        classes=tuple(map(LabelClass, ZONES, ZONES.values(), ZONE_COLOURS)),
        class_band=3,
    ),
    "pauli": MapLayout(("odd bounce", "even bounce", "cross-polar")),
    "krogager": MapLayout(("sphere", "diplane", "helix")),
    "cameron": MapLayout(
        ("Cameron class",),
        "uint8",
        no_data=0,
        classes=tuple(
            LabelClass(kind.value, kind.title, colour)
            for kind, colour in zip(CameronClass, CAMERON_COLOURS, strict=True)
        ),
    ),
}


def decompose(
    method: str,
    scene: Scene,
    path: Path,
    averaging: Preprocessing,
    device: str = "cpu",
    symmetric_cutoff: float = 45.0,
    progress: Progress = iter,
) -> Path:
    """Write 'h-a-alpha', 'pauli', 'krogager' or 'cameron' to the GeoTIFF `path`, and return the PNG's path."""
    if method not in _LAYOUTS:
        raise InputError(f"There is no decomposition named '{method}'. {suggest(method, _LAYOUTS)}")
    is_averaged = averaging.multilook != (1, 1) or averaging.filter_radius > 0
    if scene.layers:
        names = ", ".join(layer.name for layer in scene.layers)
        raise InputError(f"A decomposition is of one layer of a stack. Choose it with --layers: {names}.")
    if scene.basis == "intensity":
        raise InputError(
            f"{method} needs phase, and this scene holds only the intensities of {' and '.join(scene.channels)}. "
            "Give a single-look complex product, or a covariance matrix."
        )
    if averaging.dual_pol:
        scene = as_dual_pol(scene, averaging.dual_pol)
    _check_possible(method, scene, is_averaged)
    if is_averaged or scene.basis != "S2" or scene.polarisations != 4:
        scene = preprocess(scene, averaging, device)
    of_matrices: dict[str, Callable[[Tensor], Tensor]] = {
        "h-a-alpha": _h_a_alpha_bands,
        "pauli": pauli_amplitudes,
        "krogager": krogager,
    }

    def compute(rows: slice, columns: slice) -> np.ndarray:
        values = torch.from_numpy(scene.read_window(rows, columns)).to(device)
        if method == "cameron":
            return cameron(values, symmetric_cutoff).classes[None].cpu().numpy()
        # In double precision: a pure target's vanishing terms are square roots of differences.
        matrices = s2_to_t3(values.to(torch.complex128)) if scene.basis == "S2" else values
        return of_matrices[method](matrices).movedim(-1, 0).cpu().numpy()

    tags = {"DECOMPOSITION": method, "PREPROCESSING": json.dumps(averaging.preprocessing())}
    return write_map(path, scene, replace(_LAYOUTS[method], tags=tags), compute, progress)


def _h_a_alpha_bands(matrices: Tensor) -> Tensor:
    entropy, anisotropy, alpha = h_a_alpha(matrices)
    zone = zones(entropy, alpha)
    return torch.stack([entropy, anisotropy, alpha, torch.where(zone > 0, zone, torch.nan)], dim=-1)


def _check_possible(method: str, scene: Scene, is_averaged: bool) -> None:
    if matrix_basis(scene) == "C2" and method != "h-a-alpha":
        raise InputError(
            f"{method.title()} needs all four polarisations, and this scene is {scene.kind}. "
            "Only h-a-alpha has a dual-pol form."
        )
    if method == "cameron" and scene.basis != "S2":
        raise InputError(
            f"Cameron needs the scattering matrix S2, and this scene is {scene.basis}, from which S2 cannot be "
            "recovered. Give the single-look complex product, or use krogager or h-a-alpha."
        )
    if method == "cameron" and is_averaged:
        raise InputError(
            "Cameron classifies single-look pixels, which cannot be averaged. Remove --window and --multilook."
        )
