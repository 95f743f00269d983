"""The nodes of the running Ray, as far as polsweep can use them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from polsweep.campaign.execution.ray_session import ray

# isort: split
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from polsweep.campaign.execution.placement import Node
from polsweep.errors import InputError
from polsweep.installation import source_digest

# Ray gives each node this label, by which a placement group can choose or avoid it.
NODE_ID_LABEL = "ray.io/node-id"
_NODE_LOSSES = ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError, ray.exceptions.WorkerCrashedError


def on_node(node_id: str | None = None) -> NodeAffinitySchedulingStrategy:
    """That node, or this process's."""
    return NodeAffinitySchedulingStrategy(node_id or ray.get_runtime_context().get_node_id(), soft=False)


def live_nodes() -> dict[str, Node]:
    """Return the live nodes by their ids. Ray counts their GPUs whether or not torch can use them."""
    return {
        node["NodeID"]: Node(int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)))
        for node in ray.nodes()
        if node["Alive"]
    }


def ask_nodes[Answer](function: Callable[[], Answer], node_ids: Iterable[str]) -> dict[str, Answer]:
    """Return what `function` gives in a fresh process on each node. A node that dies meanwhile is left out."""
    task: Any = ray.remote(num_cpus=0, max_calls=1)(function)
    asked = {node_id: task.options(scheduling_strategy=on_node(node_id)).remote() for node_id in node_ids}
    answers = {}
    for node_id, answer in asked.items():
        with suppress(*_NODE_LOSSES):
            answers[node_id] = ray.get(answer)
    return answers


def check_installations(node_ids: Iterable[str]) -> set[str]:
    """Return those of the nodes that answered. One with other source would write other results under the same names."""

    def installed() -> str | None:  # Nested, so that it travels whole to a node that lacks this module.
        try:
            from polsweep.installation import source_digest
        except ImportError:
            return None
        return source_digest()

    answers = ask_nodes(installed, node_ids)
    for node_id, digest in answers.items():
        if digest != source_digest():
            found = f"another polsweep (source {digest[:12]})" if digest else "an older polsweep, or none"
            raise InputError(
                f"The node {_address(node_id)} has {found}, and this command runs source {source_digest()[:12]}. "
                "Install the same commit on every node."
            )
    return set(answers)


def usable_gpus() -> list[str]:
    """Return the names of the kinds of GPU, or none if torch cannot use those of some node."""
    surveys = _survey_gpus().values()
    if any(problem for _, problem in surveys):
        return []
    return sorted({name for names, _ in surveys for name in names})


def gpu_problems() -> str:
    """Return a line for each node whose GPUs torch cannot use, with torch's reason."""
    problems = {node_id: problem for node_id, (_, problem) in _survey_gpus().items() if problem}
    return "\n".join(f"Torch cannot use the GPUs of {_address(node_id)}: {text}" for node_id, text in problems.items())


def _survey_gpus() -> dict[str, tuple[list[str], str | None]]:
    def survey() -> tuple[list[str], str | None]:
        import torch

        # This runs no kernel, because other jobs may be filling the cards. Each worker tries its own.
        try:
            torch.cuda.init()
            return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())], None
        except Exception as error:
            return [], str(error).strip().partition("\n")[0] or type(error).__name__

    return ask_nodes(survey, [node_id for node_id, node in live_nodes().items() if node.gpus])


def _address(node_id: str) -> str:
    return next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == node_id)
