"""The nodes of the running Ray, as far as polsweep can use them."""

from importlib.metadata import version
from typing import Any

from polsweep.campaign.ray_session import ray

# isort: split
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from polsweep.campaign.placement import Node
from polsweep.errors import InputError


def on_node(node_id: str | None = None) -> NodeAffinitySchedulingStrategy:
    """That node, or this process's."""
    return NodeAffinitySchedulingStrategy(node_id or ray.get_runtime_context().get_node_id(), soft=False)


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def live_nodes(with_gpus: bool = True) -> list[Node]:
    return [
        Node(int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)) * with_gpus)
        for node in _alive()
    ]


def _ask(function: Any, nodes: list[dict[str, Any]]) -> list[Any]:
    task = ray.remote(num_cpus=0, max_calls=1)(function)
    return ray.get([task.options(scheduling_strategy=on_node(node["NodeID"])).remote() for node in nodes])


def check_installations() -> None:
    """A node with another polsweep would write other results under the same names."""

    def installed() -> str:  # Nested, so that it travels whole to a node that lacks this module.
        from importlib.metadata import distributions

        return next((each.version for each in distributions(name="polsweep")), "none")

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in _alive() if node["NodeID"] != here and node["Resources"].get("CPU")]
    for node, found in zip(others, _ask(installed, others), strict=True):
        if found != version("polsweep"):
            address = node["NodeManagerAddress"]
            raise InputError(f"The node {address} has polsweep {found}. Install {version('polsweep')} on every node.")


def usable_gpus() -> list[str]:
    """The names of the kinds of GPU. Ray also counts those that the installed torch cannot use."""

    def names() -> list[str]:
        import torch

        return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]

    found = _ask(names, [node for node in _alive() if node["Resources"].get("GPU")])
    return sorted({name for on_one in found for name in on_one}) if all(found) else []
