"""What a run will cost, from a few of its steps on this machine's CPU. Their files go to a temporary folder."""

import math
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import sklearn.ensemble  # noqa: F401 (loading it is no part of a forest's time)

from polsweep.data.sampling.splits import Split
from polsweep.records.run_folder import RunFolder
from polsweep.training.controls import ControlRun
from polsweep.training.loop import Run
from polsweep.training.spec import RunSpec, layout_of

_SAMPLE_SECONDS = 0.1  # A timing that is shorter than this is repeated with more items.
_MOST_BATCH_PIXELS = 2**14  # A larger batch is timed in part, and scaled up.
_MOST_FITTED_ITEMS, _REGION_SIDE = 600, 128
_NO_ITEMS = np.zeros(0, np.int64)
# A control is timed on this many items, which shows what filtering the scene takes.
_CONTROL_ITEMS = 200
# The forest's seconds for each further pixel that it is fitted on, up to its limit, and for each that it classifies.
_FOREST_FIT_SECONDS, _FOREST_PREDICT_SECONDS, _MOST_FOREST_PIXELS = 4e-4, 1e-5, 10_000


@dataclass(frozen=True)
class Rates:
    """The costs of one model with one size of batch and patch. Times are in seconds.

    `start` builds the model, and `finish` saves it. An epoch takes `checkpoint` besides its items. A fitted model has
    one epoch, whose time grows with the `exponent` of its items.
    """

    start: float
    train_item: float
    checkpoint: float
    val_item: float
    test_item: float
    finish: float
    exponent: float
    step_bytes: float
    model_bytes: int

    def epoch_seconds(self, spec: RunSpec) -> float:
        training = self.train_item * spec.items_per_epoch**self.exponent
        return training + self.checkpoint + self.val_item * len(spec.split.val)


def _seconds(work: Callable[[], object]) -> float:
    """Return how long the work takes on a machine that does nothing else."""
    on_cpu = time.process_time()
    on_clock = timeit.timeit(work, number=1)  # It keeps the garbage collector's pauses out.
    # Other processes lengthen the time on the clock, and several threads that on the CPU.
    return min(on_clock, time.process_time() - on_cpu)


def _steady_seconds(work: Callable[[], object]) -> float:
    """Return the seconds of work that can be repeated. Short work is timed twice, since a hiccup would dwarf it."""
    first = _seconds(work)
    return min(first, _seconds(work)) if first < 4 * _SAMPLE_SECONDS else first


def _spread(items: np.ndarray, count: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]


@contextmanager
def _scratch_folder() -> Iterator[RunFolder]:
    with TemporaryDirectory() as scratch:
        yield RunFolder(Path(scratch))


def measure_rates(spec: RunSpec) -> Rates:
    """Time a few training steps of the run, through the real loop, and the scoring of a few of its items."""
    settings, split = spec.settings, spec.split
    side = settings.data.patch_size or min(spec.data.shape)  # type: ignore[union-attr]
    batch = min(settings.train.batch_size, len(split.train))
    timed_batch = min(batch, max(_MOST_BATCH_PIXELS // side**2, 2))
    # With so low a rate the run cannot diverge, and with so many epochs it never ends.
    endless = {"epochs": 10_000, "lr": 1e-8, "patience": None, "max_minutes": None, "batch_size": timed_batch}
    endless["self_training"] = None
    settings = settings.model_copy(update={"train": settings.train.model_copy(update=endless)})
    with _scratch_folder() as folder:
        spec = replace(spec, settings=settings, folder=folder, split=replace(split, val=_NO_ITEMS))
        if settings.model_entry.is_fitted:
            run, train_item, exponent = _time_fitting(spec)
            checkpoint = 0.0
        else:
            run, exponent = Run(spec), 1
            train_item, checkpoint = _time_epochs(run, timed_batch)
        # Only now is everything loaded and compiled.
        start = _seconds(lambda: Run(replace(spec, folder=RunFolder(folder.path / "again"))))
        test_item = _time_scoring(run, split.test, thorough=True)
        val_item = _time_scoring(run, split.val, thorough=False)
        finish = _seconds(lambda: run.task.save(folder.model_file))
        step_bytes, model_bytes = run.step.memory_bytes * batch / timed_batch, len(folder.model_file.read_bytes())
    return Rates(start, train_item, checkpoint, val_item, test_item, finish, exponent, step_bytes, model_bytes)


def _time_epochs(run: Run, batch: int) -> tuple[float, float]:
    """Return the seconds for each training item, and those that an epoch takes besides."""
    spec, task = run.spec, run.task

    def epoch_of(count: int) -> None:
        if count != len(task.training_set):
            items = task.tensor(_spread(spec.split.train, count))
            task.training_set.replace(items, task.labels_of(items))
        run.advance()

    epoch_of(batch)  # The first step compiles kernels and allocates memory.
    one = _steady_seconds(partial(epoch_of, batch))
    # The difference of two timings is noisy unless it spans several steps, but slow steps cannot be afforded.
    steps = max(math.ceil(2 * _SAMPLE_SECONDS / one), 5) if one < 3 * _SAMPLE_SECONDS else 2
    steps = min(steps, len(spec.split.train) // batch)
    if steps < 2:
        return one / batch, 0
    several = _steady_seconds(partial(epoch_of, steps * batch))
    step = min(max((several - one) / (steps - 1), one / 20), one)
    return step / batch, one - step


def _time_fitting(spec: RunSpec) -> tuple[Run, float, float]:
    """Return a fitted run, and the factor and the exponent by which the time of fitting follows from the items."""
    counts, times = [], []
    for count in (_MOST_FITTED_ITEMS // 4, _MOST_FITTED_ITEMS, 4 * _MOST_FITTED_ITEMS):
        items, folder = _spread(spec.split.train, count), RunFolder(spec.folder.path / str(count))
        run = Run(replace(spec, folder=folder, split=replace(spec.split, train=items)))
        counts.append(len(items))
        times.append(_seconds(run.advance))
    # The first fit only loads its library.
    growth = math.log(times[2] / times[1]) / math.log(counts[2] / counts[1]) if counts[2] > counts[1] else 1
    exponent = min(max(growth, 1), 2)
    return run, times[2] / counts[2] ** exponent, exponent


def _time_scoring(run: Run, items: np.ndarray, thorough: bool) -> float:
    """Return the seconds for scoring each of these items.

    Neighbouring pixels share work, so the sample lies as close together as they do, and grows while that still pays.
    """
    if not len(items):
        return 0
    is_pixels = run.settings.task == "pixel"
    if is_pixels:
        rows, columns = np.divmod(items, run.spec.data.labels.shape[1])
        regions = (rows - rows.min()) // _REGION_SIDE * len(rows) + (columns - columns.min()) // _REGION_SIDE
        # The fullest regions hold most of the pixels, and go first.
        _, members, sizes = np.unique(regions, return_inverse=True, return_counts=True)
        items = items[np.lexsort([regions, -sizes[members]])]
    count, each = (8 if is_pixels else 2), 0.0
    run.task.evaluate(items[:2], thorough)
    while True:
        sample = np.sort(items[:count])
        work = partial(run.task.evaluate, sample, thorough)
        seconds = _seconds(work)
        is_paying, each = seconds / len(sample) < 0.7 * each, seconds / len(sample)
        if count >= len(items) or seconds > (4 * _SAMPLE_SECONDS if is_paying else _SAMPLE_SECONDS):
            return min(each, _seconds(work) / len(sample)) if seconds < 2 * _SAMPLE_SECONDS else each
        count *= 4


def control_seconds(spec: RunSpec) -> float:
    """Return how long a control will take, from a real one on few items."""
    split, layout = spec.split, layout_of(spec.settings, spec.data)
    units = {part: len(layout.units(items)) for part, items in split.parts.items()}
    count = max(_CONTROL_ITEMS * len(split.train) // units["train"], 1)
    few = Split(_spread(split.train, count), _NO_ITEMS, _spread(split.test, count))
    with _scratch_folder() as folder:
        seconds = _seconds(ControlRun(replace(spec, folder=folder, split=few, geography=layout.geography(few))).advance)
    if spec.settings.control == "random-forest":
        fitted = min(units["train"], _MOST_FOREST_PIXELS) - len(layout.units(few.train))
        seconds += _FOREST_FIT_SECONDS * max(fitted, 0) + _FOREST_PREDICT_SECONDS * (units["val"] + units["test"])
    return seconds
