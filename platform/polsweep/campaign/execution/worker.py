"""What runs in a worker process, alone or as one rank of a DDP group. It knows nothing of Ray."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from polsweep.campaign.execution.faults import Fault, StorageError, error_text, is_out_of_memory
from polsweep.errors import GpuStateError
from polsweep.training.spec import RunSpec
from polsweep.user_code.loading import adopt_sources

if TYPE_CHECKING:
    from polsweep.training.loop import Run


@dataclass
class Step:
    """What one step of a worker did. The results themselves go to the runs' folders.

    `ended` has the runs that are done or paused, and those that failed with their faults. A step that starts a run also
    gives the node and the GPUs of each of its `workers`.
    """

    advanced: list[str] = field(default_factory=list)
    ended: dict[str, Fault | None] = field(default_factory=dict)
    workers: list[dict[str, Any]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


class Worker:
    """Advances a group of runs an epoch at a time, and stays warm between groups.

    The runs take turns batch by batch, so that a GPU works on all of them at once. Each has the result that it would
    have alone. A run does its first epoch by itself, which shows how much memory it takes, and those for which there is
    no room wait. One that runs out of memory beside others resumes once it can have the worker to itself.

    It computes on `device`, and says that it sits on `node` with the GPUs `gpu_ids`. `notices` reach the user with its
    first step.
    """

    def __init__(
        self, device: Any = "cpu", node: str = "here", gpu_ids: tuple[str, ...] = (), notices: tuple[str, ...] = ()
    ) -> None:
        import torch

        from polsweep.training.card_memory import CardMemory

        self._device, self._node, self._gpu_ids, self._notices = torch.device(device), node, gpu_ids, list(notices)
        self._memory = CardMemory(self._device)
        self._runs: dict[str, Run] = {}
        self._waiting: list[RunSpec] = []
        self._group_size = 0
        self._lone: set[str] = set()

    def advance(self, group: list[RunSpec]) -> Step:
        """Do the next step of each current run. A `group` replaces those, though any that it names again go on.

        Raises:
            GpuStateError: If this process can no longer use its GPU.
        """
        from polsweep.nn.backends import failure_notice

        step, self._notices = Step(notices=self._notices), []
        if group:
            self._take(group)
        self._advance_runs(step)
        if group or step.ended or not self._runs:
            while self._waiting and self._has_room_for(self._waiting[0]):
                self._start(self._waiting.pop(0), step)
        if notice := failure_notice():
            step.notices.append(notice)
        return step

    def close(self) -> None:
        """Free the memory of the last runs, also for others on this GPU."""
        self._take([])
        self._memory.release()

    def _take(self, group: list[RunSpec]) -> None:
        specs = {spec.run_id: spec for spec in group}
        for run_id in list(self._runs):
            if run_id not in specs or not _can_go_on(self._runs[run_id], specs[run_id]):
                self._runs.pop(run_id).close()
        self._waiting = [spec for spec in group if spec.run_id not in self._runs]
        self._group_size, self._lone = len(group), self._lone & specs.keys()

    def _has_room_for(self, spec: RunSpec) -> bool:
        if not self._runs:
            return True
        return self._lone.isdisjoint([spec.run_id, *self._runs]) and self._memory.has_room()

    def _start(self, spec: RunSpec, step: Step) -> None:
        from polsweep.training.controls import ControlRun
        from polsweep.training.loop import Run

        step.workers = [{"node": self._node, "gpus": list(self._gpu_ids)}]
        with self._working_on(spec, step), self._memory.measuring():
            if "config.json" not in spec.folder.file_names():
                raise StorageError(
                    f"The node {self._node} cannot see {spec.folder.path}. Give --out a shared folder or an S3 URL."
                )
            adopt_sources(spec.sources)
            if spec.settings.control:
                ControlRun(spec).advance()
                step.advanced.append(spec.run_id)
                step.ended[spec.run_id] = None
                return
            run = self._runs[spec.run_id] = Run(spec, self._device)
            if not run.is_paused:
                run.advance()
            self._note_advance(spec.run_id, step)

    def _advance_runs(self, step: Step) -> None:
        # A test times the model, so it goes first, while no other run has work on the card.
        for run_id in [run_id for run_id, run in self._runs.items() if run.result or len(self._runs) == 1]:
            with self._working_on(self._runs[run_id].spec, step):
                self._runs[run_id].advance()
                self._note_advance(run_id, step)
        turns = {run_id: run.advance_in_turns() for run_id, run in self._runs.items() if run_id not in step.advanced}
        while turns:
            for run_id in list(turns):
                with self._working_on(self._runs[run_id].spec, step):
                    remaining = turns.pop(run_id)
                    try:
                        next(remaining)
                        turns[run_id] = remaining
                    except StopIteration:
                        self._note_advance(run_id, step)

    def _note_advance(self, run_id: str, step: Step) -> None:
        run = self._runs[run_id]
        step.advanced.append(run_id)
        step.notices += run.notices
        run.notices.clear()
        if run.done or run.is_paused:
            step.ended[run_id] = None
            self._runs.pop(run_id).close()

    @contextmanager
    def _working_on(self, spec: RunSpec, step: Step) -> Iterator[None]:
        """Compute as the run's spec allows, and keep an error of the run from the others."""
        from polsweep.nn.backends import formulas_only
        from polsweep.training import workers

        try:
            with nullcontext() if spec.allows_kernels else formulas_only():
                yield
        except Exception as error:
            # The other ranks would wait for this one, so a DDP group ends with its first error.
            if workers.count() > 1 or isinstance(error, GpuStateError):
                raise
            self._drop(spec, error, step)

    def _drop(self, spec: RunSpec, error: Exception, step: Step) -> None:
        from polsweep.training import devices, streams

        # After some errors of a kernel, such as a bad address, CUDA refuses all further work of the process.
        if streams.is_card(self._device) and not is_out_of_memory(error) and devices.gpu_problem(self._device):
            raise GpuStateError(error_text(error)) from error
        if is_out_of_memory(error) and self._group_size > 1 and spec.run_id not in self._lone:
            self._lone.add(spec.run_id)
            self._waiting.append(spec)
        else:
            step.ended[spec.run_id] = Fault.of(error)
        if spec.run_id in self._runs:
            step.notices += self._runs[spec.run_id].notices
            self._runs.pop(spec.run_id).close()
        traceback.clear_frames(error.__traceback__)  # They hold the run's tensors.
        gc.collect()


def _can_go_on(run: "Run", spec: RunSpec) -> bool:
    """Return whether the run is what building `spec` would give. Another worker may have advanced it meanwhile."""
    asked = ("test", "until_epoch", "allows_graphs", "allows_kernels")
    if any(getattr(run.spec, name) != getattr(spec, name) for name in asked):
        return False
    return len(spec.folder.training()[0]) == len(run.history) and (spec.folder.result() is None) == (run.result is None)
