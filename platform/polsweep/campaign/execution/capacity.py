"""The room that the nodes have for a campaign's runs, while nodes come and go."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from polsweep.campaign.execution import cluster
from polsweep.campaign.execution.autoscaling import Demand
from polsweep.campaign.execution.placement import Node, Placement, least_placement, place
from polsweep.campaign.execution.ray_session import ray
from polsweep.campaign.execution.shared_gpus import SharedGpus
from polsweep.errors import InputError
from polsweep.job.plan import Plan

CENSUS_SECONDS = 2.0


class Capacity:
    """Entering it divides the nodes, and on a cluster first waits until one run fits.

    `placement` then says what each run gets, `gpu_names` names the GPUs in use, and `nodes` holds the live nodes by
    their ids. `shared_gpus` is set if the campaign itself assigns cards to its runs.
    """

    placement: Placement

    def __init__(self, plan: Plan, is_cluster: bool, say: Callable[[str], None]) -> None:
        self._plan, self._is_cluster, self._say = plan, is_cluster, say
        self.nodes: dict[str, Node] = {}
        self.gpu_names: list[str] = []
        self.shared_gpus: SharedGpus | None = None
        self._checked: set[str] = set()
        self._demand = Demand()
        self._short_since: float | None = None

    def __enter__(self) -> Self:
        try:
            self.placement = self._divide()
        finally:
            self._demand.withdraw()
        self._short_since = None
        # A fraction that the job sets is all that it may take from a cluster's other users.
        may_hold_cards = self._plan.job.resources.gpus is None or not self._is_cluster
        if 0 < self.placement.gpus < 1 and may_hold_cards:
            self.shared_gpus = SharedGpus(self.placement)
        return self

    def __exit__(self, *_: object) -> None:
        self._demand.withdraw()
        if self.shared_gpus:
            self.shared_gpus.close()

    def check_new_nodes(self) -> dict[str, Node]:
        """Return the live nodes, having made sure that each one that may get a worker has this polsweep."""
        nodes = cluster.live_nodes()
        if not self._is_cluster:
            return nodes
        # The node of the driver relays the steps of DDP runs, even if it has no CPUs.
        here = ray.get_runtime_context().get_node_id()
        unchecked = {node_id for node_id, node in nodes.items() if node.cpus or node_id == here} - self._checked
        self._checked |= cluster.check_installations(unchecked)
        return {node_id: node for node_id, node in nodes.items() if node_id in self._checked or not node.cpus}

    def take_census(self, runs: int) -> int:
        """Return how many groups fit at once, and ask for nodes if they cannot hold the `runs` that could go now."""
        nodes, placement = self.check_new_nodes(), self.placement
        if nodes != self.nodes:
            self._demand.withdraw()  # It has taken the room on the new nodes.
        self.nodes, runs = nodes, min(runs, placement.most_runs)
        room = placement.parallel_runs(list(nodes.values()))
        if self.shared_gpus:
            self.shared_gpus.reserve(runs, nodes)
        if not room:
            self._wait_for_room(placement, list(nodes.values()), "The same command resumes once there are more.")
            return 0
        self._short_since = None
        if self._is_cluster:
            fitting = len(self.shared_gpus.slots) if self.shared_gpus else room
            groups = math.ceil(runs / placement.group_size)
            self._demand.ask(max(groups - fitting, 0) * placement.workers, placement.resources, avoided=nodes)
        return room

    def _divide(self) -> Placement:
        usable: list[Node] = []
        problems = ""
        while True:
            if (nodes := self.check_new_nodes()) != self.nodes:
                self.nodes, problems = nodes, ""
                if self._plan.job.resources.gpus != 0 and any(node.gpus for node in nodes.values()):
                    self.gpu_names = cluster.usable_gpus()
                    problems = "" if self.gpu_names else cluster.gpu_problems()
                usable = [node if self.gpu_names else replace(node, gpus=0) for node in nodes.values()]
            least = least_placement(self._plan, usable)
            if least.parallel_runs(usable):
                if problems:
                    self._say(f"{problems}\nThe runs train on CPUs.")
                return place(self._plan, usable)
            # More nodes of the same kind would bring no usable GPU either.
            if not self._is_cluster or (problems and least.gpus):
                raise InputError(f"{least.shortage(usable)} {least.advice}\n{problems}".strip())
            self._wait_for_room(least, usable, least.advice)
            time.sleep(CENSUS_SECONDS)

    def _wait_for_room(self, placement: Placement, nodes: list[Node], advice: str) -> None:
        """Ask for the nodes of one run, or give up if the job's time for that is over."""
        minutes, now = self._plan.job.resources.wait_minutes, time.monotonic()
        if self._short_since is None:
            self._short_since = now
            if minutes:
                self._say(f"{placement.shortage(nodes)} Waiting up to {minutes:g} minutes for more.")
        if now - self._short_since >= 60 * minutes:
            raise InputError(f"{placement.shortage(nodes)} {advice}")
        # It also takes the room that there is, so that an autoscaler does not remove those nodes as idle.
        self._demand.ask(placement.workers, placement.resources)
