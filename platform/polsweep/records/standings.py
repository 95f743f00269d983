"""The order of merit of a search's trials."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from polsweep.config.objectives import sign
from polsweep.records.manifest import Trial


def pareto_front(trials: Sequence[Trial], objectives: Sequence[str]) -> set[int]:
    """The numbers of the finished trials that no other matches on every objective and beats on one."""
    finished = [trial for trial in trials if trial.state == "finished"]
    gains = np.array([trial.scores for trial in finished]).reshape(-1, len(objectives)) * list(map(sign, objectives))
    beaten = (((gains >= own).all(1) & (gains > own).any(1)).any() for own in gains)
    return {trial.number for trial, is_beaten in zip(finished, beaten, strict=True) if not is_beaten}


def ranked(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """Scored trials, best first: the Pareto front, other finished ones, then pruned ones by how far they got.

    Within each group the first objective decides, so a truncated score is never set against a full one.
    """
    scored = [trial for trial in trials if trial.scores and all(map(math.isfinite, trial.scores))]
    front = pareto_front(scored, objectives) if scored else set()

    def standing(trial: Trial) -> tuple[bool, float, float]:
        assert trial.scores
        progress = math.inf if trial.state == "finished" else trial.epochs
        return trial.number in front, progress, sign(objectives[0]) * trial.scores[0]

    return sorted(scored, key=standing, reverse=True)
