"""A worker in a process of Ray's, and how a run's data reaches it: through the object store, one copy on each node."""

from dataclasses import replace
from typing import Any

from polsweep.campaign.execution.ray_session import is_on_this_machine, ray
from polsweep.campaign.execution.worker import Step, Worker
from polsweep.support.mapped_arrays import by_reference
from polsweep.training.spec import RunSpec

_LARGE_FIELDS = ("data", "split", "geography", "grounds", "start")


class ObjectStore:
    """The driver's side. It puts each scene and each split into the store once.

    Workers that can only be on this machine map the driver's own copy of a large scene instead.
    """

    def __init__(self) -> None:
        self._references: dict[int, Any] = {}

    def with_references(self, spec: RunSpec) -> RunSpec:
        """Return the spec as it travels, with references in place of its large fields."""
        fields = {name: getattr(spec, name) for name in _LARGE_FIELDS}
        for value in fields.values():
            # The spec factory keeps these objects alive, so their ids are stable.
            if id(value) not in self._references:
                self._references[id(value)] = ray.put(by_reference(value) if is_on_this_machine() else value)
        return replace(spec, **{name: self._references[id(value)] for name, value in fields.items()})


class RemoteWorker(Worker):
    """A worker that has a process to itself, and gets its specs from `ObjectStore.with_references`."""

    def __init__(self, threads: int, device: Any, gpu_ids: list[str], notices: list[str]) -> None:
        from polsweep.training import workers

        workers.prepare_process(threads)
        super().__init__(device, ray.util.get_node_ip_address(), tuple(gpu_ids), tuple(notices))
        self._fetched: dict[Any, Any] = {}

    def advance(self, group: list[RunSpec]) -> Step:
        if group:
            # Runs that get the same object share its copy on the GPU, and the next group finds it still there.
            references = {getattr(spec, name) for spec in group for name in _LARGE_FIELDS}
            self._fetched = {each: self._fetched[each] for each in references & self._fetched.keys()}
            self._fetched |= {each: ray.get(each) for each in references - self._fetched.keys()}
        return super().advance([self._with_values(spec) for spec in group])

    def _with_values(self, spec: RunSpec) -> RunSpec:
        return replace(spec, **{name: self._fetched[getattr(spec, name)] for name in _LARGE_FIELDS})


def own_gpu_ids() -> list[str]:
    return [str(gpu_id) for gpu_id in ray.get_gpu_ids()]


def check_gpu(device: Any) -> list[str]:
    """Try this process's GPU. Return a notice for the user if torch cannot compute on it, and else none."""
    from polsweep.training.devices import gpu_problem

    if not (problem := gpu_problem(device)):
        return []
    return [f"Torch cannot use a GPU of {ray.util.get_node_ip_address()}, so its runs train on CPUs: {problem}"]
