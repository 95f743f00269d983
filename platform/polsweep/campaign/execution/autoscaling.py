"""Asking a cluster's autoscaler, if it has one, for more nodes."""

from collections.abc import Collection
from typing import Any

from polsweep.campaign.execution.cluster import NODE_ID_LABEL
from polsweep.campaign.execution.ray_session import ray

# A larger wish is granted in several rounds, since it is renewed as nodes join.
_MOST_WORKERS_ASKED = 256


class Demand:
    """Room for workers that is wanted, shown to the autoscaler as one pending placement group for each.

    Ray's `request_resources` would not do. It replaces other jobs' requests, outlives a killed driver, and starts
    no node at all if it exceeds the cluster's maximum.
    """

    def __init__(self) -> None:
        self._groups: list[Any] = []
        self._terms: tuple[dict[str, float], set[str]] | None = None

    def ask(self, workers: int, resources: dict[str, float], avoided: Collection[str] = ()) -> None:
        """Replace the demand by one for so many workers, each with `resources`, on other nodes than `avoided`."""
        if self._terms != (resources, set(avoided)):
            self.withdraw()
            self._terms = resources, set(avoided)
        workers = min(workers, _MOST_WORKERS_ASKED)
        self.withdraw(keep=workers)
        selector = {NODE_ID_LABEL: f"!in({','.join(avoided)})"} if avoided else {}
        while len(self._groups) < workers:
            self._groups.append(ray.util.placement_group([resources], bundle_label_selector=[selector]))

    def withdraw(self, keep: int = 0) -> None:
        while len(self._groups) > keep:
            ray.util.remove_placement_group(self._groups.pop())
