"""What runs in a worker process, alone or as one rank of a DDP group. It knows nothing of Ray."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from polsweep.campaign.execution.faults import Fault, StorageError
from polsweep.training.spec import RunSpec
from polsweep.user_code.loading import adopt_sources

if TYPE_CHECKING:
    from polsweep.training.controls import ControlRun
    from polsweep.training.loop import Run


@dataclass
class Step:
    """What one step of a worker did. The results themselves go to the runs' folders.

    `ended` has the runs that are done or paused, and those that failed with their faults. A group's first step also
    gives the node and the GPUs of each of its `workers`.
    """

    advanced: list[str] = field(default_factory=list)
    ended: dict[str, Fault | None] = field(default_factory=dict)
    workers: list[dict[str, Any]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


class Worker:
    """Advances a group of runs an epoch at a time, and stays warm between groups.

    It computes on `device`, and says that it sits on `node` with the GPUs `gpu_ids`. `notices` reach the user with its
    first step.
    """

    def __init__(
        self, device: Any = "cpu", node: str = "here", gpu_ids: tuple[str, ...] = (), notices: tuple[str, ...] = ()
    ) -> None:
        self._device, self._node, self._gpu_ids, self._notices = device, node, gpu_ids, list(notices)
        self._runs: dict[str, Run | ControlRun] = {}

    def advance(self, group: list[RunSpec]) -> Step:
        """Do the first step of each run of a new `group` or, with an empty one, the next step of the current runs."""
        from polsweep.training import workers

        step, starting = Step(notices=self._notices), {spec.run_id: spec for spec in group}
        self._notices = []
        if group:
            self.close()
            step.workers.append({"node": self._node, "gpus": list(self._gpu_ids)})
        for run_id in list(starting or self._runs):
            try:
                if run_id in starting:
                    self._runs[run_id] = self._start(starting[run_id])
                    step.notices += self._runs[run_id].notices
                self._advance_run(run_id, step)
            except Exception as error:
                # The other ranks would wait for this one, so a DDP group ends with its first error.
                if workers.count() > 1:
                    raise
                step.ended[run_id] = Fault.of(error)
            if run_id in step.ended:
                self._runs.pop(run_id, None)
        return step

    def close(self) -> None:
        """Free the memory of the last runs, also for others on this GPU."""
        import torch

        self._runs = {}
        torch.cuda.empty_cache()

    def _advance_run(self, run_id: str, step: Step) -> None:
        run = self._runs[run_id]
        if not run.is_paused:
            run.advance()
        step.advanced.append(run_id)
        if run.done or run.is_paused:
            step.ended[run_id] = None

    def _start(self, spec: RunSpec) -> "Run | ControlRun":
        from polsweep.training.controls import ControlRun
        from polsweep.training.loop import Run

        if "config.json" not in spec.folder.file_names():
            raise StorageError(
                f"The node {self._node} cannot see {spec.folder.path}. Give --out a shared folder or an S3 URL."
            )
        adopt_sources(spec.sources)
        return ControlRun(spec) if spec.settings.control else Run(spec, self._device)
