"""Tune's actor. A trial of Tune's is a group of runs, and a step is an epoch or the test of each."""

import os
from typing import Any

from polsweep.campaign.execution.ray_session import ray

# isort: split
from ray import tune

from polsweep.campaign.execution.cluster import NODE_ID_LABEL
from polsweep.campaign.execution.faults import Fault, WorkersLostError
from polsweep.campaign.execution.placement import Placement
from polsweep.campaign.execution.remote import RemoteWorker, check_gpu, own_gpu_ids
from polsweep.campaign.execution.shared_gpus import Slot
from polsweep.errors import GpuStateError


class RunGroup(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        placement, slot = config["placement"], config["slot"]
        if placement.workers > 1:
            # A DDP run's trial only relays steps, from this node. Were it to hold a CPU, its workers might never fit.
            return tune.PlacementGroupFactory([{"memory": 1e6, f"node:{ray.util.get_node_ip_address()}": 1e-3}])
        if slot is None:
            return tune.PlacementGroupFactory([placement.resources])
        # The card is reserved already. Tune reuses an actor only for an equal request, so this keeps it in its slot.
        needs = {"CPU": placement.cpus, "memory": 1e6 + slot.number}
        return tune.PlacementGroupFactory([needs], bundle_label_selector=[{NODE_ID_LABEL: slot.card.node_id}])

    def setup(self, config: dict[str, Any]) -> None:
        self._worker: Any = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._group, self._placement, self._slot = new_config["group"], new_config["placement"], new_config["slot"]
        return True

    def step(self) -> dict[str, Any]:
        try:
            if self._worker is None:
                # A step of its own, so that the driver can tell a failure to start from a run that kills its workers.
                self._worker = _start_worker(self._placement, self._slot)
                return {"advanced": False}
            group, self._group = self._group, []
            return {"advanced": True, "step": self._worker.advance(group)}
        except GpuStateError:
            # Even freeing its runs would call CUDA, and could end the process before the driver has heard why.
            self._broken_worker, self._worker = self._worker, None
            raise  # Tune then ends this actor, and starts a new one.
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


def _start_worker(placement: Placement, slot: Slot | None) -> Any:
    if placement.workers > 1:
        from polsweep.campaign.execution.ddp import WorkerGroup

        return WorkerGroup(placement)
    if not placement.gpus:
        return RemoteWorker(placement.cpus, "cpu", [], [])
    if slot:
        os.environ.update(slot.card.variables)  # CUDA reads them at its first use, which is below.
    notices = check_gpu("cuda")
    return RemoteWorker(
        placement.cpus, "cpu" if notices else "cuda", [slot.card.gpu_id] if slot else own_gpu_ids(), notices
    )
