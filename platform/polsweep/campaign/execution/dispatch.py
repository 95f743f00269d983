"""Ray Tune as the executor of a whole campaign: one experiment for all stages, so that its actors stay warm."""

import logging
import math
import pickle
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

from polsweep.campaign.execution.ray_session import (
    forget_results,
    free_orphaned_groups,
    keeping_idle_actors,
    scratch_folder,
)

# isort: split
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from polsweep.campaign.execution.capacity import CENSUS_SECONDS, Capacity
from polsweep.campaign.execution.executor import Listener, end_run, record_step
from polsweep.campaign.execution.fallbacks import Fallbacks
from polsweep.campaign.execution.faults import MOST_ATTEMPTS, CommunicationError, Fault, WorkersLostError, error_text
from polsweep.campaign.execution.remote import ObjectStore
from polsweep.campaign.execution.shared_gpus import Slot
from polsweep.campaign.execution.trainable import RunGroup
from polsweep.campaign.scheduler import Scheduler
from polsweep.errors import GpuStateError, InputError
from polsweep.training.spec import RunSpec

_MOST_FAILED_STARTS = 8


class _Dispatcher(Searcher):
    """Gives Tune groups of runs as trials, as many as the nodes have room for, and again if workers are lost."""

    def __init__(self, scheduler: Scheduler, capacity: Capacity, listener: Listener) -> None:
        super().__init__(metric="advanced", mode="max")
        self._scheduler, self._capacity, self._listener = scheduler, capacity, listener
        self._waiting: deque[list[RunSpec]] = deque()
        # What is left of groups that were stopped, so that new runs can join them.
        self._thinned: deque[list[RunSpec]] = deque()
        # By Tune's trial, the runs of its group that have not ended.
        self._running: dict[str, list[RunSpec]] = {}
        self._slots: dict[str, Slot] = {}
        self._heard_from: set[str] = set()
        self._faults: dict[str, Fault] = {}
        self._losses: dict[str, BaseException] = {}
        self._attempts: dict[str, int] = {}
        self._failed_starts = 0
        self._store = ObjectStore()
        self._fallbacks = Fallbacks(scheduler.plan.job.resources.cuda_graphs, listener.say)
        self._said: set[str] = set()
        self._room, self._counted = 0, -math.inf
        self.error: BaseException | None = None

    def suggest(self, trial_id: str) -> Any:
        if self.error:
            raise self.error
        if len(self._running) >= self._current_room():
            return None
        placement = self._capacity.placement
        group = list(map(self._fallbacks.applied, self._waiting.popleft() if self._waiting else self._next_group()))
        if not group:
            return Searcher.FINISHED if self._scheduler.finished else None
        if shared := self._capacity.shared_gpus:
            shared.reserve(self._ready_runs(), self._capacity.nodes)
            if (slot := shared.free_slot(self._slots.values())) is None:  # Other jobs hold the cards.
                self._waiting.appendleft(group)
                return None
            self._slots[trial_id] = slot
        self._running[trial_id] = group
        for spec in group:
            self._listener.notice(spec.run_id)
        travelling = [self._store.with_references(spec) for spec in group]
        return {"group": travelling, "placement": placement, "slot": self._slots.get(trial_id)}

    def goes_on(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Take a step's result, and return whether any run of the group has more to do."""
        self._heard_from.add(trial_id)
        self._failed_starts = 0
        if fault := result.pop("fault", None):
            if fault.ends_campaign:
                raise InputError(fault.reason)
            self._faults[trial_id] = fault
            return False
        if not result["advanced"]:
            self._capacity.check_new_nodes()  # The new worker may sit on a node that joined since the last census.
            return True
        step, group = result.pop("step"), self._running[trial_id]
        record_step(step, self._scheduler, self._listener, self._said)
        for run_id in step.advanced:
            self._attempts.pop(run_id, None)
        self._running[trial_id] = [spec for spec in group if spec.run_id not in step.ended]
        for spec in group:
            if spec.run_id in step.ended:
                self._end_run(spec, step.ended[spec.run_id])
        # A running trial can be sent no more runs. Its worker will get the next trial, and still has these built.
        if step.ended and self._running[trial_id] and len(self._running) >= self._room and self._scheduler.has_work():
            self._thinned.append(self._running[trial_id])
            self._running[trial_id] = []
        return bool(self._running[trial_id])

    def is_stranded(self, trial_id: str) -> bool:
        """Return whether the trial is bound to a card whose node is gone."""
        return trial_id in self._slots and self._slots[trial_id].card.node_id not in self._capacity.nodes

    def note_loss(self, trial_id: str, error: BaseException) -> None:
        """Keep what took a trial's workers, for when it ends."""
        self._losses[trial_id] = error

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        try:
            self._end(trial_id, self._faults.pop(trial_id, None), self._losses.pop(trial_id, None))
        except Exception as problem:
            self.error = self.error or problem

    def save(self, checkpoint_path: str) -> None:
        """The scheduler's state is on disk already."""

    def _next_group(self) -> list[RunSpec]:
        """Return runs for a free worker. It takes only its share, so that no other worker stays idle."""
        scheduler, placement = self._scheduler, self._capacity.placement
        group = self._thinned.popleft() if self._thinned else []
        if not scheduler.has_work():
            return group
        unstarted = sum(not spec.settings.control for spec in scheduler.queue) + scheduler.trials_left
        share = max(math.ceil(unstarted / (self._room - len(self._running))), 1)
        room = min(placement.group_size - len(group), placement.most_runs - len(scheduler.active))
        return group + scheduler.next_group(min(share, room))

    def _end(self, trial_id: str, fault: Fault | None, loss: BaseException | None) -> None:
        unfinished, has_started = self._running.pop(trial_id), trial_id in self._heard_from
        self._heard_from.discard(trial_id)
        self._slots.pop(trial_id, None)
        if isinstance(loss, GpuStateError) and self._fallbacks.note_failure(unfinished, str(loss)):
            self._waiting.extend([spec] for spec in unfinished)
            return
        has_died = loss is not None and not isinstance(loss, CommunicationError | GpuStateError)
        if loss is not None:
            fault = Fault.of_death(loss) if has_died else Fault.of(loss)
        self._failed_starts += not has_started
        if loss is not None and self._failed_starts > _MOST_FAILED_STARTS + self._room:
            question = " Are the nodes busy with other jobs, or short of memory?" if has_died else ""
            raise InputError(f"The workers keep failing to start.{question} The last error was: {error_text(loss)}")
        if not self.error:
            for spec in unfinished:
                self._end_run(spec, fault, has_started, has_died)

    def _end_run(self, spec: RunSpec, fault: Fault | None, has_started: bool = True, has_died: bool = False) -> None:
        attempts = self._attempts.pop(spec.run_id, 0) + has_started
        if not (fault and fault.may_pass and attempts < MOST_ATTEMPTS):
            end_run(spec.run_id, fault, self._scheduler, self._listener)
            return
        self._attempts[spec.run_id], self._counted = attempts, -math.inf
        if has_died:
            self._listener.say(f"Run {spec.run_id} lost a worker, and resumes from its last saved epoch.")
        else:
            self._listener.say(f"Run {spec.run_id} resumes from its last saved epoch. {fault.reason}")
        if has_died and attempts == MOST_ATTEMPTS - 1:
            spec = replace(spec, allows_graphs=False)  # A graph that fails can take its process with it.
        # It goes on alone, so that a run which kills its worker costs the others of its group one attempt only.
        self._waiting.append([spec])

    def _current_room(self) -> int:
        if time.monotonic() - self._counted > CENSUS_SECONDS:
            if self._attempts and self._capacity.placement.workers > 1:
                free_orphaned_groups()
            self._room = self._capacity.take_census(self._ready_runs())
            self._counted = time.monotonic()
        return self._room

    def _ready_runs(self) -> int:
        """Return how many runs would go at once now, given room. A control takes a second, and needs none."""
        specs = [*self._scheduler.active.values(), *self._scheduler.queue]
        return sum(not spec.settings.control for spec in specs) + self._scheduler.trials_left


class _Gate(FIFOScheduler):
    """Stops a trial of Tune's once all the runs of its group have ended or paused."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._live: set[Trial] = set()

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        ended = set(filter(Trial.is_finished, self._live))
        for each in ended:
            forget_results(each)
        self._live = self._live - ended | {trial}

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        for trial in self._live:
            if trial.status == Trial.PENDING and self._dispatcher.is_stranded(trial.trial_id):
                self._dispatcher.note_loss(trial.trial_id, WorkersLostError("Its node has left the cluster."))
                tune_controller.stop_trial(trial)
        return super().choose_trial_to_run(tune_controller)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        # Tune passes the error to no scheduler, but has just written it to this process's scratch folder.
        file = trial.pickled_error_file
        error = pickle.loads(Path(file).read_bytes()) if file else WorkersLostError("Ray gives no cause.")
        self._dispatcher.note_loss(trial.trial_id, error.cause if isinstance(error, RayTaskError) else error)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        try:
            return self.CONTINUE if self._dispatcher.goes_on(trial.trial_id, result) else self.STOP
        except Exception as error:
            # Tune would bury it in an error of its own. Raised from `suggest`, it reaches the user as it is.
            self._dispatcher.error = self._dispatcher.error or error
            return self.STOP


def run_experiment(scheduler: Scheduler, capacity: Capacity, listener: Listener) -> None:
    """Train all of the scheduler's runs on the running Ray."""
    dispatcher = _Dispatcher(scheduler, capacity, listener)
    for name in ("ray", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with keeping_idle_actors(capacity.placement.most_runs):
        tune.run(
            RunGroup,
            search_alg=dispatcher,
            scheduler=_Gate(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            storage_path=str(scratch_folder() / "tune"),
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
