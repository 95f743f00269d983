"""Tune's actor. Each of its steps is an epoch, or the test; results go to the run's folder."""

from typing import Any

from polsweep.campaign.ray_session import ray

# isort: split
from ray import tune

from polsweep.campaign.faults import Fault, WorkersLostError
from polsweep.campaign.placement import Placement
from polsweep.campaign.worker import Worker


class Steps(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self._worker: Any = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._ticket, self._placement = new_config["ticket"], new_config["placement"]
        return True

    def step(self) -> dict[str, Any]:
        try:
            if self._worker is None:
                # A step of its own, so that the driver can tell a failure to start from a run that kills its workers.
                self._worker = _hire(self._placement)
                return {"advanced": False}
            ticket, self._ticket = self._ticket, None
            return {"advanced": True, "start": self._worker.advance(ticket)}
        except (WorkersLostError, ray.exceptions.ObjectLostError):
            self.cleanup()
            raise  # Tune then ends this actor too.
        except Exception as error:
            self.cleanup()
            return {"advanced": False, "fault": Fault.of(error)}

    def cleanup(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None


def _hire(placement: Placement) -> Any:
    if placement.workers == 1:
        return Worker(placement.cpus, "cuda" if placement.gpus else "cpu")
    from polsweep.campaign.ddp import WorkerGroup

    return WorkerGroup(placement)
