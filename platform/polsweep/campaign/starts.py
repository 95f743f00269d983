"""Chooses the trained run that a new one starts from, and refuses one that has learnt what the new one tests."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from polsweep.config.settings import RunSettings
from polsweep.data.collections.images import LabelledImages
from polsweep.data.opening import open_source
from polsweep.data.sampling.layouts import Layout
from polsweep.data.sampling.splits import Split
from polsweep.errors import InputError, without_credentials
from polsweep.inference.chosen_runs import find_runs
from polsweep.inference.experience.footprints import SceneLookup
from polsweep.support.storage import Place, place_of
from polsweep.training.spec import Data, RunSpec

if TYPE_CHECKING:
    from polsweep.inference.starting_point import StartingPoint


class Starts:
    """Reads each source of `train.start_from` once, and looks for its training pixels once in each scene."""

    def __init__(self, campaign: Place) -> None:
        self._campaign = campaign
        self._sources: dict[str, list[StartingPoint]] = {}
        self._lookups: dict[str, SceneLookup] = {}
        self._chosen: dict[Any, StartingPoint] = {}

    def choose(
        self, settings: RunSettings, data: Data, layout: Layout, split: Split, test: bool
    ) -> "StartingPoint | None":
        """Return the source's run that this one starts from, if it has a source.

        The runs of a campaign's base take turns by seed and fold. One that has learnt this run's test data is passed
        over, so under the same split each fold goes on from its own.
        """
        source = settings.train.start_from
        if source is None or settings.control:
            return None
        if source not in self._sources:
            self._sources[source] = self._read(source)
        points = self._sources[source]
        turn = (settings.seed * len(settings.fold_numbers) + (settings.fold or 1) - 1) % len(points)
        if not test:
            return points[turn]
        key = source, id(split), settings.reach, settings.train.start_on_same_ground, settings.data.model_dump_json()
        if key not in self._chosen:
            problems = []
            for point in points[turn:] + points[:turn]:
                problems.append(self._leak(point, settings, data, layout, split))
                if problems[-1] is None:
                    self._chosen[key] = point
                    break
            else:
                raise InputError(f"train.start_from: {source} {problems[0]}")
        return self._chosen[key]

    def _read(self, source: str) -> list["StartingPoint"]:
        from polsweep.inference.starting_point import StartingPoint

        path = place_of(source)
        if path == self._campaign or (isinstance(path, Path) and path.resolve() == self._campaign):
            raise InputError("train.start_from names this campaign, whose base would then change. Give another --out.")
        try:
            return list(map(StartingPoint.read, find_runs(path).paths))
        except InputError as error:
            raise InputError(f"train.start_from: {error}") from None

    def _leak(
        self, point: "StartingPoint", settings: RunSettings, data: Data, layout: Layout, split: Split
    ) -> str | None:
        """Return the end of a sentence on the test data that the starting point has learnt, if there is any."""
        from polsweep.inference.experience.record import keys_of_patches

        if not data.classes:
            return None
        if point.footprints is None and point.data_digest == data.digest:
            return _described(len(split.test), same_pixels=True, exact=False)
        if isinstance(data, LabelledImages):
            if len(point.patch_keys) and np.isin(keys_of_patches(data, split.test), point.patch_keys).any():
                return (
                    "was trained on patches that this job tests, so the scores would flatter it. Give it other patches."
                )
            return None
        units = layout.units(split.test)
        numbers, places = data.canvas.scene_of(units), data.canvas.places(units)[:, :2]
        for number, scene in enumerate(settings.data.source().each_scene().values() if point.footprints else ()):
            if (name := scene.model_dump_json()) not in self._lookups:
                self._lookups[name] = SceneLookup(open_source(scene).scene, scene.multilook)
            by_position = not settings.train.start_on_same_ground
            overlap = self._lookups[name].overlap(
                point.footprints or (), places[numbers == number], settings.reach // 2, by_position
            )
            # A split without a buffer lets patches overlap, and forbids only what it forbids its own runs.
            if count := int((overlap.near if settings.split.is_buffered else overlap.trained).sum()):
                return _described(count, overlap.same_pixels, overlap.exact)
        return None


def _described(count: int, same_pixels: bool, exact: bool) -> str:
    if not same_pixels:
        return (
            f"was trained on the ground of {count:,} of a run's test pixels, in another image. The scores would then "
            "speak of fields that the model knows. If that is another date, and you want just that, set "
            "'train.start_on_same_ground: true'. Or else leave that ground out, with data.crop or data.mask."
        )
    learnt = "was trained on, or beside," if exact else "does not say which part of this data trained it, and may know"
    return (
        f"{learnt} {count:,} of a run's test pixels, so the scores would flatter it. Leave its scene out with "
        "data.crop or data.mask, or use the split and the seeds of its own job."
    )


def check_starts(specs: list[RunSpec]) -> None:
    """Refuse a model that its starting point does not fit, before any worker starts."""
    for spec in specs:
        if spec.start is not None and not spec.is_settled():
            import torch

            from polsweep.training.tasks import TASK_TYPES

            try:
                spec.start.apply(TASK_TYPES[spec.settings.task](spec, torch.device("cpu")).predictor)
            except InputError as error:
                raise InputError(f"train.start_from cannot use {spec.settings.train.start_from}. {error}") from None


def start_lines(spec: RunSpec) -> list[str]:
    """Return the line of a campaign's outline that says what its base starts from, if anything."""
    if spec.start is None:
        return []
    line = f"Start    from {spec.settings.train.start_from}"
    if spec.data.classes:
        line += ", with its head" if spec.start.has_classes(spec.data.classes) else ", with a new head"
    if spec.start.footprints is None:
        line += ". It does not say where it trained, so make sure that this job tests other ground"
    return [without_credentials(line)]
