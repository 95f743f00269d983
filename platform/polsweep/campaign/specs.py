"""From a run's settings to its specification: its data, its split, its name and its folder."""

import hashlib
import json
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from polsweep.campaign.starts import Starts
from polsweep.campaign.survey import grounds_of, scene_maps, survey
from polsweep.config.naming import fingerprint
from polsweep.config.settings import RunSettings
from polsweep.data.canvas import BLOCK
from polsweep.data.collections.images import LabelledImages, load_images
from polsweep.data.labelled import LabelledScene, load_labelled_scene
from polsweep.data.opening import read_overlay
from polsweep.data.sampling.folds import Folds
from polsweep.data.sampling.layouts import Geography, Layout
from polsweep.data.sampling.splits import Split, check_mask
from polsweep.data.source import SceneSource
from polsweep.errors import InputError, without_credentials
from polsweep.records.run_folder import RunFolder
from polsweep.support.memory import memory_allowance
from polsweep.support.storage import Place
from polsweep.training.spec import Data, RunSpec, layout_of
from polsweep.user_code.loading import sources_of

# Self-training draws from about so many pixels, spread over the scenes.
_POOL_PIXELS = 2**21


def _digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(repr(array.shape).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class SpecFactory:
    """Makes the specifications of a campaign's runs, reading each scene and drawing each split once.

    Of a scene it holds the `margin` around the labels, or more for a run that needs it. So the widest margin of a
    campaign's runs lets them all share one copy. So does `holds_pool`, if some of them are self-trained.
    """

    def __init__(self, campaign: Place, workers: int = 1, margin: int = 0, holds_pool: bool = False) -> None:
        self._runs, self._workers, self._margin, self._holds_pool = campaign / "runs", workers, margin, holds_pool
        self._made: dict[tuple[Any, ...], Any] = {}
        self._steering: list[RunSpec] = []
        self._starts = Starts(campaign)
        self._bytes = 0

    def withhold_from_tests(self, trial: RunSpec) -> None:
        """Test no later run on the data that steers this trial's search."""
        if not any(trial.split is other.split for other in self._steering):
            self._steering.append(trial)

    def make(self, settings: RunSettings, test: bool = True) -> RunSpec:
        """Return the run with these settings. Nothing is written."""
        settings = settings.resolved(settings.reach, settings.needs_validation or not test)
        if not test:
            settings = settings.untested()
        if settings.split.buffer is not None and settings.split.buffer < settings.reach:
            raise InputError(f"Test data would leak. Set split.buffer to at least {settings.reach}.")
        data, layout = self._data(settings), self.layout(settings)
        key: tuple[Any, ...] = (id(layout), _ground_of(settings), settings.split.model_dump_json())
        regions, mask = self._once(key, _regions, settings, data, layout)
        # A trial is never tested, so nothing is withheld from it.
        steering = self._steering if test else []
        key += (settings.seed, settings.fold, len(steering))
        split, geography, withheld = self._once(key, self._draw, settings, regions, steering)

        sources = {reference: sources_of(reference) for reference in settings.references.values()}
        start = self._starts.choose(settings, data, layout, split, test)
        grounds = (
            self._once(("grounds", _ground_of(settings)), grounds_of, settings, data) if test and data.classes else ()
        )
        checksums = {"scene": data.digest, "mask": mask, "withheld": withheld, "start": start and start.digest}
        checksums |= {f"{role} code": sources[name].digest for role, name in settings.references.items()}
        identity = {
            "settings": settings.used(),
            "checksums": {name: value for name, value in checksums.items() if value},
            "versions": settings.versions(test, is_distributed=self._workers > 1),
        }
        folder = RunFolder(self._runs / fingerprint(identity))
        # A stored run of several workers does not pass for one of a single worker where their versions differ.
        if (versions := settings.versions(test, True)) != identity["versions"] and len(folder.workers()) > 1:
            identity["versions"] = versions
            folder = RunFolder(self._runs / fingerprint(identity))
        return RunSpec(settings, folder, data, split, geography, test, None, identity, sources, grounds, start)

    def layout(self, settings: RunSettings) -> Layout:
        data = self._data(settings)
        _check_patch_size(settings, data)
        tile = None if settings.task == "pixel" else settings.data.patch_size
        # Runs on other layers or under another filter have the same labels, and so share their layout and splits.
        labels = self._once(("layout key", id(data)), _layout_key, data)
        return self._once(("layout", labels, tile), layout_of, settings, data)

    def survey(self, spec: RunSpec) -> dict[str, Any]:
        return survey(spec, self.layout(spec.settings))

    def prepare_folder(self, spec: RunSpec) -> None:
        """Write what a report needs to know of the run without its data."""
        folder, classes = spec.folder, [vars(entry) for entry in spec.data.classes]
        folder.clear_failure()
        if folder.config().get("classes", classes) != classes and folder.model_file.exists():
            from polsweep.inference.checkpoint import restyle_classes

            restyle_classes(folder.model_file, classes)
        facts = {"origin": spec.settings.data.origin(), "labels_digest": self._labels_digest(spec.settings)}
        facts["code_files"] = sorted({name for sources in spec.sources.values() for name in sources.files})
        stated = json.loads(without_credentials(json.dumps(spec.identity | facts | {"classes": classes})))
        folder.write_config(stated | self.survey(spec))
        # The model's come last, and so win where two files share a name.
        for sources in reversed(spec.sources.values()):
            folder.write_sources(sources.files)

    def write_maps(self, spec: RunSpec) -> None:
        """Keep the pictures of the scene and its split that the report draws."""
        if not isinstance(spec.data, LabelledImages) and not spec.folder.maps_file.exists():
            spec.folder.write_maps(scene_maps(spec, self.layout(spec.settings)))

    def _once(self, key: tuple[Any, ...], make: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._made:
            self._made[key] = make(*arguments)
        return self._made[key]

    def _data(self, settings: RunSettings) -> Data:
        source, margin = settings.data.source(), -(-max(self._margin, settings.margin) // BLOCK) * BLOCK
        if not settings.has_scene:
            return self._once(("data", settings.task, source.model_dump_json()), self._load, settings, source, 0, 0)
        stack = source.model_copy(update={"layers": None})
        pool = _POOL_PIXELS if self._holds_pool or settings.is_self_trained else 0
        key = ("data", settings.task, stack.model_dump_json(), settings.wants_scattering, margin, pool)
        scene = self._once(key, self._load, settings, stack, margin, pool)
        if source.layers is None:
            return scene
        return self._once((*key, source.layers), lambda: self._counted(scene.with_layers(source.layers)))

    def _labels_digest(self, settings: RunSettings) -> str:
        """Return what is the same for all runs on one scene and its labels, however that is filtered."""
        data = self._data(settings)
        return self._once(("labels", id(data)), _digest, data.labels) if data.classes else data.digest

    def _load(self, settings: RunSettings, source: SceneSource, margin: int, pool: int) -> Data:
        if not settings.has_scene:
            return self._counted(load_images(source, settings.task))
        is_labelled = settings.task != "reconstruction"
        return self._counted(load_labelled_scene(source, settings.wants_scattering, is_labelled, margin, pool))

    def _counted(self, data: Data) -> Data:
        """Return the data, if it fits in memory beside all that the campaign has loaded."""
        held = data.patches if isinstance(data, LabelledImages) else data.values.blocks
        self._bytes += 0 if held is None else held.nbytes
        if self._bytes > 2 * memory_allowance():
            raise InputError(
                f"The job's data takes over {self._bytes / 2**30:.1f} GiB, since it is held once for each filter, "
                "choice of layers or option. That does not fit in memory. Use fewer."
            )
        return data

    def _draw(
        self, settings: RunSettings, regions: Any, steering: list[RunSpec]
    ) -> tuple[Split, Geography, str | None]:
        """Return the run's split, where its test data lies, and the digest of any test items that were withheld."""
        layout = self.layout(settings)
        if isinstance(regions, Folds):
            split = regions.draw(settings.seed, settings.fold)
        else:
            split = layout.draw(regions, settings.split, settings.seed)
        withheld = None
        if steering:
            marked = np.sort(layout.with_twins(np.concatenate([self._steered(each, settings) for each in steering])))
            if (steered := layout.touches(split.test, marked)).any():
                split, withheld = split.without_tests(steered), _digest(split.test[steered])
        _check_parts(split, settings)
        return split, layout.geography(split), withheld

    def _steered(self, trial: RunSpec, settings: RunSettings) -> np.ndarray:
        """Return the run's units that cover source pixels which the `trial` learnt from."""
        # Under folds only validation steers: a trial trains on the same fields as the folds do.
        parts = [trial.split.val] if trial.settings.split.kind == "folds" else [trial.split.train, trial.split.val]
        units, data = self.layout(trial.settings).units(np.concatenate(parts)), self._data(settings)
        if self._labels_digest(settings) == self._labels_digest(trial.settings):
            return units
        found = [units[:0]]
        if isinstance(data, LabelledScene) and isinstance(trial.data, LabelledScene):
            scenes, places = trial.data.canvas.scene_of(units), trial.data.canvas.places(units)[:, :2]
            sources = (enumerate(each.data.each_scene().values()) for each in (trial.settings, settings))
            for (their_number, theirs), (our_number, ours) in product(*sources):
                if _products(theirs) & _products(ours):
                    moved = _on_other_grid(places[scenes == their_number], theirs, ours)
                    is_inside = ((moved >= 0) & (moved < data.canvas.bounds[our_number, 2:])).all(1)
                    found.append(data.canvas.pixels_at(our_number, *moved[is_inside].T))
        return np.concatenate(found)


def _products(source: SceneSource) -> set[object]:
    """Return what a scene's pixels are read from. Two scenes that share any of it lie on one stored grid."""
    named = [source.name, source.path, source.simulate, *(layer.path for layer in source.stack or ())]
    return {each for each in named if each is not None}


def _on_other_grid(places: np.ndarray, theirs: SceneSource, ours: SceneSource) -> np.ndarray:
    """Return the places, under our crop and multilook, of the stored pixels behind (N, 2) places of theirs."""
    stored = [places * theirs.multilook + offset + theirs.corner for offset in np.ndindex(*theirs.multilook)]
    return (np.concatenate(stored) - ours.corner) // ours.multilook


def _layout_key(data: Data) -> object:
    """Return what is the same for two data sets only if they have the same layout."""
    if isinstance(data, LabelledImages):
        return id(data)
    arrays = [data.labels, data.canvas.bounds, data.twins, *([] if data.fields is None else [data.fields])]
    return data.canvas.names, *map(_digest, arrays)


def _ground_of(settings: RunSettings) -> str:
    """Return the keys that say where the data lies, which decide how a split's mask is laid over it."""
    return settings.data.source().model_dump_json(exclude={"layers", "filter", "dual_pol"})


def _check_patch_size(settings: RunSettings, data: Data) -> None:
    if isinstance(data, LabelledImages):
        size = settings.data.patch_size or min(data.shape)
        if size > min(data.shape):
            raise InputError(f"data.patch_size is {size}, but the patches have {min(data.shape)} pixels. Lower it.")
        settings.model_options.check_patch_size(size)


def _regions(settings: RunSettings, data: Data, layout: Layout) -> tuple[Folds | np.ndarray | None, str | None]:
    """Return what all seeds draw their splits from, and the digest of the mask if there is one."""
    split = settings.split
    if split.kind == "folds":
        return Folds(layout, split), None
    if split.path is None:
        return layout.regions(split, None), None
    assert isinstance(data, LabelledScene)
    mask = np.zeros(data.canvas.shape, np.uint8)
    for window, source in zip(data.canvas.windows, settings.data.each_scene().values(), strict=True):
        mask[window] = check_mask(read_overlay(split.path, source), data.labels[window], split)
    return layout.regions(split, mask), _digest(mask)


def _check_parts(split: Split, settings: RunSettings) -> None:
    advice = {
        "folds": f"Nothing is left more than {settings.split.buffer} pixels from a fold's test data. "
        "Use a smaller data.patch_size or more split.folds, or label places farther apart.",
        "blocks": f"The labels lie too close together for blocks {settings.split.buffer} pixels apart. "
        "Use a smaller data.patch_size or split.block_size, or draw the regions yourself with 'kind: mask'.",
        "random": "Lower split.train and split.val.",
        "mask": f"Mark labelled pixels with 1 (training) and 3 (test) in {settings.split.path}.",
    }
    if settings.split.by == "scene":
        advice["folds"] = "Label more fields in each scene, or lower split.val_fields."
    for part, items in (("training", split.train), ("test", split.test)):
        is_for_search = settings.split.kind == "folds" and settings.fold is None
        if not len(items) and not (part == "test" and is_for_search):
            raise InputError(f"The split leaves no {part} data. {advice[settings.split.kind]}")
