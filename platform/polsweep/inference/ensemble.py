"""What `predict`, `evaluate` and `export` work with: one run's model, or the mean of an arm's folds and seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from polsweep.data.labels import LabelClass
from polsweep.inference.chosen_runs import ChosenRuns, config_beside, find_runs
from polsweep.inference.experience.calibration import fit_temperature, tempered
from polsweep.inference.experience.familiarity import Familiarity
from polsweep.inference.experience.footprints import Footprint, merged
from polsweep.inference.experience.record import Experience, footprints_of_whole_scenes
from polsweep.inference.members import Member, load_member
from polsweep.inference.predictor import TrainedLayer
from polsweep.inference.value_range import ValueRange
from polsweep.polarimetry.bases import stacked_names
from polsweep.support.storage import Place, place_of
from polsweep.user_code import anchored


@dataclass(frozen=True)
class Ensemble:
    """The `members` are the models of some `runs`, which were trained on the same data."""

    members: list[Member]
    runs: ChosenRuns = field(default_factory=lambda: ChosenRuns("a model", []))

    @property
    def classes(self) -> tuple[LabelClass, ...]:
        return self.members[0].classes

    @cached_property
    def layers(self) -> tuple[TrainedLayer, ...]:
        """The layers that the members take, with a range of values that covers every member's scenes."""
        joined = []
        for alike in zip(*(member.layers for member in self.members), strict=True):
            ranges = [layer.value_range for layer in alike if layer.value_range]
            covering = ValueRange.of_scenes([np.array(each.percentiles) for each in ranges], [r.pixels for r in ranges])
            joined.append(replace(alike[0], value_range=covering))
        return tuple(joined)

    @property
    def channels(self) -> tuple[str, ...]:
        if len(self.layers) == 1:
            return self.layers[0].channels
        return stacked_names([(layer.name, layer.channels) for layer in self.layers])

    @property
    def multilook(self) -> tuple[int, int]:
        rows, columns = self.layers[0].preprocessing.get("multilook", (1, 1))
        return rows, columns

    @cached_property
    def temperature(self) -> float | None:
        """The temperature that calibrates the members' mean, or None if they have no held-out predictions.

        Each held-out pixel counts with the mean of those members that were tested on it: under folds, one a seed.
        """
        samples = [each.held_out for each in self._experiences]
        if not samples:
            return None
        units, indices = torch.cat([each.units for each in samples]).unique(return_inverse=True)
        sums = torch.zeros(len(units), len(self.classes))
        sums.index_add_(0, indices, torch.cat([each.probabilities for each in samples]))
        labels = torch.empty_like(units).index_copy_(0, indices, torch.cat([each.labels for each in samples]))
        return fit_temperature(sums / indices.bincount()[:, None], labels)

    def calibrated(self, mean: Tensor) -> Tensor:
        """Return the members' mean (..., classes) probabilities after calibration."""
        return mean if self.temperature is None else tempered(mean, self.temperature)

    @cached_property
    def familiarity(self) -> Familiarity | None:
        examples = [each.examples for each in self._experiences if each.examples]
        return Familiarity(examples) if examples else None

    @cached_property
    def footprints(self) -> list[Footprint] | None:
        """Where any member learnt from labels, or None if that is unknown."""
        if all(member.experience for member in self.members):
            return merged(footprint for each in self._experiences for footprint in each.footprints)
        return footprints_of_whole_scenes(config_beside(self.runs.paths[0])) if self.runs.paths else None

    @property
    def notes(self) -> list[str]:
        """Sentences on what the ensemble lacks."""
        notes = []
        if self.runs.left_out:
            notes.append(f"Seeds {self.runs.left_out} have unfinished or missing runs, and are left out.")
        if self.classes and self.temperature is None:
            notes.append(
                "The model keeps no held-out predictions, since it is a trial or an earlier polsweep trained it. So "
                "its probabilities are not calibrated, and it cannot tell unfamiliar pixels. To have both, run its job "
                "into a new folder."
            )
        elif self.classes and self.familiarity is None:
            notes.append("The model was trained on a collection of patches, so it cannot tell unfamiliar pixels.")
        return notes

    @property
    def _experiences(self) -> list[Experience]:
        return [member.experience for member in self.members if member.experience]


def load_ensemble(
    path: str | Place, arm: str | None = None, seeds: Sequence[int] | None = None, code: str | None = None
) -> Ensemble:
    """Return a run's model, or the models of a campaign's arm. Loading never runs code, but for the `code` given.

    Args:
        path: A campaign's folder, a run's folder, or a model.pt.
        arm: The campaign's arm or control, as its report names it. By default it is the base.
        seeds: The seeds to average. By default they are all that have finished every fold.
        code: For a user's model, its FILE.py:NAME.
    """
    runs, code = find_runs(place_of(path), arm, seeds), code and anchored(code, Path.cwd())
    return Ensemble([load_member(each, code) for each in runs.paths], runs)
