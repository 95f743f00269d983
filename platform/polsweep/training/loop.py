"""The one training loop, for one worker or many. It advances an epoch at a time, so a search can stop it."""

import math
import time
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from polsweep.inference.checkpoint import DamagedCheckpointError, load_tensors, save_tensors
from polsweep.models.counting import paper_parameters, real_parameters
from polsweep.nn.polyphase import selection_entropies, set_temperature
from polsweep.records.metrics import off_grid_share
from polsweep.records.run_folder import Epoch, Result, training_totals
from polsweep.training import probes, workers
from polsweep.training.costs import inference_milliseconds
from polsweep.training.schedules import lr_factor, temperature_at
from polsweep.training.spec import RunSpec
from polsweep.training.tasks import TASK_TYPES


def adamw(model: nn.Module, weight_decay: float) -> torch.optim.AdamW:
    """Fused, but for complex parameters, which the fused step refuses."""
    groups = [
        {"params": [each for each in model.parameters() if each.is_complex() != fused], "fused": fused}
        for fused in (True, False)
    ]
    return torch.optim.AdamW(groups, weight_decay=weight_decay)


class Run:
    """A run trains from wherever its folder stands, and then scores the kept weights if it is to be tested.

    Every worker builds one and calls it in step. Batches depend on the seed and the epoch alone, so neither the
    number of workers nor an interruption changes them. `notices` says what was found damaged.
    """

    def __init__(self, spec: RunSpec, device: torch.device | str = "cpu") -> None:
        settings, folder = spec.settings, spec.folder
        self.spec, self.settings, self.folder = spec, settings, folder
        self.writes, self.is_users = workers.rank() == 0, "model" in settings.references
        torch.manual_seed(settings.training_seed)
        self.task = TASK_TYPES[settings.task](spec, torch.device(device))
        self.model = self.replicated = self.task.model
        self.optimizer = adamw(self.model, settings.train.weight_decay)
        self.history: list[Epoch] = []
        self.kept: dict[str, Any] = {}
        self.memory = 0
        self.notices: list[str] = []
        self.result = folder.result()
        if not self.done:
            self._resume()
        if workers.count() > 1 and not settings.model_entry.is_fitted:
            self.replicated = DistributedDataParallel(self.model, find_unused_parameters=self.is_users)
            # Buffers are shared once, above, and not at each step. The argument for that is new in torch 2.13.
            self.replicated.broadcast_buffers = False

    @property
    def done(self) -> bool:
        return self.result is not None and self.result.settles(self.spec.test)

    @property
    def is_paused(self) -> bool:
        """Whether the run has reached the epoch at which a search decides on it."""
        return self.spec.until_epoch is not None and len(self.history) >= self.spec.until_epoch

    def advance(self) -> None:
        """Do one epoch or, after the last, the test."""
        if self.result is None:
            self._epoch()
        elif not self.done:
            self._test(self.result)
        if self.done and self.writes:
            self.folder.prune_checkpoints()

    def finish(self) -> Result:
        while not self.done:
            self.advance()
        assert self.result is not None
        return self.result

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
            # Weights that were taken over from a twin still carry the twin's settings.
            if self.writes and trained["config"] != self.task.predictor.config:
                self.task.save(self.folder.model_file)
            return
        self.result = None
        states = filter(None, map(read, self.folder.resume_files))
        if state := max(states, key=lambda state: len(state["history"]), default=None):
            self.model.load_state_dict(state["weights"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.history, self.kept = state["history"], state["kept"]

    def _epoch(self) -> None:
        started, number, train = time.perf_counter(), len(self.history) + 1, self.settings.train
        deadline = started + 60 * (train.max_minutes or math.inf) - sum(past["seconds"] for past in self.history)
        is_fitted = self.settings.model_entry.is_fitted
        trained, is_whole = (self._fit(), True) if is_fitted else self._train(number, deadline)
        epoch = {"epoch": number, **trained, "train_seconds": time.perf_counter() - started}
        if self.is_users:
            workers.adopt_first_buffers(self.model)
        if len(val := self.spec.split.val):
            epoch |= {f"val_{name}": value for name, value in self.task.evaluate(val, thorough=False).metrics.items()}
        # A buffer of the user's, such as an attention mask, may hold infinities by design.
        weights = self.model.parameters() if self.is_users else self.model.state_dict().values()
        weights_finite = all(bool(value.isfinite().all()) for value in weights)
        if not (weights_finite and math.isfinite(epoch["train_loss"] + epoch.get("val_loss", 0))):
            self._commit(Result("diverged", f"The loss or weights stopped being finite in epoch {number}."))
            return
        self._keep_if_best(epoch)
        self.history.append(epoch | {"seconds": time.perf_counter() - started})
        if is_whole and (is_fitted or number >= min(train.epochs, self.kept["epoch"] + (train.patience or math.inf))):
            self._conclude(cut_short=False)
        elif self._is_past(deadline):
            self._conclude(cut_short=True)
        elif self.writes:
            state = {"weights": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
            save_tensors(self.folder.resume_files[number % 2], state | {"history": self.history, "kept": self.kept})
            self.folder.write_history(self.history, real_parameters(self.model))

    def _is_past(self, deadline: float) -> bool:
        """By the workers' mean clock, so that all of them agree."""
        return deadline < math.inf and workers.mean(time.perf_counter() - deadline, self.task.device) > 0

    def _fit(self) -> Epoch:
        task, items = self.task, self.task.train_items
        self.model.fit(task.inputs(items), task.labels[items].long())  # type: ignore[operator]
        return {"train_loss": task.evaluate(self.spec.split.train, thorough=False).metrics["loss"]}

    def _train(self, number: int, deadline: float) -> tuple[Epoch, bool]:
        """What was applied and measured, and whether there was time for every batch."""
        train, task = self.settings.train, self.task
        generator = np.random.default_rng([self.settings.training_seed, number])
        items = task.tensor(generator.permutation(self.spec.split.train))
        key = int(generator.integers(2**32))
        torch.manual_seed(key + workers.rank())
        applied = {"lr": train.lr * lr_factor(train.schedule, number, train.epochs, train.warmup_epochs)}
        for group in self.optimizer.param_groups:
            group["lr"] = applied["lr"]
        if self.settings.model_options.uses_temperature:
            applied["temperature"] = temperature_at(train.temperature, number, train.epochs)
            set_temperature(self.model, applied["temperature"])
        self.model.train()
        running, seen = torch.zeros((), dtype=torch.float64, device=task.device), 0
        for batch in items.split(train.batch_size):
            running += self._step(batch, key)
            seen += len(batch)
            if self._is_past(deadline):
                break
        applied |= {f"entropy_{level}": value for level, value in enumerate(selection_entropies(self.model), 1)}
        return applied | {"train_loss": float(workers.total(running) / task.count(items[:seen]))}, seen == len(items)

    def _step(self, batch: Tensor, key: int) -> Tensor:
        train, task = self.settings.train, self.task
        self.optimizer.zero_grad()
        compute_loss = partial(task.summed_loss, self.replicated, workers.own_share(batch), key)
        with torch.autocast(task.device.type, torch.bfloat16, enabled=train.precision == "bfloat16"):
            loss, self.memory = (
                (compute_loss(), self.memory) if self.memory else probes.with_memory(compute_loss, self.model)
            )
        # DDP averages over workers; this gives the mean over the batch, however unevenly it divides.
        (loss * (workers.count() / task.count(batch))).backward()
        if train.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), train.clip_norm)
        self.optimizer.step()
        return loss.detach()

    def _keep_if_best(self, epoch: Epoch) -> None:
        if (score := self.settings.train.merit(epoch)) >= self.kept.get("score", ()):
            self.kept = {"score": score, "epoch": epoch["epoch"], "weights": deepcopy(self.model.state_dict())}

    def _conclude(self, cut_short: bool) -> None:
        started = time.perf_counter()
        self.model.load_state_dict(self.kept["weights"])
        result = Result("finished", kept_epoch=self.kept["epoch"], cut_short=cut_short)
        if cut_short:
            result = replace(result, reason=f"Cut short at the limit of {self.settings.train.max_minutes:g} minutes.")
        if len(val := self.spec.split.val):
            result = result.scored("val", self.task.evaluate(val, thorough=True), self.spec.geography)
        if self.writes:
            self.task.save(self.folder.model_file)
        self._commit(
            result.with_costs(
                evaluation_seconds=time.perf_counter() - started,
                paper_parameters=paper_parameters(self.model),
                memory_mib=self.memory / 2**20,
            )
        )

    def _test(self, trained: Result) -> None:
        started, test = time.perf_counter(), self.spec.split.test
        if len(val := self.spec.split.val) and "val" not in trained.confusion:
            trained = trained.scored("val", self.task.evaluate(val, thorough=True), self.spec.geography)
        evaluation = self.task.evaluate(test, thorough=True)
        self.result = trained.scored("test", evaluation, self.spec.geography)
        if not self.writes:
            return
        costs = {"evaluation_seconds": trained.costs["evaluation_seconds"] + time.perf_counter() - started}
        example, arrays = self.task.inputs(self.task.train_items[:1]), self.task.pictures(test)
        costs["inference_ms"] = inference_milliseconds(self.model, example)
        # The probes assume more of a model than its contract asks, and must not cost the user's its result.
        with suppress(*[Exception] * self.is_users):
            costs["flops"] = probes.flops(self.model, example)
        with suppress(*[Exception] * self.is_users):
            arrays |= probes.look_inside(self.task, test)
        if "kan_inputs" in arrays:
            self.result.metrics["test_off_grid"] = off_grid_share(arrays["kan_inputs"].sum(0))
        if evaluation.predicted is not None:
            arrays |= {"units": evaluation.units, "predicted": evaluation.predicted}
        self.result = self.result.with_costs(**costs)
        self.folder.write_arrays(arrays)
        self.folder.commit(self.result)

    def _commit(self, result: Result) -> None:
        parameters = real_parameters(self.model)
        result = replace(result, trained_with=workers.describe_process(self.task.device))
        self.result = result.with_costs(**training_totals(self.history, parameters))
        if self.writes:
            self.folder.write_history(self.history, parameters)
            self.folder.commit(self.result)
