"""Spreading runs that share GPUs over all of the cards.

Ray fills one card with fractions before it touches the next, and cannot be asked for a certain card. So the campaign
reserves whole cards, and tells each worker which of them to use.
"""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from polsweep.campaign.execution.ray_session import ray

# isort: split
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from polsweep.campaign.execution.cluster import NODE_ID_LABEL
from polsweep.campaign.execution.placement import Node, Placement

# Ray grants a free card within a second. One that takes longer is another job's, and is taken up once it is free.
_GRANT_SECONDS = 3


@dataclass(frozen=True)
class Card:
    """A reserved GPU. `variables` are those by which Ray shows a process this card alone."""

    node_id: str
    gpu_id: str
    variables: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Slot:
    """Room for one worker on a card. `number` tells the slots of a node apart."""

    card: Card
    number: int


class SharedGpus:
    """The cards that a campaign holds, and the slots on them."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.slots: list[Slot] = []
        # Both map a node's id and a count within that node to a placement group.
        self._held: dict[tuple[str, int], Any] = {}
        self._asked: dict[tuple[str, int], Any] = {}

    def reserve(self, runs: int, nodes: Mapping[str, Node]) -> None:
        """Hold a card for each of so many runs, as far as the nodes have free ones, and forget those of lost nodes."""
        runs = min(max(runs, 1), self._placement.most_runs)
        for groups in (self._held, self._asked):
            _release(groups, [key for key in groups if key[0] not in nodes])
        self.slots = [slot for slot in self.slots if slot.card.node_id in nodes]
        if len(self._held) < runs:
            self._take_up(self._granted(nodes)[: runs - len(self._held)], nodes)
        if len(self._held) >= runs:
            _release(self._asked, list(self._asked))

    def free_slot(self, busy: Collection[Slot]) -> Slot | None:
        """Return a slot on the card with the fewest runs. The first such is the likeliest to have a warm worker."""
        runs_on = Counter(slot.card for slot in busy)
        taken = set(busy)
        return min(
            (slot for slot in self.slots if slot not in taken), key=lambda slot: runs_on[slot.card], default=None
        )

    def close(self) -> None:
        self.reserve(0, {})

    def _usable_cards(self, node: Node) -> int:
        return min(node.gpus, self._placement.workers_on(node))

    def _granted(self, nodes: Mapping[str, Node]) -> list[tuple[str, int]]:
        """Ask for every card that is not held yet, and return those that are free, from each node in turn."""
        by_node = ([(node_id, index) for index in range(self._usable_cards(node))] for node_id, node in nodes.items())
        wanted = [key for keys in zip_longest(*by_node) for key in keys if key and key not in self._held]
        fresh = [key for key in wanted if key not in self._asked]
        for key in fresh:
            self._asked[key] = ray.util.placement_group([{"GPU": 1}], bundle_label_selector=[{NODE_ID_LABEL: key[0]}])
        if fresh:
            ray.wait([self._asked[key].ready() for key in fresh], num_returns=len(fresh), timeout=_GRANT_SECONDS)
        return [key for key in wanted if ray.util.placement_group_table(self._asked[key])["state"] == "CREATED"]

    def _take_up(self, keys: list[tuple[str, int]], nodes: Mapping[str, Node]) -> None:
        def identify() -> tuple[str, tuple[tuple[str, str], ...]]:  # Nested, so that its process imports nothing.
            import ray

            variables = tuple(pair for pair in os.environ.items() if pair[0].endswith("_VISIBLE_DEVICES"))
            return str(ray.get_gpu_ids()[0]), variables

        task: Any = ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(identify)
        answers = [
            task.options(scheduling_strategy=PlacementGroupSchedulingStrategy(self._asked[key])).remote()
            for key in keys
        ]
        for (node_id, index), answer in zip(keys, answers, strict=True):
            # A node that dies now leaves the task failed or waiting, and its card is dropped at the next call.
            with suppress(ray.exceptions.RayError):
                card, node = Card(node_id, *ray.get(answer, timeout=60)), nodes[node_id]
                numbers = range(index, self._placement.workers_on(node), self._usable_cards(node))
                self.slots += [Slot(card, number) for number in numbers]
                self._held[node_id, index] = self._asked.pop((node_id, index))


def _release(groups: dict[tuple[str, int], Any], keys: list[tuple[str, int]]) -> None:
    for key in keys:
        ray.util.remove_placement_group(groups.pop(key))
