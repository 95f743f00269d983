"""Ray Tune as the executor of a whole campaign: one experiment for all stages, so that its actors stay warm."""

import logging
import math
import time
from collections import deque
from typing import Any, Protocol

from polsweep.campaign.ray_session import forget_results, free_orphaned_groups, keeping_idle_actors, ray, scratch_folder

# isort: split
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from polsweep.campaign.cluster import live_nodes
from polsweep.campaign.director import Director
from polsweep.campaign.faults import LESS_MEMORY, Fault
from polsweep.campaign.orders import Order
from polsweep.campaign.placement import Placement
from polsweep.campaign.steps import Steps
from polsweep.campaign.worker import Ticket
from polsweep.errors import InputError

_MOST_ATTEMPTS, _MOST_FAILED_STARTS = 3, 8
_CENSUS_SECONDS = 2.0
_DIED = Fault(
    f"Its worker died {_MOST_ATTEMPTS} times in a row, most likely for lack of memory. {LESS_MEMORY}", may_pass=True
)


class Listener(Protocol):
    def notice(self, run_id: str) -> None:
        """The run has started, advanced or ended."""

    def say(self, message: str) -> None: ...


class _Dispatcher(Searcher):
    """Gives Tune the director's orders as trials, as many as the nodes have room for, and again if workers are lost."""

    def __init__(self, director: Director, first: Order, placement: Placement, listener: Listener) -> None:
        super().__init__(metric="advanced", mode="max")
        self._director, self._placement, self._listener = director, placement, listener
        self._waiting = deque([first])
        self._running: dict[str, Order] = {}
        self._heard_from: set[str] = set()
        self._faults: dict[str, Fault] = {}
        self._attempts: dict[str, int] = {}
        self._failed_starts = 0
        self._stored: dict[int, Any] = {}
        self._room, self._counted, self._had_room = 0, -math.inf, time.monotonic()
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
        self._listener.notice(order.run_id)
        parts = map(self._store, vars(order.assignment).values())
        return {
            "ticket": Ticket(order.settings, order.folder, order.test, order.sources, *parts),
            "placement": self._placement,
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

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        try:
            self._end(trial_id, _DIED if error else self._faults.pop(trial_id, None))
        except Exception as problem:
            self.error = self.error or problem

    def save(self, checkpoint_path: str) -> None:
        """The director's state is on disk already."""

    def _end(self, trial_id: str, fault: Fault | None) -> None:
        order, has_started = self._running.pop(trial_id), trial_id in self._heard_from
        self._heard_from.discard(trial_id)
        self._failed_starts += not has_started
        if self._failed_starts > _MOST_FAILED_STARTS + self._room:
            raise InputError(
                "The workers keep failing to start. Are the nodes busy with other jobs, or short of memory?"
            )
        attempts = self._attempts.pop(order.run_id, 0) + has_started
        if fault and fault.may_pass and attempts < _MOST_ATTEMPTS:
            self._attempts[order.run_id], self._counted = attempts, -math.inf
            self._listener.say(f"Run {order.run_id} lost a worker, and resumes from its last saved epoch.")
            self._waiting.append(order)
            return
        if fault:
            order.folder.write_failure(fault.reason, fault.details)
        self._director.release(order.run_id)
        self._listener.notice(order.run_id)

    def _current_room(self) -> int:
        if (now := time.monotonic()) - self._counted > _CENSUS_SECONDS:
            nodes, minutes = live_nodes(), self._director.plan.job.resources.wait_minutes
            before, self._room, self._counted = self._room, self._placement.parallel_runs(nodes), now
            if self._attempts and self._placement.workers > 1:
                free_orphaned_groups()
            if self._room or before:
                self._had_room = now
            if before and not self._room:
                self._listener.say(f"{self._placement.shortage(nodes)} Waiting up to {minutes:g} minutes for more.")
            if now - self._had_room > 60 * minutes:
                raise InputError(f"{self._placement.shortage(nodes)} The same command resumes once there are more.")
        return self._room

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

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        try:
            return self.CONTINUE if self._dispatcher.goes_on(trial.trial_id, result) else self.STOP
        except Exception as error:
            # Tune would bury it in an error of its own. Raised from `suggest`, it reaches the user as it is.
            self._dispatcher.error = self._dispatcher.error or error
            return self.STOP


def execute(director: Director, first: Order, placement: Placement, listener: Listener) -> None:
    """Carry out `first` and all of the director's further orders on the running Ray."""
    dispatcher = _Dispatcher(director, first, placement, listener)
    # The trial of a DDP run only relays steps, from this node. Were it to hold a CPU, its workers might never fit.
    relay = {"memory": 1e6, f"node:{ray.util.get_node_ip_address()}": 1e-3}
    needs = {"CPU": placement.cpus, "GPU": placement.gpus} if placement.workers == 1 else relay
    for name in ("ray", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with keeping_idle_actors(placement.parallel_runs(live_nodes())):
        tune.run(
            Steps,
            search_alg=dispatcher,
            scheduler=_Gate(dispatcher),
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory([needs]),
            reuse_actors=True,
            storage_path=str(scratch_folder() / "tune"),
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
