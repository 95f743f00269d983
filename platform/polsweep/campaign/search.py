"""The Optuna study: TPE proposes, ASHA prunes, and both are restored from the campaign's log of trials."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from optuna.trial import Trial, TrialState

from polsweep.campaign.specs import Order, fingerprint
from polsweep.campaign.trial_log import TrialLog
from polsweep.config.objectives import EACH_EPOCH, sign
from polsweep.job.changes import Changes
from polsweep.job.loading import rewritten
from polsweep.job.plan import Plan
from polsweep.job.space import Dimension
from polsweep.records.manifest import TrialRole
from polsweep.records.run_folder import Epoch
from polsweep.records.standings import ranked
from polsweep.support.storage import Place
from polsweep.user_code import is_reference
from polsweep.user_code.loading import portable, sources_of

# After this many proposals in a row that repeat a trial, the space counts as used up.
_MOST_REPEATS = 60
_RANDOM_TRIALS = 6
_STATES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}


class Study:
    """Hands out trials, and reads their validation scores from their folders.

    A trial that was interrupted, or that failed, stays open in the study and is taken up again by the next command.
    """

    def __init__(self, plan: Plan, campaign: Place, make_order: Callable[[Changes], Order]) -> None:
        assert plan.job.search is not None
        self._plan, self._search, self._make_order = plan, plan.job.search, make_order
        search, self._objectives = self._search, plan.job.objectives
        # ASHA needs one score after every epoch.
        each_epoch = [f"val_{name}" for name in EACH_EPOCH[plan.job.task]]
        self._watched = self._objectives[0] if self._objectives in [(name,) for name in each_epoch] else None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        grace = math.ceil(plan.job.scale * (search.grace_epochs or 0)) or plan.base.train.epochs // search.reduction**3
        asha = optuna.pruners.SuccessiveHalvingPruner(min_resource=max(grace, 1), reduction_factor=search.reduction)
        self._study = optuna.create_study(
            directions=["maximize" if sign(name) > 0 else "minimize" for name in self._objectives],
            pruner=asha if search.prune else optuna.pruners.NopPruner(),
        )
        self.name = _name(plan, make_order({}))
        self._log = TrialLog(campaign / "searches" / self.name)
        stored = self._log.read()
        self.roles = {role.run_id: role for role, _ in stored[: plan.trials]}
        self._study.add_trials(trial for role, trial in stored if role.state != "open")
        self._interrupted = [(role, trial) for role, trial in stored[: plan.trials] if role.state == "open"]
        self._open: dict[str, tuple[Trial, int]] = {}
        self._is_used_up = False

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
        (trial, reported), result = self._open[order.run_id], order.folder.result()
        history, _ = order.folder.training()
        for number in range(reported + 1, len(history) + 1) if self._watched else ():
            trial.report(score := self._score_so_far(order, history[:number]), number)
            self._open[order.run_id] = (trial, number)
            if not (result and number == len(history)) and trial.should_prune():
                return self._close(order, TrialState.PRUNED, [score], number)
        if result is None:
            return True
        scores = [(order.folder.objectives() or {}).get(name, np.nan) for name in self._objectives]
        if np.isnan(scores).any():
            # Diverged. As a pruned trial without a score it makes TPE avoid the place; a failure would be ignored.
            return self._close(order, TrialState.PRUNED, None, len(history))
        return self._close(order, TrialState.COMPLETE, scores, int(result.costs.get("epochs", len(history))))

    def _score_so_far(self, order: Order, history: list[Epoch]) -> float:
        """That of the epoch which the run would keep: steadier than the latest, and what the trial ends with."""
        return max(reversed(history), key=order.settings.train.merit)[str(self._watched)]

    def _point(self, role: TrialRole) -> Changes:
        """The trial's settings, with any code of the user's where the job now has it."""
        choices = {_label(choice): choice for each in self._plan.space.values() for choice in each.choices or ()}
        return {key: choices.get(value, value) if is_reference(value) else value for key, value in role.point.items()}

    def finalists(self) -> list[TrialRole]:
        best = ranked(self.roles.values(), self._objectives)[: self._plan.finalists]
        return [replace(role, point=self._point(role)) for role in best]

    def _close(self, order: Order, state: TrialState, scores: list[float] | None, epochs: int) -> bool:
        trial, _ = self._open.pop(order.run_id)
        closed = self._study.tell(trial, scores if state == TrialState.COMPLETE else None, state)
        self.roles[order.run_id] = replace(self.roles[order.run_id], state=_STATES[state], scores=scores, epochs=epochs)
        self._log.write(self.roles[order.run_id], closed)
        return False

    def _resume(self) -> Order | None:
        if not self._interrupted:
            return None
        role, stored = self._interrupted.pop(0)
        self._study.enqueue_trial(stored.params)
        # Observing it replays its epochs, and with them its place on each rung.
        self._open[role.run_id] = (self._study.ask(stored.distributions), 0)
        return self._make_order(self._point(role))

    def _propose(self) -> Order | None:
        number = len(self.roles) + 1
        for attempt in range(0 if number > self._plan.trials or self._is_used_up else _MOST_REPEATS):
            self._study.sampler = self._sampler(number, attempt)
            trial = self._study.ask()
            point = self._plan.point(lambda key, dimension, trial=trial: self._suggest(trial, key, dimension))  # type: ignore[misc]
            order = self._make_order(point)
            if order.run_id not in self.roles:
                self.roles[order.run_id] = TrialRole(number, order.run_id, _placeless(point))
                self._log.write(self.roles[order.run_id], trial)
                self._open[order.run_id] = (trial, 0)
                return order
            self._study.tell(trial, state=TrialState.FAIL)
        self._is_used_up = True
        return None

    def _sampler(self, number: int, attempt: int) -> optuna.samplers.BaseSampler:
        # Seeded per trial, so that a resumed search proposes what an undisturbed one would.
        seed = int(np.random.default_rng([self._search.seed, number, attempt]).integers(2**32))
        if attempt or self._search.sampler == "random":
            return optuna.samplers.RandomSampler(seed)
        return optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)

    def _suggest(self, trial: Trial, key: str, dimension: Dimension) -> Any:
        if dimension.choices is not None:
            # Optuna stores plain values only, and a choice may be a list or a mapping.
            labels = [_label(choice) for choice in dimension.choices]
            return dimension.choices[labels.index(trial.suggest_categorical(key, labels))]
        low, high, step = dimension.low, dimension.high, dimension.step
        assert low is not None and high is not None
        if key in self._plan.whole_keys:
            return trial.suggest_int(key, int(low), int(high), step=int(step or 1), log=dimension.log)
        return trial.suggest_float(key, low, high, step=step, log=dimension.log)


def _placeless(settings: Any) -> Any:
    return rewritten(settings, lambda _, text: portable(text))


def _label(choice: Any) -> str:
    return str(_placeless(choice))


def _name(plan: Plan, base: Order) -> str:
    """More trials or finalists continue a study; any other change starts one."""
    assert plan.job.search is not None
    # A run's name leaves out keys that only some trials use, so the whole sections count too, and all code.
    sections = plan.job.model_dump(
        mode="json", include={"model": True, "train": True, "defaults": True, "data": {"amplitude_range"}}
    )
    # As in a run's name, a setting that stored campaigns lack counts only once it is set.
    if not sections["train"]["label_smoothing"]:
        del sections["train"]["label_smoothing"]
    settings = plan.job.search.model_dump(mode="json", exclude={"trials", "finalists", "metric"})
    versions = {variant.model_entry.results_version for variant in plan.trial_variants}
    code = {sources_of(name).digest for variant in plan.trial_variants for name in variant.references.values()}
    if plan.job.resources.workers > 1 and any(each.model_options.uses_temperature for each in plan.trial_variants):
        versions.add(2)
    placeless = _placeless([sections, settings])
    corners = [variant.untested().used() for variant in plan.trial_variants]  # Other models have other defaults.
    return fingerprint([base.run_id, placeless, corners, plan.job.objectives, sorted(versions), sorted(code)])
