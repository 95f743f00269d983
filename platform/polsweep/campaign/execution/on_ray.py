"""The executor that trains on Ray: on one that lasts as long as the command, or on a cluster."""

from polsweep.campaign.execution.executor import Listener
from polsweep.campaign.execution.placement import Node, available_cpus, place
from polsweep.campaign.execution.provenance import describe_machine
from polsweep.campaign.scheduler import Scheduler
from polsweep.job.plan import Plan
from polsweep.records.manifest import TO_REPEAT


class RayExecutor:
    """Without an `address` it starts a Ray of its own, and making it checks that one run fits this machine."""

    def __init__(self, plan: Plan, address: str | None = None) -> None:
        self._plan, self._address, self._cpus = plan, address, available_cpus()
        if address is None:
            # Only Ray knows the GPUs, so here there are as many as are asked for.
            place(plan, [Node(self._cpus, plan.job.resources.workers)])

    def __str__(self) -> str:
        return f"the cluster at {self._address}" if self._address else f"{self._cpus} CPUs"

    def execute(self, scheduler: Scheduler, listener: Listener) -> None:
        from polsweep.campaign.execution import ray_session

        with ray_session.joined_ray(self._address) if self._address else ray_session.local_ray(self._cpus):
            from polsweep.campaign.execution.capacity import Capacity
            from polsweep.campaign.execution.dispatch import run_experiment

            with Capacity(self._plan, self._address is not None, listener.say) as capacity:
                manifest = scheduler.manifest
                machine = describe_machine(capacity.placement, list(capacity.nodes.values()), capacity.gpu_names)
                manifest.provenance = machine | {key: manifest.provenance[key] for key in ("Command", TO_REPEAT)}
                run_experiment(scheduler, capacity, listener)
