"""The Optuna study: TPE proposes, ASHA prunes, and both keep their state in the campaign's `optuna.db`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from polsweep.campaign.job import Changes
from polsweep.campaign.orders import Order, fingerprint
from polsweep.campaign.plan import Plan
from polsweep.campaign.space import Dimension
from polsweep.reporting.manifest import TrialRole
from polsweep.reporting.standings import ranked
from polsweep.storage import sqlite_url
from polsweep.training.objectives import EACH_EPOCH, sign

# After this many proposals in a row that repeat a trial, the space counts as used up.
_MOST_REPEATS = 60
_STATES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}


class Study:
    """Hands out trials, and reads their validation scores from their folders.

    A trial that was interrupted, or that failed, stays open in the study and is taken up again by the next command.
    """

    def __init__(self, plan: Plan, campaign: Path, make_order: Callable[[Changes], Order]) -> None:
        assert plan.job.search is not None
        self._plan, self._search, self._make_order = plan, plan.job.search, make_order
        search, self._objectives = self._search, plan.job.objectives
        # ASHA needs one score after every epoch.
        each_epoch = [f"val_{name}" for name in EACH_EPOCH[plan.job.task]]
        self._watched = self._objectives[0] if self._objectives in [(name,) for name in each_epoch] else None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        grace = search.grace_epochs or max(1, plan.job.train.epochs // search.reduction**2)
        asha = optuna.pruners.SuccessiveHalvingPruner(min_resource=grace, reduction_factor=search.reduction)
        # More trials or finalists continue a study; any other change starts one.
        # A run's name leaves out keys that only some trials use, so the whole sections count too.
        sections = plan.job.model_dump(mode="json", include={"model": True, "train": True, "data": {"amplitude_range"}})
        settings = search.model_dump(mode="json", exclude={"trials", "finalists", "metric"})
        name = fingerprint([make_order({}).run_id, sections, self._objectives, settings])
        storage = optuna.storages.RDBStorage(sqlite_url(campaign / "optuna.db"))
        self._study = optuna.create_study(
            storage=storage,
            study_name=name,
            load_if_exists=True,
            directions=["maximize" if sign(name) > 0 else "minimize" for name in self._objectives],
            pruner=asha if search.prune else optuna.pruners.NopPruner(),
        )
        self.name = name
        study_id = storage.get_study_id_from_name(name)
        self._reopen = lambda number: Trial(
            self._study, storage.get_trial_id_from_study_id_trial_number(study_id, number)
        )
        stored = self._study.get_trials(deepcopy=False)
        self._asked = len(stored)
        kept = [trial for trial in stored if "run_id" in trial.user_attrs][: search.trials]
        self.roles = {trial.user_attrs["run_id"]: _role(number, trial) for number, trial in enumerate(kept, 1)}
        self._interrupted = [trial for trial in kept if trial.state == TrialState.RUNNING]
        self._open: dict[str, tuple[Trial, int]] = {}

    def next_order(self) -> Order | None:
        """A trial that needs training, or None if the search has handed out all of its trials."""
        while order := self._resume() or self._propose():
            if self.observe(order):
                return order
        return None

    def observe(self, order: Order) -> bool:
        """Tell the study what the trial's folder holds, and say whether the trial should train on."""
        if order.run_id not in self._open:
            return False
        (trial, reported), is_trained = self._open[order.run_id], order.folder.result() is not None
        history, _ = order.folder.training()
        for number, epoch in enumerate(history[reported:], reported + 1) if self._watched else ():
            trial.report(score := epoch[str(self._watched)], number)
            self._open[order.run_id] = (trial, number)
            if not (is_trained and number == len(history)) and trial.should_prune():
                return self._close(order, TrialState.PRUNED, [score], number)
        if not is_trained:
            return True
        scores = [(order.folder.objectives() or {}).get(name, np.nan) for name in self._objectives]
        if np.isnan(scores).any():
            # Diverged. As a pruned trial without a score it makes TPE avoid the place; a failure would be ignored.
            return self._close(order, TrialState.PRUNED, None, len(history))
        return self._close(order, TrialState.COMPLETE, scores, len(history))

    def finalists(self) -> list[TrialRole]:
        return ranked(self.roles.values(), self._objectives)[: self._plan.finalists]

    def _close(self, order: Order, state: TrialState, scores: list[float] | None, epochs: int) -> bool:
        trial, _ = self._open.pop(order.run_id)
        trial.set_user_attr("outcome", {"scores": scores, "epochs": epochs})
        self._study.tell(trial, scores if state == TrialState.COMPLETE else None, state)
        self.roles[order.run_id] = replace(self.roles[order.run_id], state=_STATES[state], scores=scores, epochs=epochs)
        return False

    def _resume(self) -> Order | None:
        if not self._interrupted:
            return None
        stored = self._interrupted.pop(0)
        order = self._make_order(stored.user_attrs["point"])
        self._open[order.run_id] = (self._reopen(stored.number), stored.last_step or 0)
        return order

    def _propose(self) -> Order | None:
        if len(self.roles) >= self._search.trials or self._study.user_attrs.get("used_up"):
            return None
        for attempt in range(_MOST_REPEATS):
            self._study.sampler = self._sampler(repeating=attempt > 0)
            trial = self._study.ask()
            self._asked += 1
            point = self._plan.point(lambda key, dimension, trial=trial: self._suggest(trial, key, dimension))  # type: ignore[misc]
            order = self._make_order(point)
            if order.run_id not in self.roles:
                trial.set_user_attr("point", point)
                trial.set_user_attr("run_id", order.run_id)
                self.roles[order.run_id] = TrialRole(len(self.roles) + 1, order.run_id, point)
                self._open[order.run_id] = (trial, 0)
                return order
            self._study.tell(trial, state=TrialState.FAIL)
        self._study.set_user_attr("used_up", True)
        return None

    def _sampler(self, repeating: bool) -> optuna.samplers.BaseSampler:
        # Seeded per trial, so that a resumed search does not propose its first points again.
        seed = int(np.random.default_rng([self._search.seed, self._asked]).integers(2**32))
        if repeating or self._search.sampler == "random":
            return optuna.samplers.RandomSampler(seed)
        return optuna.samplers.TPESampler(n_startup_trials=min(10, max(4, self._search.trials // 4)), seed=seed)

    def _suggest(self, trial: Trial, key: str, dimension: Dimension) -> Any:
        if dimension.choices is not None:
            # Optuna stores plain values only, and a choice may be a list or a mapping.
            labels = [str(choice) for choice in dimension.choices]
            return dimension.choices[labels.index(trial.suggest_categorical(key, labels))]
        low, high, step = dimension.low, dimension.high, dimension.step
        assert low is not None and high is not None
        if key in self._plan.whole_keys:
            return trial.suggest_int(key, int(low), int(high), step=int(step or 1), log=dimension.log)
        return trial.suggest_float(key, low, high, step=step, log=dimension.log)


def _role(number: int, trial: FrozenTrial) -> TrialRole:
    stored = trial.user_attrs
    outcome = stored["outcome"] if trial.state in _STATES else {}
    return TrialRole(number, stored["run_id"], stored["point"], _STATES.get(trial.state, "open"), **outcome)
