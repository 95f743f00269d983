"""Ray Tune as the executor of a whole campaign: one experiment for all stages, so that its actors stay warm."""

import logging
import textwrap
import traceback
from collections.abc import Callable
from typing import Any

from polsweep.campaign.ray_session import ray, scratch_folder

# isort: split
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from polsweep.campaign.director import Director
from polsweep.campaign.orders import Order
from polsweep.campaign.placement import Placement
from polsweep.campaign.worker import Ticket, Worker
from polsweep.errors import InputError
from polsweep.training.folder import RunFolder

# Told a run's id whenever it starts, advances or ends.
Listener = Callable[[str], None]


def _record_failure(folder: RunFolder, error: BaseException) -> None:
    reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    folder.write_failure(textwrap.shorten(reason, 400), "".join(traceback.format_exception(error)))


class _Steps(tune.Trainable):
    """Each of Tune's steps is an epoch, or the test. Results go to the run's folder, where the driver reads them."""

    def setup(self, config: dict[str, Any]) -> None:
        self._worker: Any = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._ticket, self._placement, self._started = new_config["ticket"], new_config["placement"], False
        return True

    def step(self) -> dict[str, Any]:
        try:
            self._worker = self._worker or self._hire(self._placement)
            self._worker.advance(None if self._started else self._ticket)
            self._started = True
        except Exception as error:
            self.cleanup()
            _record_failure(self._ticket.folder, error)
        return {"advanced": True}

    def cleanup(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    @staticmethod
    def _hire(placement: Placement) -> Any:
        if placement.workers == 1:
            return Worker(placement.cpus, "cuda" if placement.gpus else "cpu")
        from polsweep.campaign.ddp import WorkerGroup

        return WorkerGroup(placement)


class _Dispatcher(Searcher):
    """Gives Tune the director's orders as trials."""

    def __init__(self, director: Director, first: Order, placement: Placement, listener: Listener) -> None:
        super().__init__(metric="advanced", mode="max")
        self.director, self.listener, self._placement = director, listener, placement
        self._first: Order | None = first
        self.run_ids: dict[str, str] = {}
        self._stored: dict[int, Any] = {}

    def suggest(self, trial_id: str) -> Any:
        order, self._first = self._first or self.director.next_order(), None
        if order is None:
            return Searcher.FINISHED if self.director.finished else None
        self.run_ids[trial_id] = order.run_id
        self.listener(order.run_id)
        ticket = Ticket(order.settings, order.folder, order.test, *map(self._store, vars(order.assignment).values()))
        return {"ticket": ticket, "placement": self._placement}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        run_id = self.run_ids.pop(trial_id)
        if error and not self.director.active[run_id].settled():
            reason = "The worker process died; the usual cause is too little memory."
            self.director.active[run_id].folder.write_failure(reason, "")
        self.director.release(run_id)
        self.listener(run_id)

    def save(self, checkpoint_path: str) -> None:
        """The director's state is on disk already."""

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

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        run_id = self._dispatcher.run_ids[trial.trial_id]
        keep_going = self._dispatcher.director.keep_going(run_id)
        self._dispatcher.listener(run_id)
        return self.CONTINUE if keep_going else self.STOP


def usable_gpus() -> list[str]:
    """Their names. Ray also counts GPUs that this build of torch cannot use."""
    if not ray.cluster_resources().get("GPU"):
        return []
    import torch

    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]


def execute(director: Director, first: Order, placement: Placement, listener: Listener) -> None:
    """Carry out `first` and all of the director's further orders on the running Ray."""
    dispatcher = _Dispatcher(director, first, placement, listener)
    # The trial of a DDP run only relays steps. Were it to hold a CPU, its workers might never fit.
    needs = {"CPU": placement.cpus, "GPU": placement.gpus} if placement.workers == 1 else {"memory": 1e6}
    for name in ("ray", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    tune.run(
        _Steps,
        search_alg=dispatcher,
        scheduler=_Gate(dispatcher),
        num_samples=-1,
        max_concurrent_trials=placement.parallel_runs,
        resources_per_trial=tune.PlacementGroupFactory([needs]),
        reuse_actors=True,
        storage_path=str(scratch_folder() / "tune"),
        trial_dirname_creator=lambda trial: trial.trial_id,
        raise_on_failed_trial=False,
        verbose=0,
    )
