"""The one training loop, for one worker or many. It advances an epoch at a time, so a search can stop it."""

import math
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from polsweep.inference.checkpoint import DamagedCheckpointError, load_tensors, save_tensors
from polsweep.models import protocol
from polsweep.models.counting import paper_parameters, real_parameters
from polsweep.nn.backends import describe_kernels
from polsweep.records.run_folder import Epoch, Result, training_totals
from polsweep.training import probes, self_training, workers
from polsweep.training.costs import flops, inference_milliseconds
from polsweep.training.experience import add_experience
from polsweep.training.graphs import Graphs, places_of
from polsweep.training.norms import remeasure_norms
from polsweep.training.optimizer import load_state, stored_state
from polsweep.training.schedules import epoch_settings
from polsweep.training.spec import RunSpec
from polsweep.training.step import TrainingStep
from polsweep.training.streams import CudaStream, open_stream
from polsweep.training.tasks import TASK_TYPES

_STEP = "training step"


class Run:
    """A run trains from wherever its folder stands, and then scores the kept weights if it is to be tested.

    Every worker builds one and calls it in step. Batches depend on the seed and the epoch alone, so neither the
    number of workers nor an interruption changes them. `notices` says what was found damaged or had to be given up.

    A run has its own stream and random numbers, so other runs can take turns with it and not change its result.
    """

    def __init__(self, spec: RunSpec, device: torch.device | str = "cpu") -> None:
        settings, folder = spec.settings, spec.folder
        self.spec, self.settings, self.folder = spec, settings, folder
        self.is_first_worker = workers.rank() == 0  # Only the first worker writes files.
        self.has_users_model = "model" in settings.references
        self.history: list[Epoch] = []
        self.kept: dict[str, Any] = {}
        self.guesses: self_training.Guesses | None = None
        self.notices: list[str] = []
        self.result = folder.result()
        self.stream = open_stream(torch.device(device), settings.train.precision)
        self.stream.follow_caller()
        with self.stream.current():
            self._build(torch.device(device))
        self.stream.synchronize()

    def _build(self, device: torch.device) -> None:
        spec, settings = self.spec, self.settings
        torch.manual_seed(settings.training_seed)
        self.task = TASK_TYPES[settings.task](spec, device)
        if spec.start is not None:
            spec.start.apply(self.task.predictor)
        self.model, self.step = self.task.model, TrainingStep(self.task)
        is_replayable = spec.allows_graphs and settings.is_graph_safe and not self.task.waits_for_host
        if is_replayable and isinstance(self.stream, CudaStream):
            self.task.graphs = Graphs(self.stream, self.notices.append)
        if not self.done:
            self._resume()
        if workers.count() > 1 and not settings.model_entry.is_fitted:
            self.step.replicated = DistributedDataParallel(self.model, find_unused_parameters=self.has_users_model)
            # Buffers are shared once, above, and not at each step. The argument for that is new in torch 2.13.
            self.step.replicated.broadcast_buffers = False

    @property
    def done(self) -> bool:
        return self.result is not None and self.result.settles(self.spec.test)

    @property
    def is_paused(self) -> bool:
        """Whether the run has reached the epoch at which a search decides on it."""
        return self.spec.until_epoch is not None and len(self.history) >= self.spec.until_epoch

    def advance(self) -> None:
        """Do one epoch or, after the last, the test."""
        self.stream.follow_caller()
        with self.stream.current():
            for _ in self._advance():
                pass

    def advance_in_turns(self) -> Iterator[None]:
        """Do what `advance` does, but yield after each batch, which a GPU may then still be working on."""
        self.stream.follow_caller()
        turns = self._advance()
        while True:
            with self.stream.current():
                try:
                    next(turns)
                except StopIteration:
                    return
            yield

    def close(self) -> None:
        """Free the run's graphs and stream at once. It cannot advance afterwards."""
        self.stream.close()

    def finish(self) -> Result:
        """Advance until the run is done, and return its result."""
        while not self.done:
            self.advance()
        assert self.result is not None
        return self.result

    def _advance(self) -> Iterator[None]:
        if self.result is None:
            yield from self._run_epoch()
        elif not self.done:
            self._test(self.result)
        if self.done and self.is_first_worker:
            self.folder.prune_checkpoints()
        self.stream.synchronize()

    def _resume(self) -> None:
        present = self.folder.file_names()

        def read(file: Any) -> dict[str, Any] | None:
            try:
                return load_tensors(file) if file.name in present else None
            except DamagedCheckpointError:
                self.notices.append(f"{file} is damaged, so training goes on from the checkpoint before it.")
                return None

        if self.result is not None and (trained := read(self.folder.model_file)):
            self.model.load_state_dict(trained["weights"])
            # Weights that were copied from a twin run (see `campaign.rescoring`) still carry its settings.
            if self.is_first_worker and trained["config"] != self.task.predictor.config:
                self.task.save(self.folder.model_file)
            return
        self.result = None
        states = filter(None, map(read, self.folder.resume_files))
        if state := max(states, key=lambda state: len(state["history"]), default=None):
            self.model.load_state_dict(state["weights"])
            load_state(self.step.optimizer, state["optimizer"])
            self.history, self.kept = state["history"], state["kept"]
            if state.get("guesses"):
                self._train_on(self_training.Guesses(*state["guesses"]))

    def _train_on(self, guesses: self_training.Guesses) -> None:
        self.guesses = guesses
        self_training.train_on(self.task, guesses)

    def _run_epoch(self) -> Iterator[None]:
        started, number, train = time.perf_counter(), len(self.history) + 1, self.settings.schedule
        deadline = started + 60 * (train.max_minutes or math.inf) - sum(past["seconds"] for past in self.history)
        stage = train.stage(number)
        if stage.round and stage.epoch == 1:
            self._train_on(self_training.guess(self.spec, self.task, stage.round))
        if self.settings.model_entry.is_fitted:
            trained, is_complete = self._fit(), True
        else:
            trained, is_complete = yield from self._train(number, deadline)
        epoch = {"epoch": number, **trained, "train_seconds": time.perf_counter() - started}
        if self.guesses is not None:
            epoch |= {"round": stage.round, "guesses": int((self.guesses.labels >= 0).sum())}
        if self.has_users_model:
            workers.adopt_first_buffers(self.model)
        if len(val := self.spec.split.val):
            epoch |= {f"val_{name}": value for name, value in self.task.evaluate(val, thorough=False).metrics.items()}
        # A buffer of the user's, such as an attention mask, may hold infinities by design.
        weights = self.model.parameters() if self.has_users_model else self.model.state_dict().values()
        weights_finite = _are_finite(weights)
        if not (weights_finite and math.isfinite(epoch["train_loss"] + epoch.get("val_loss", 0))):
            self._commit(Result("diverged", f"The loss or weights stopped being finite in epoch {number}."))
            return
        self._keep_if_best(epoch)
        self.history.append(epoch | {"seconds": time.perf_counter() - started})
        # Patience ends only the last stage, so that every round of self-training takes place.
        is_last_stage = stage.round == train.rounds
        epochs_waited = min(number - self.kept["epoch"], stage.epoch)
        is_over = stage.epoch == stage.epochs or epochs_waited >= (train.patience or math.inf)
        if is_complete and is_last_stage and is_over:
            self._finish_training(cut_short=False)
        elif self._is_past(deadline):
            self._finish_training(cut_short=True)
        elif self.is_first_worker:
            state: dict[str, Any] = {"weights": self.model.state_dict(), "optimizer": stored_state(self.step.optimizer)}
            if self.guesses is not None:
                state["guesses"] = list(self.guesses)
            save_tensors(self.folder.resume_files[number % 2], state | {"history": self.history, "kept": self.kept})
            self.folder.write_history(self.history, real_parameters(self.model))

    def _is_past(self, deadline: float) -> bool:
        """Return whether the deadline has passed by the workers' mean clock, so that all of them agree."""
        return deadline < math.inf and workers.mean(time.perf_counter() - deadline, self.task.device) > 0

    def _fit(self) -> Epoch:
        task, trained = self.task, self.task.training_set
        self.model.fit(task.inputs(trained.items), trained.labels.long())  # type: ignore[operator]
        return {"train_loss": task.evaluate(self.spec.split.train, thorough=False).metrics["loss"]}

    def _train(self, number: int, deadline: float) -> Generator[None, None, tuple[Epoch, bool]]:
        """Train for one epoch. Return what was applied and measured, and whether there was time for every batch."""
        task, step = self.task, self.step
        generator = np.random.default_rng([self.settings.training_seed, number])
        task.prepare_epoch()
        order = task.tensor(generator.permutation(len(task.training_set)))
        key = int(generator.integers(2**32))
        torch.manual_seed(key + workers.rank())
        applied = epoch_settings(self.settings, number)
        step.begin_epoch(applied, key)
        if task.graphs.is_enabled:
            task.graphs.follow((task.training_set.version, places_of(task.model_state())))
        logged: Epoch = {name: applied[name] for name in ("lr", "temperature") if name in applied}
        seen = 0
        for batch in order.split(self.settings.train.batch_size):
            task.graphs.call(_STEP, step, batch, step.state)
            seen += len(batch)
            if self._is_past(deadline):
                break
            yield
        logged |= protocol.epoch_statistics(self.model)
        if protocol.needs_fresh_norms(self.model):
            remeasure_norms(task, order)
        logged["train_loss"] = float(workers.total(step.loss_sum) / task.training_set.count(order[:seen]))
        return logged, seen == len(order)

    def _keep_if_best(self, epoch: Epoch) -> None:
        if (score := self.settings.schedule.merit(epoch)) >= self.kept.get("score", ()):
            self.kept = {"score": score, "epoch": epoch["epoch"], "weights": deepcopy(self.model.state_dict())}

    def _finish_training(self, cut_short: bool) -> None:
        started = time.perf_counter()
        self.model.load_state_dict(self.kept["weights"])
        result = Result("finished", kept_epoch=self.kept["epoch"], cut_short=cut_short)
        if cut_short:
            result = replace(result, reason=f"Cut short at the limit of {self.settings.train.max_minutes:g} minutes.")
        if len(val := self.spec.split.val):
            result = result.scored("val", self.task.evaluate(val, thorough=True), self.spec.geography)
        if self.is_first_worker:
            self.task.save(self.folder.model_file)
        self._commit(
            result.with_costs(
                evaluation_seconds=time.perf_counter() - started,
                paper_parameters=paper_parameters(self.model),
                memory_mib=self.step.memory_bytes / 2**20,
            )
        )

    def _test(self, trained: Result) -> None:
        started, test = time.perf_counter(), self.spec.split.test
        if len(val := self.spec.split.val) and "val" not in trained.confusion:
            trained = trained.scored("val", self.task.evaluate(val, thorough=True), self.spec.geography)
        evaluation = self.task.evaluate(test, thorough=True)
        self.result = trained.scored("test", evaluation, self.spec.geography)
        if not self.is_first_worker:
            return
        costs = {"evaluation_seconds": trained.costs["evaluation_seconds"] + time.perf_counter() - started}
        example, arrays = self.task.inputs(self.task.train_items[:1]), self.task.pictures(test)
        costs["inference_ms"] = inference_milliseconds(self.model, example)
        with self._optional_measurement():
            costs["flops"] = flops(self.model, example)
        with self._optional_measurement():
            probed_metrics, probed_arrays = probes.run_probes(self.task, test)
            arrays = probed_arrays | arrays
            for name, value in probed_metrics.items():
                self.result.metrics.setdefault(f"test_{name}", value)
        if evaluation.predicted is not None:
            arrays |= {"units": evaluation.units, "predicted": evaluation.predicted}
        self.result = self.result.with_costs(**costs)
        add_experience(self.spec, self.task)
        self.folder.write_arrays(arrays)
        self.folder.commit(self.result)

    def _optional_measurement(self) -> AbstractContextManager[None]:
        """Ignore a failure to measure a user's model, which may be of any kind and must not lose its result by that."""
        return suppress(Exception) if self.has_users_model else nullcontext()

    def _commit(self, result: Result) -> None:
        parameters = real_parameters(self.model)
        result = replace(result, trained_with=workers.describe_process(self.task.device) | self._path())
        self.result = result.with_costs(**training_totals(self.history, parameters))
        if self.is_first_worker:
            self.folder.write_history(self.history, parameters)
            self.folder.commit(self.result)

    def _path(self) -> dict[str, str]:
        """Return what computed the layers, and whether the steps were replayed."""
        return {"kernels": describe_kernels(self.task.device.type), "steps": self.task.graphs.describe(_STEP)}


def _are_finite(tensors: Iterable[Tensor]) -> bool:
    """Return whether all values are finite, with one wait for the device."""
    each = [tensor.isfinite().all() for tensor in tensors]
    return not each or bool(torch.stack(each).all())
