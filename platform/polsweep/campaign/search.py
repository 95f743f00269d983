"""The Optuna study: TPE proposes, ASHA prunes, and both are restored from the campaign's log of trials."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from polsweep.campaign.specs import SpecFactory
from polsweep.campaign.trial_log import TrialLog
from polsweep.config.naming import fingerprint, named_keys
from polsweep.config.objectives import EACH_EPOCH, sign
from polsweep.job.changes import Changes
from polsweep.job.loading import rewritten
from polsweep.job.plan import Plan
from polsweep.job.schema import Job
from polsweep.job.search_plan import SearchPlan
from polsweep.job.space import Dimension
from polsweep.records.manifest import Trial
from polsweep.records.run_folder import Epoch
from polsweep.records.standings import ranked
from polsweep.support.storage import Place
from polsweep.training.spec import RunSpec
from polsweep.user_code import is_reference
from polsweep.user_code.loading import portable, sources_of

# After this many proposals in a row that repeat a trial, the space counts as used up.
_MOST_REPEATS = 60
_RANDOM_TRIALS = 6
_STATES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}


def watched_metric(job: Job) -> str | None:
    """Return the metric that ASHA can prune by. It needs a single objective that is measured after every epoch."""
    each_epoch = [(f"val_{name}",) for name in EACH_EPOCH[job.task]]
    return job.objectives[0] if job.objectives in each_epoch else None


def first_rung(job: Job, epochs: int) -> int:
    """Return the epoch after which ASHA first decides on a trial of so many `epochs`."""
    assert job.search is not None
    grace = math.ceil(job.scale * (job.search.grace_epochs or 0))
    return max(grace or epochs // job.search.reduction**3, 1)


class Search:
    """One Optuna study. It hands out trials, and reads their validation scores from their folders.

    A trial trains as far as ASHA's next rung and pauses there. One that was interrupted, or that failed, stays open in
    the study and is taken up again by the next command.
    """

    def __init__(self, plan: Plan, search: SearchPlan, factory: SpecFactory, campaign: Place) -> None:
        assert plan.job.search is not None
        self._plan, self._space, self._factory = plan, search, factory
        self._settings = settings = plan.job.search
        self._objectives = plan.job.objectives
        self._watched = watched_metric(plan.job)

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        start = self._spec_at({})
        self._first_rung = first_rung(plan.job, start.settings.train.all_epochs)
        asha = optuna.pruners.SuccessiveHalvingPruner(self._first_rung, settings.reduction)
        self._study = optuna.create_study(
            directions=["maximize" if sign(name) > 0 else "minimize" for name in self._objectives],
            pruner=asha if settings.prune else optuna.pruners.NopPruner(),
        )
        self.name = _name(plan, search, start)
        self._log = TrialLog(campaign / "searches" / self.name)
        stored = self._log.read()
        self.trials = {trial.run_id: trial for trial, _ in stored[: plan.trials]}
        self._study.add_trials(frozen for trial, frozen in stored if trial.state != "open")
        self._interrupted = [(trial, frozen) for trial, frozen in stored[: plan.trials] if trial.state == "open"]
        self._open: dict[str, tuple[optuna.Trial, int]] = {}
        self._training: set[str] = set()
        self._promoted: list[RunSpec] = []
        self._is_used_up = False

    @property
    def trials_left(self) -> int:
        """How many trials have yet to be handed out, or to be handed out again."""
        unproposed = 0 if self._is_used_up else self._plan.trials - len(self.trials)
        return unproposed + len(self._interrupted) + len(self._promoted)

    def next_trial(self) -> RunSpec | None:
        """Return a trial that needs training, or None if there is none for now."""
        while not self._promoted and (spec := self._resume() or self._propose()):
            self._observe(spec)
        if not self._promoted:
            return None
        self._training.add(self._promoted[0].run_id)
        return self._promoted.pop(0)

    def release(self, spec: RunSpec) -> None:
        """Decide on a trial that has paused or ended. One that failed is left for the next command."""
        if spec.run_id in self._training:
            self._training.remove(spec.run_id)
            if not spec.folder.failure():
                self._observe(spec)

    def _spec_at(self, point: Changes) -> RunSpec:
        return self._factory.make(self._plan.settings(point, self._space.arm, self._settings.seed), test=False)

    def _observe(self, spec: RunSpec) -> None:
        """Tell the study what the trial's folder holds, and close the trial or promote it to the next rung."""
        (trial, reported), result = self._open[spec.run_id], spec.folder.result()
        history, _ = spec.folder.training()
        for number in range(reported + 1, len(history) + 1) if self._watched else ():
            trial.report(score := self._score_so_far(spec, history[:number]), number)
            self._open[spec.run_id] = (trial, number)
            if not (result and number == len(history)) and trial.should_prune():
                self._close(spec, TrialState.PRUNED, [score], number)
                return
        if result is None:
            self._promoted.append(replace(spec, until_epoch=self._rung_after(len(history))))
            return
        scores = [(spec.folder.objectives() or {}).get(name, np.nan) for name in self._objectives]
        if np.isnan(scores).any():
            # Diverged. As a pruned trial without a score it makes TPE avoid the place; a failure would be ignored.
            self._close(spec, TrialState.PRUNED, None, len(history))
        else:
            self._close(spec, TrialState.COMPLETE, scores, int(result.costs.get("epochs", len(history))))

    def _rung_after(self, epochs: int) -> int | None:
        if not (self._watched and self._settings.prune):
            return None
        rung = self._first_rung
        while rung <= epochs:
            rung *= self._settings.reduction
        return rung

    def _score_so_far(self, spec: RunSpec, history: list[Epoch]) -> float:
        """Return the score of the epoch that the run would keep. It is steadier than the latest, and the final one."""
        return max(reversed(history), key=spec.settings.train.merit)[str(self._watched)]

    def _point(self, trial: Trial) -> Changes:
        """Return the trial's settings, with any code of the user's where the job now has it."""
        choices = {_label(choice): choice for each in self._space.space.values() for choice in each.choices or ()}
        return {key: choices.get(value, value) if is_reference(value) else value for key, value in trial.point.items()}

    def finalists(self) -> list[Trial]:
        best = ranked(self.trials.values(), self._objectives)[: self._plan.finalists]
        return [replace(trial, point=self._point(trial)) for trial in best]

    def _close(self, spec: RunSpec, state: TrialState, scores: list[float] | None, epochs: int) -> None:
        trial, _ = self._open.pop(spec.run_id)
        closed = self._study.tell(trial, scores if state == TrialState.COMPLETE else None, state)
        self.trials[spec.run_id] = replace(self.trials[spec.run_id], state=_STATES[state], scores=scores, epochs=epochs)
        self._log.write(self.trials[spec.run_id], closed)

    def _resume(self) -> RunSpec | None:
        if not self._interrupted:
            return None
        trial, stored = self._interrupted.pop(0)
        self._study.enqueue_trial(stored.params)
        # Observing it replays its epochs, and with them its place on each rung.
        self._open[trial.run_id] = (self._study.ask(stored.distributions), 0)
        return self._spec_at(self._point(trial))

    def _propose(self) -> RunSpec | None:
        number = len(self.trials) + 1
        for attempt in range(0 if number > self._plan.trials or self._is_used_up else _MOST_REPEATS):
            self._study.sampler = self._sampler(number, attempt)
            trial = self._study.ask()
            point = self._space.point(lambda key, dimension, trial=trial: self._suggest(trial, key, dimension))  # type: ignore[misc]
            spec = self._spec_at(point)
            if spec.run_id not in self.trials:
                self.trials[spec.run_id] = Trial(number, spec.run_id, _placeless(point))
                self._log.write(self.trials[spec.run_id], trial)
                self._open[spec.run_id] = (trial, 0)
                return spec
            self._study.tell(trial, state=TrialState.FAIL)
        self._is_used_up = True
        return None

    def _sampler(self, number: int, attempt: int) -> optuna.samplers.BaseSampler:
        # Seeded per trial, so that a resumed search proposes what an undisturbed one would.
        seed = int(np.random.default_rng([self._settings.seed, number, attempt]).integers(2**32))
        if attempt or self._settings.sampler == "random":
            return optuna.samplers.RandomSampler(seed)
        return optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)

    def _suggest(self, trial: optuna.Trial, key: str, dimension: Dimension) -> Any:
        if dimension.choices is not None:
            # Optuna stores plain values only, and a choice may be a list or a mapping.
            labels = [_label(choice) for choice in dimension.choices]
            return dimension.choices[labels.index(trial.suggest_categorical(key, labels))]
        low, high, step = dimension.low, dimension.last, dimension.step
        assert low is not None and high is not None
        if key in self._space.whole_keys:
            return trial.suggest_int(key, int(low), int(high), step=int(step or 1), log=dimension.log)
        return trial.suggest_float(key, low, high, step=step, log=dimension.log)


def _placeless(settings: Any) -> Any:
    return rewritten(settings, lambda _, text: portable(text))


def _label(choice: Any) -> str:
    return str(_placeless(choice))


def _name(plan: Plan, search: SearchPlan, start: RunSpec) -> str:
    """Return the study's name. More trials or finalists continue a study; any other change starts one."""
    job = plan.job
    assert job.search is not None
    # A run's name leaves out keys that only some trials use, so the whole sections count too, and all code.
    sections = job.model_dump(mode="json", include={"defaults": True, "data": {"amplitude_range"}})
    sections |= {"model": job.named_model_keys(), "train": named_keys(job.train, exclude={"start_from"})}
    if search.arm is not None:
        sections["arm"] = plan.arms[search.arm]
    settings = named_keys(job.search, exclude={"trials", "finalists", "metric", "each_arm"})
    settings["space"] = {key: dimension.model_dump(mode="json") for key, dimension in search.space.items()}
    versions = {variant.model_entry.results_version for variant in search.variants}
    for variant in search.variants:
        own = variant.versions(is_tested=False, is_distributed=job.resources.workers > 1)
        versions |= {own[name] for name in ("distributed_lps", "mlp_projection") if name in own}
    code = {sources_of(name).digest for variant in search.variants for name in variant.references.values()}
    corners = [variant.untested().used() for variant in search.variants]  # Other models have other defaults.
    named = _placeless([sections, settings])
    return fingerprint([start.run_id, named, corners, job.objectives, sorted(versions), sorted(code)])
