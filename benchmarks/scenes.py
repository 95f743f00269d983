"""Maps of Flevoland, and the commands that make them, on one thread."""

import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.measure import POLSWEEP, Bench, cost_of, cost_of_command
from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.data.named.datasets import DATASETS
from polsweep.inference.dense import probabilities_at
from polsweep.training.loop import Run

_SHAPE, _MOST_MIB = (750, 1024), 2048


def _trained(bench: Bench) -> Run:
    """The paper's CV-CPKAN after two epochs, so that its labels are no ties."""
    recipe = {"data": {"name": "flevoland"}, "split": {"kind": "random", "train": 0.005}, "train": {"epochs": 2}}
    spec = SpecFactory(bench.scratch).make(RunSettings.model_validate(recipe), test=False)
    run = Run(spec)
    run.finish()
    return run


def maps(bench: Bench) -> None:
    run = _trained(bench)
    values, rows = run.task.values, _SHAPE[0] if bench.large else 256
    test = torch.from_numpy(run.spec.split.test)
    for name, pixels in {"map": torch.arange(rows * _SHAPE[1]), "test set": test[test < rows * _SHAPE[1]]}.items():
        found: list[torch.Tensor] = []

        def label(pixels: torch.Tensor, found: list[torch.Tensor] = found) -> None:
            found.append(probabilities_at(run.task.predictor, values, pixels))

        ours, step = cost_of(lambda pixels=pixels: label(pixels), repeats=1), -(-len(pixels) // 8000)
        dense = found[-1][::step]
        with patch("polsweep.inference.dense._crowded_regions", return_value=[]):
            theirs = cost_of(lambda pixels=pixels, step=step: label(pixels[::step]), repeats=1)
        ratio = theirs.seconds / len(dense) * len(pixels) / ours.seconds
        differing, error = (dense.argmax(1) != found[-1].argmax(1)).sum(), (dense - found[-1]).abs().max()
        bench.say(
            f"{name:8} {len(pixels):7,} pixels {len(pixels) / ours.seconds:6.0f}/s {ours} | patch by patch on "
            f"{len(dense):,} of them {len(dense) / theirs.seconds:.0f}/s {theirs} | {ratio:.1f}× | "
            f"{differing} labels differ, probabilities by {error:.0e} at most",
            ratio >= 8 and error < 1e-4,
        )


def _repeated_flevoland(folder: Path, down: int, across: int) -> Path:
    folder.mkdir()
    for file in (DATASETS["flevoland"].folder / "T3").glob("T*.bin"):
        np.tile(np.fromfile(file, "<f4").reshape(_SHAPE), (down, across)).tofile(folder / file.name)
    (folder / "config.txt").write_text(f"Nrow\n{_SHAPE[0] * down}\nNcol\n{_SHAPE[1] * across}\n")
    return folder


def commands(bench: Bench) -> None:
    copies = (5, 2) if bench.large else (1, 1)
    scene, out = _repeated_flevoland(bench.scratch / "T3", *copies), ["--out", bench.scratch / "map.tif"]
    cases = {
        "decompose h-a-alpha": ["decompose", "h-a-alpha", "--window", "7"],
        "decompose krogager, refined Lee": ["decompose", "krogager", "--filter", "refined-lee"],
        "predict": ["predict", _trained(bench).folder.path],
    }
    for name, words in cases.items():
        ours, start_up = (
            cost_of_command([POLSWEEP, *words, scene, *out, *crop], OMP_NUM_THREADS=1)
            for crop in ([], ["--crop", "0:1,0:1"])
        )
        bench.say(f"{name:32} Flevoland × {copies[0] * copies[1]} {ours} | one pixel {start_up}", ours.mib < _MOST_MIB)
        if bench.polsartools and "h-a-alpha" in words:
            call = "import polsartools, sys; polsartools.h_a_alpha_fp(sys.argv[1], win=7, max_workers=1)"
            copy = shutil.copytree(scene, bench.scratch / "copy")  # It writes beside its input.
            theirs = cost_of_command([bench.polsartools, "-c", call, copy], OMP_NUM_THREADS=1)
            bench.say(f"{name:32} {ours.beside('polsartools', theirs)}", theirs.seconds >= 2 * ours.seconds)
