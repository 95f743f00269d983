"""Speed and memory of the scene commands on Flevoland, each beside a baseline from the same run.

    python benchmarks/scenes.py [--polsartools PYTHON] [--only h-a-alpha|decompose|predict]

Needs `polsweep fetch flevoland`. PYTHON is an interpreter that has polsartools. Times are processor seconds.
Exits with 1 if a target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from polsweep.data.datasets import DATASETS
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.normalization import Normalization
from polsweep.data.source import SceneSource
from polsweep.polarimetry.bases import CHANNELS
from polsweep.polarimetry.h_a_alpha import h_a_alpha
from polsweep.polarimetry.matrices import unpack
from polsweep.training.checkpoint import Predictor
from polsweep.training.settings import RunSettings

POLSWEEP = [sys.executable, "-c", "from polsweep.cli.app import main; main()"]
SHAPE = (750, 1024)
MEMORY_LIMIT_GIB = 2
# A child inherits its parent's peak memory, so commands are started from a small process in between.
LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 2 ** (30 if sys.platform == 'darwin' else 20))"
)
missed: list[str] = []


def report(line: str, holds: bool) -> None:
    print(line + ("" if holds else "   MISSED"), flush=True)
    missed.extend([] if holds else [line])


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def measure(command: list[str | Path]) -> tuple[float, float]:
    """Processor seconds, which other work on the machine disturbs least, and peak GiB of a fresh process."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command]).split()
    return float(seconds), float(peak)


def repeated_flevoland(folder: Path, down: int, across: int) -> Path:
    folder.mkdir()
    for file in (DATASETS["flevoland"].folder / "T3").glob("T*.bin"):
        np.tile(np.fromfile(file, "<f4").reshape(SHAPE), (down, across)).tofile(folder / file.name)
    (folder / "config.txt").write_text(f"Nrow\n{SHAPE[0] * down}\nNcol\n{SHAPE[1] * across}\n")
    return folder


def race_h_a_alpha(matrices: torch.Tensor, scratch: Path, polsartools: str | None) -> None:
    whole = unpack(matrices).numpy()
    ours, theirs = best_seconds(lambda: h_a_alpha(matrices)), best_seconds(lambda: np.linalg.eigh(whole))
    report(f"H/A/α {ours:.2f} s, numpy.linalg.eigh {theirs:.2f} s: {theirs / ours:.1f}×", theirs >= 5 * ours)

    values, vectors = np.linalg.eigh(whole.astype(np.complex128))
    weights = values.clip(0) / values.clip(0).sum(-1, keepdims=True)
    alpha = (weights * np.degrees(np.arccos(np.abs(vectors[..., 0, :]).clip(max=1)))).sum(-1)
    distinct = np.diff(values).min(-1) > 1e-6 * values[..., -1]
    error = np.abs(h_a_alpha(matrices).alpha.numpy() - alpha)[distinct].max()
    report(
        f"α differs by at most {error:.1e}° on the {distinct.sum():,} pixels with distinct eigenvalues", error < 0.05
    )

    if polsartools:
        # It writes beside its input.
        copy = shutil.copytree(DATASETS["flevoland"].folder / "T3", scratch / "copy", copy_function=shutil.copyfile)
        copy.chmod(0o755)
        workers = torch.get_num_threads()
        call = f"import polsartools, sys; polsartools.h_a_alpha_fp(sys.argv[1], win=7, max_workers={workers})"
        commands: list[list[str | Path]] = [
            [*POLSWEEP, "decompose", "h-a-alpha", copy, "--window", "7", "--out", scratch / "map.tif"],
            [polsartools, "-c", call, copy],
        ]
        ours, theirs = (min(measure(command)[0] for _ in range(3)) for command in commands)
        report(
            f"Files to files, 7 × 7: {ours:.1f} s, polsartools {theirs:.1f} s: {theirs / ours:.1f}×", theirs >= 2 * ours
        )


def check_scaling(name: str, command: list[str | Path], scenes: dict[int, Path], scratch: Path) -> None:
    """Start-up is taken from a run on one pixel. Time is linear if a pixel of the large scene costs no more."""
    command = [*POLSWEEP, *command, "--out", scratch / "map.tif"]
    start_up = min(measure([*command, scenes[1], "--crop", "0:1,0:1"])[0] for _ in range(2))
    (small, _), (large, peak) = (measure([*command, scenes[copies]]) for copies in scenes)
    ratio = (large - start_up) / (small - start_up) * min(scenes) / max(scenes)
    line = f"{name}: {start_up:.1f} s to start, {small:.1f} s at {min(scenes)}×, {large:.1f} s at {max(scenes)}× "
    report(f"{line}({ratio:.2f} of linear), peak {peak:.2f} GiB", peak < MEMORY_LIMIT_GIB and ratio < 1.5)


def untrained_model(path: Path, matrices: torch.Tensor, patch_size: int, **model: int) -> Path:
    """Time and memory do not depend on the weights."""
    settings = RunSettings.model_validate({"data": {"name": "flevoland", "patch_size": patch_size}, "model": model})
    classes, normalization = load_labelled_scene(settings.data).classes, Normalization.fit("log", matrices[100])
    Predictor(
        settings.used(), "T3", CHANNELS["T3"], patch_size, settings.data.preprocessing(), classes, normalization
    ).save(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--polsartools", metavar="PYTHON")
    parser.add_argument("--only", choices=["h-a-alpha", "decompose", "predict"])
    arguments = parser.parse_args()
    print(f"{torch.get_num_threads()} thread(s) of {os.cpu_count()} cores")
    matrices = torch.from_numpy(load_labelled_scene(SceneSource(name="flevoland")).values)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scenes = {1: repeated_flevoland(scratch / "1", 1, 1), 10: repeated_flevoland(scratch / "10", 5, 2)}
        if arguments.only in (None, "h-a-alpha"):
            race_h_a_alpha(matrices, scratch, arguments.polsartools)
        if arguments.only in (None, "decompose"):
            check_scaling("h-a-alpha, boxcar", ["decompose", "h-a-alpha"], scenes, scratch)
            check_scaling(
                "krogager, refined Lee", ["decompose", "krogager", "--filter", "refined-lee"], scenes, scratch
            )
        if arguments.only in (None, "predict"):
            small = untrained_model(scratch / "small.pt", matrices, 2, blocks=1, width=2, expansion=1)
            check_scaling("predict, a small CV-CPKAN", ["predict", small], scenes, scratch)
            # Every pixel would take hours with the paper's sizes; one full tile shows the memory and the rate.
            mask = np.zeros((5 * SHAPE[0], 2 * SHAPE[1]), bool)
            mask[3648:3712, -256:] = True
            np.save(scratch / "mask.npy", mask)
            paper = untrained_model(scratch / "paper.pt", matrices, 16)
            options = ["--mask", str(scratch / "mask.npy"), "--out", str(scratch / "map.tif")]
            seconds, peak = measure([*POLSWEEP, "predict", paper, scenes[10], *options])
            line = f"predict, the paper's CV-CPKAN: {mask.sum():,} pixels of the 10× scene in {seconds:.0f} s"
            report(f"{line}, peak {peak:.2f} GiB", peak < MEMORY_LIMIT_GIB)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
