"""From a run's settings to an order for it: its data, its name and its folder."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polsweep.campaign.survey import scene_maps, survey
from polsweep.config.settings import RunSettings
from polsweep.data.collections.images import LabelledImages, load_images
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.opening import read_overlay
from polsweep.data.sampling.layouts import Layout
from polsweep.data.sampling.splits import Split, check_mask
from polsweep.errors import InputError, without_credentials
from polsweep.records.run_folder import RunFolder
from polsweep.support.memory import memory_allowance
from polsweep.support.storage import Place
from polsweep.training.spec import Assignment, Data, layout_of
from polsweep.user_code.loading import sources_of
from polsweep.user_code.sources import Sources


def fingerprint(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()


@dataclass(frozen=True)
class Order:
    """A run to bring to its end. `identity` is all that decides its result, and its hash the run's name.

    `ground` is the same for all runs on one scene and its labels, however that is filtered.
    """

    settings: RunSettings
    identity: dict[str, Any]
    folder: RunFolder
    test: bool
    assignment: Assignment
    layout: Layout
    ground: str

    @property
    def run_id(self) -> str:
        return self.folder.path.name

    @property
    def split(self) -> Split:
        return self.assignment.split

    @property
    def sources(self) -> dict[str, Sources]:
        return {reference: sources_of(reference) for reference in self.settings.references.values()}

    def settled(self) -> bool:
        result = self.folder.result()
        return result is not None and result.settles(self.test)

    def survey(self) -> dict[str, Any]:
        return survey(self.settings, self.assignment, self.layout)

    def prepare_folder(self) -> None:
        """Write what a report needs to know of the run without its data."""
        self.folder.clear_failure()
        classes = [vars(entry) for entry in self.assignment.data.classes]
        if self.folder.config().get("classes", classes) != classes and self.folder.model_file.exists():
            from polsweep.inference.checkpoint import restyle_classes

            restyle_classes(self.folder.model_file, classes)
        facts = {"origin": self.settings.data.origin(), "ground": self.ground, "classes": classes}
        self.folder.write_config(json.loads(without_credentials(json.dumps(self.identity | facts))) | self.survey())
        # The model's come last, and so win where two files share a name.
        for sources in reversed(self.sources.values()):
            self.folder.write_sources(sources.files)

    def write_maps(self) -> None:
        if not isinstance(self.assignment.data, LabelledImages) and not self.folder.maps_file.exists():
            self.folder.write_maps(scene_maps(self.assignment, self.layout))


class OrderBook:
    """Makes orders, reading each scene and drawing each split once."""

    def __init__(self, campaign: Place, workers: int = 1) -> None:
        self._runs, self._workers = campaign / "runs", workers
        self._made: dict[tuple[Any, ...], Any] = {}
        self._steering: Order | None = None
        self._bytes = 0

    def withhold_from_tests(self, trial: Order) -> None:
        """This trial's training and validation data steer a search, so no later order is tested on them."""
        self._steering = trial

    def order(self, settings: RunSettings, test: bool) -> Order:
        settings = settings.buffered(settings.reach)
        if not test:
            settings = settings.untested()
        if settings.split.buffer is not None and settings.split.buffer < settings.reach:
            raise InputError(f"Test data would leak. Set split.buffer to at least {settings.reach}.")
        # Each step's key extends the one before it.
        key: tuple[Any, ...] = (settings.task, settings.data.source().model_dump_json(), settings.wants_scattering)
        data, ground = self._once(key, self._load, settings)
        _check_patch_size(settings, data)
        key += (settings.task != "pixel" and settings.data.patch_size,)
        layout = self._once(key, layout_of, settings, data)
        key += (settings.split.model_dump_json(),)
        regions, mask = self._once(key, _regions, settings, data, layout)
        # A trial is never tested, so nothing is withheld from it.
        steering = self._steering if test else None
        key += (settings.seed, steering is None)
        assignment, withheld = self._once(key, _assign, settings, data, ground, layout, regions, steering)
        checksums = {"scene": data.digest, "mask": mask, "withheld": withheld}
        checksums |= {f"{role} code": sources_of(name).digest for role, name in settings.references.items()}
        identity = {
            "settings": settings.used(),
            "checksums": {name: value for name, value in checksums.items() if value},
            "versions": settings.versions(test, is_distributed=self._workers > 1),
        }
        folder = RunFolder(self._runs / fingerprint(identity))
        # A stored run of several workers does not pass for one of a single worker where their versions differ.
        if (versions := settings.versions(test, True)) != identity["versions"] and len(folder.seats()) > 1:
            identity["versions"] = versions
            folder = RunFolder(self._runs / fingerprint(identity))
        return Order(settings, identity, folder, test, assignment, layout, ground)

    def _once(self, key: tuple[Any, ...], make: Any, *arguments: Any) -> Any:
        if key not in self._made:
            self._made[key] = make(*arguments)
        return self._made[key]

    def _load(self, settings: RunSettings) -> tuple[Data, str]:
        source, is_labelled = settings.data.source(), settings.task != "reconstruction"
        data: Data = (
            load_labelled_scene(source, settings.wants_scattering, is_labelled)
            if settings.has_scene
            else load_images(source, settings.task)
        )
        held = data.patches if isinstance(data, LabelledImages) else data.values
        self._bytes += 0 if held is None else held.nbytes
        if self._bytes > 2 * memory_allowance():
            raise InputError("The job's data, once for each filter or option, does not fit in memory. Use fewer.")
        return data, _digest(data.labels) if is_labelled else data.digest


def _steered(trial: Order, settings: RunSettings, data: Data, ground: str) -> np.ndarray:
    """A flat mask of the units of `data` that cover source pixels which the `trial` trained or validated on."""
    theirs, ours, marked = trial.settings.data, settings.data, np.zeros(data.labels.shape, bool)
    units = trial.layout.units(np.concatenate([trial.split.train, trial.split.val]))
    if ground == trial.ground:
        marked.ravel()[units] = True
    elif marked.ndim == 2 and (theirs.name, theirs.path, theirs.simulate) == (ours.name, ours.path, ours.simulate):
        rows, columns = np.divmod(units, trial.assignment.data.labels.shape[1])
        for down, across in np.ndindex(*theirs.multilook):
            stored = np.column_stack([rows, columns]) * theirs.multilook + (down, across) + theirs.corner
            places = (stored - ours.corner) // ours.multilook
            marked[*places[((places >= 0) & (places < marked.shape)).all(1)].T] = True
    return marked.ravel()


def _check_patch_size(settings: RunSettings, data: Data) -> None:
    if isinstance(data, LabelledImages):
        size = settings.data.patch_size or min(data.shape)
        if size > min(data.shape):
            raise InputError(f"data.patch_size is {size}, but the patches have {min(data.shape)} pixels. Lower it.")
        settings.model_options.check_patch_size(size)


def _regions(settings: RunSettings, data: Data, layout: Layout) -> tuple[np.ndarray | None, str | None]:
    split = settings.split
    mask = None if split.path is None else check_mask(read_overlay(split.path, settings.data), data.labels, split)
    return layout.regions(split, mask), None if mask is None else _digest(mask)


def _assign(
    settings: RunSettings, data: Data, ground: str, layout: Layout, regions: np.ndarray | None, trial: Order | None
) -> tuple[Assignment, str | None]:
    split, withheld = layout.draw(regions, settings.split, settings.seed), None
    if trial and (steered := layout.touches(split.test, _steered(trial, settings, data, ground))).any():
        split, withheld = replace(split, test=split.test[~steered]), _digest(split.test[steered])
    advice = {
        "blocks": f"The labels lie too close together for blocks {settings.split.buffer} pixels apart. "
        "Use a smaller data.patch_size or split.block_size, or draw the regions yourself with 'kind: mask'.",
        "random": "Lower split.train and split.val.",
        "mask": f"Mark labelled pixels with 1 (training) and 3 (test) in {settings.split.path}.",
    }
    for part, items in (("training", split.train), ("test", split.test)):
        if not len(items):
            raise InputError(f"The split leaves no {part} data. {advice[settings.split.kind]}")
    return Assignment(data, split, layout.geography(split)), withheld
