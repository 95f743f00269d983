"""The memory of whole campaigns, as it grows with the scene, and of training and mapping a very large scene."""

import math
import resource
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

import polsweep
from benchmarks.measure import POLSWEEP, Bench
from polsweep.data.canvas import Canvas
from polsweep.data.memory_guard import bytes_needed

_MOST_BYTES_A_PIXEL, _MOST_GIB, _MOST_GROWTH = 100, 4, 1.15
_FIELD, _CLASSES, _SPARSE_FIELDS, _LOOKS = 100, 4, 300, 4
_ELEMENTS = ("T11", "T22", "T33", "T12_real", "T12_imag", "T13_real", "T13_imag", "T23_real", "T23_imag")


@dataclass(frozen=True)
class Usage:
    """`peak` is the most bytes that a command's processes held together, and `seconds` their time on a CPU."""

    peak: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.peak / 2**30:5.2f} GiB {self.seconds:5.0f} CPU s"


def _usage_of(command: Sequence[Any]) -> Usage:
    """Run a command. Memory is proportional set size, in which a page that processes share counts once in all."""
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    peak, seconds = 0, {}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    while process.poll() is None:
        held = 0
        with suppress(psutil.Error):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    held += each.memory_full_info().pss
                    seconds[each.pid] = sum(each.cpu_times()[:2])
        peak = max(peak, held)
        time.sleep(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    # Ray's workers are killed, and then count in no parent's time. So those that were watched count if they are more.
    waited_for = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Usage(peak, max(sum(seconds.values()), waited_for))


def _write_site(folder: Path, side: int, is_dense: bool) -> tuple[dict[str, Any], int]:
    """Write a T3 scene of square fields, with all but their edges labelled, or only the middles of a few.

    Return its keys, and the number of labelled pixels.
    """
    folder.mkdir()
    generator, across = np.random.default_rng(0), side // _FIELD
    classes = generator.integers(_CLASSES, size=(across, across))
    for number, name in enumerate(_ELEMENTS):
        speckle = generator.gamma(_LOOKS, 1 / _LOOKS, (_FIELD, side)).astype(np.float32)
        with (folder / f"{name}.bin").open("wb") as file:
            for row in classes:
                level = np.where(row == number, 3, 1) if number < 3 else np.full(across, 0.1)
                (generator.permutation(speckle) * level.repeat(_FIELD).astype(np.float32)).tofile(file)
    (folder / "config.txt").write_text(f"Nrow\n{side}\nNcol\n{side}\n")
    numbers, field = (classes + 1).astype(np.uint8), np.zeros((_FIELD, _FIELD), np.uint8)
    if is_dense:
        field[3:-3, 3:-3] = 1
    else:
        field[30:-30, 30:-30] = 1
        numbers.ravel()[generator.permutation(numbers.size)[_SPARSE_FIELDS:]] = 0
    labels = np.kron(numbers, field)
    Image.fromarray(labels).save(folder / "labels.png")
    return {"path": str(folder), "labels": str(folder / "labels.png")}, int(np.count_nonzero(labels))


def _campaign(bench: Bench, name: str, side: int, is_dense: bool) -> tuple[Usage, int]:
    """Run the split and the controls of the job that `init` writes, two runs at once, with a model that is quick."""
    data, labelled = _write_site(bench.scratch / f"{name}-scene", side, is_dense)
    job = {
        "data": data | {"patch_size": 31},
        "split": {"train": 2000 / labelled, "test": min(1_000_000 / labelled, 1)},
        "model": {"name": "multiview", "pooling": [], "convolution": [2], "layout": [], "width": 4},
        "train": {"epochs": 2},
        "resources": {"parallel": 2, "cpus": 1, "gpus": 0},
    }
    return _usage_of(bench.job(name, job)), labelled


def growth(bench: Bench) -> None:
    """Take the bytes a pixel from the difference between two sizes, which leaves out what the processes need anyway."""
    sides = (2000, 7000 if bench.large else 5000)
    (small, _), (large, labelled) = (_campaign(bench, f"dense-{side}", side, is_dense=True) for side in sides)
    pixels = [side**2 for side in sides]
    per_pixel = (large.peak - small.peak) / (pixels[1] - pixels[0])
    stated = bytes_needed(Canvas.of([(sides[1], sides[1])]), 48 * pixels[1], labelled) / pixels[1]
    bench.say(
        f"{labelled / pixels[1]:.0%} labelled: {sides[0]}² {small} | {sides[1]}² {large} | {per_pixel:.0f} bytes a "
        f"pixel, where the guard says {stated:.0f}",
        per_pixel <= min(_MOST_BYTES_A_PIXEL, _MOST_GROWTH * stated),
    )
    ratio = large.seconds / small.seconds
    bench.say(f"{pixels[1] / pixels[0]:.1f}× the pixels take {ratio:.1f}× the time", ratio <= pixels[1] / pixels[0])


def large_scene(bench: Bench) -> None:
    """Train on 300 small fields of a scene, and map all of it."""
    found = []
    for side in (2500, 10_000):
        trained, _ = _campaign(bench, f"sparse-{side}", side, is_dense=False)
        campaign = bench.scratch / f"sparse-{side}"
        run = polsweep.read_tables(campaign).runs.query("arm == 'base'")["run_id"].iloc[0]
        scene, out = bench.scratch / f"sparse-{side}-scene", bench.scratch / f"{side}.tif"
        mapped = _usage_of([POLSWEEP, "predict", campaign / "runs" / run, scene, "--out", out, "--device", "cpu"])
        line = f"{side:6,}² with sparse labels: run {trained} | predict {mapped}"
        bench.say(line, max(trained.peak, mapped.peak) <= _MOST_GIB * 2**30)
        found.append((side**2, trained.seconds, mapped.seconds))
    pixels, training, mapping = (after / before for before, after in zip(*found, strict=True))
    line = f"{pixels:.0f}× the pixels take {training:.1f}× the time to run, and {mapping:.1f}× to map"
    bench.say(line, max(training, mapping) <= math.ceil(_MOST_GROWTH * pixels))
