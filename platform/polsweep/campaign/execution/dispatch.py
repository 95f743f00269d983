"""Ray Tune as the executor of a whole campaign: one experiment for all stages, so that its actors stay warm."""

import logging
import math
import pickle
import time
from collections import deque
from pathlib import Path
from typing import Any, Protocol

from polsweep.campaign.execution.ray_session import (
    forget_results,
    free_orphaned_groups,
    keeping_idle_actors,
    ray,
    scratch_folder,
)

# isort: split
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from polsweep.campaign.execution.capacity import CENSUS_SECONDS, Capacity
from polsweep.campaign.execution.faults import MOST_ATTEMPTS, CommunicationError, Fault, WorkersLostError, error_text
from polsweep.campaign.execution.shared_gpus import Slot
from polsweep.campaign.execution.trainable import Steps
from polsweep.campaign.execution.worker import Ticket
from polsweep.campaign.scheduler import Director
from polsweep.campaign.specs import Order
from polsweep.errors import InputError

_MOST_FAILED_STARTS = 8


class Listener(Protocol):
    def notice(self, run_id: str) -> None:
        """The run has started, advanced or ended."""

    def say(self, message: str) -> None: ...


class _Dispatcher(Searcher):
    """Gives Tune the director's orders as trials, as many as the nodes have room for, and again if workers are lost."""

    def __init__(self, director: Director, first: Order, capacity: Capacity, listener: Listener) -> None:
        super().__init__(metric="advanced", mode="max")
        self._director, self._capacity, self._listener = director, capacity, listener
        self._waiting = deque([first])
        self._running: dict[str, Order] = {}
        self._slots: dict[str, Slot] = {}
        self._heard_from: set[str] = set()
        self._faults: dict[str, Fault] = {}
        self._losses: dict[str, BaseException] = {}
        self._attempts: dict[str, int] = {}
        self._failed_starts = 0
        self._stored: dict[int, Any] = {}
        self._room, self._counted = 0, -math.inf
        self.error: BaseException | None = None

    def suggest(self, trial_id: str) -> Any:
        if self.error:
            raise self.error
        if len(self._running) >= self._current_room():
            return None
        order = self._waiting.popleft() if self._waiting else self._director.next_order()
        if order is None:
            return Searcher.FINISHED if self._director.finished else None
        self._running[trial_id] = order
        if shared := self._capacity.shared_gpus:
            shared.reserve(self._ready_runs(), self._capacity.nodes)
            if (slot := shared.free_slot(self._slots.values())) is None:  # Other jobs hold the cards.
                self._waiting.appendleft(self._running.pop(trial_id))
                return None
            self._slots[trial_id] = slot
        self._listener.notice(order.run_id)
        parts = map(self._store, vars(order.assignment).values())
        return {
            "ticket": Ticket(order.settings, order.folder, order.test, order.sources, *parts),
            "placement": self._capacity.placement,
            "slot": self._slots.get(trial_id),
        }

    def goes_on(self, trial_id: str, result: dict[str, Any]) -> bool:
        order = self._running[trial_id]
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
        self._attempts.pop(order.run_id, None)
        if start := result.pop("start"):
            order.folder.write_seats(start.seats)
            for notice in start.notices:
                self._listener.say(notice)
        order.folder.refresh()
        goes_on = self._director.keep_going(order.run_id)
        self._listener.notice(order.run_id)
        return goes_on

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
        """The director's state is on disk already."""

    def _end(self, trial_id: str, fault: Fault | None, loss: BaseException | None) -> None:
        order, has_started = self._running.pop(trial_id), trial_id in self._heard_from
        self._heard_from.discard(trial_id)
        self._slots.pop(trial_id, None)
        has_died = loss is not None and not isinstance(loss, CommunicationError)
        if loss is not None:
            fault = Fault.of_death(loss) if has_died else Fault.of(loss)
        self._failed_starts += not has_started
        if loss is not None and self._failed_starts > _MOST_FAILED_STARTS + self._room:
            question = " Are the nodes busy with other jobs, or short of memory?" if has_died else ""
            raise InputError(f"The workers keep failing to start.{question} The last error was: {error_text(loss)}")
        attempts = self._attempts.pop(order.run_id, 0) + has_started
        if fault and fault.may_pass and attempts < MOST_ATTEMPTS:
            self._attempts[order.run_id], self._counted = attempts, -math.inf
            if has_died:
                self._listener.say(f"Run {order.run_id} lost a worker, and resumes from its last saved epoch.")
            else:
                self._listener.say(f"Run {order.run_id} resumes from its last saved epoch. {fault.reason}")
            self._waiting.append(order)
            return
        if fault:
            order.folder.write_failure(fault.reason, fault.details)
        self._director.release(order.run_id)
        self._listener.notice(order.run_id)

    def _current_room(self) -> int:
        if time.monotonic() - self._counted > CENSUS_SECONDS:
            if self._attempts and self._capacity.placement.workers > 1:
                free_orphaned_groups()
            self._room = self._capacity.take_census(self._ready_runs())
            self._counted = time.monotonic()
        return self._room

    def _ready_runs(self) -> int:
        """Return how many runs would go at once now, given room. A control takes a second, and needs none."""
        director = self._director
        orders = [*self._running.values(), *self._waiting, *director.queue]
        trials_left = 0 if director.manifest.arms else director.plan.trials - len(director.manifest.trials)
        return sum(not order.settings.control for order in orders) + max(trials_left, 0)

    def _store(self, shared: object) -> Any:
        # The order book keeps these objects alive, so their ids are stable.
        if id(shared) not in self._stored:
            self._stored[id(shared)] = ray.put(shared)
        return self._stored[id(shared)]


class _Gate(FIFOScheduler):
    """Stops a trial once the director says that it is done or, by ASHA, not worth another epoch."""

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


def execute(director: Director, first: Order, capacity: Capacity, listener: Listener) -> None:
    """Carry out `first` and all of the director's further orders on the running Ray."""
    dispatcher = _Dispatcher(director, first, capacity, listener)
    for name in ("ray", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with keeping_idle_actors(capacity.placement.most_runs):
        tune.run(
            Steps,
            search_alg=dispatcher,
            scheduler=_Gate(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            storage_path=str(scratch_folder() / "tune"),
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
