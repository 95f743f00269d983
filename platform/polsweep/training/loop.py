"""The one training loop, for one worker or many. It advances an epoch at a time, so a search can stop it."""

import math
import time
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from polsweep.models.counting import paper_parameters, real_parameters
from polsweep.nn.polyphase import selection_entropies, set_temperature
from polsweep.training import probes, workers
from polsweep.training.assignment import Assignment
from polsweep.training.checkpoint import load_predictor, load_tensors, save_tensors
from polsweep.training.folder import Epoch, Result, RunFolder
from polsweep.training.metrics import off_grid_share
from polsweep.training.schedules import lr_factor
from polsweep.training.settings import RunSettings
from polsweep.training.tasks import TASK_TYPES


class Run:
    """Trains in `folder` from wherever that stands, then, if `test` is set, scores the kept weights on test items.

    Every worker builds one and calls it in step. Batches depend on the seed and the epoch alone, so neither the
    number of workers nor an interruption changes them.
    """

    def __init__(
        self,
        settings: RunSettings,
        assignment: Assignment,
        folder: RunFolder,
        test: bool = True,
        device: torch.device | str = "cpu",
    ) -> None:
        self.settings, self.assignment, self.folder, self.test = settings, assignment, folder, test
        self.writes = workers.rank() == 0
        torch.manual_seed(settings.seed)
        self.task = TASK_TYPES[settings.task](settings, assignment, torch.device(device))
        self.model = self.task.model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), weight_decay=settings.train.weight_decay)
        self.history: list[Epoch] = []
        self.kept: dict[str, Any] = {}
        self.memory = 0
        self.result = folder.result()
        if self.result is None and folder.resume_file.exists():
            state = load_tensors(folder.resume_file)
            self.model.load_state_dict(state["weights"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.history, self.kept = state["history"], state["kept"]
        elif self.result is not None and not self.done:
            self.model.load_state_dict(load_predictor(folder.path).model.state_dict())
        # Batch norm keeps its own statistics equal on all workers.
        is_shared = workers.count() > 1
        self.replicated = DistributedDataParallel(self.model, forward_sync_buffers=False) if is_shared else self.model

    @property
    def done(self) -> bool:
        return self.result is not None and self.result.settles(self.test)

    def advance(self) -> None:
        """Do one epoch or, after the last, the test."""
        if self.result is None:
            self._epoch()
        else:
            self._test(self.result)

    def finish(self) -> Result:
        while not self.done:
            self.advance()
        assert self.result is not None
        return self.result

    def _epoch(self) -> None:
        started, number, train = time.perf_counter(), len(self.history) + 1, self.settings.train
        epoch = {"epoch": number, **self._train(number)}
        if len(val := self.assignment.split.val):
            epoch |= {f"val_{name}": value for name, value in self.task.evaluate(val, thorough=False).metrics.items()}
        weights_finite = all(bool(value.isfinite().all()) for value in self.model.state_dict().values())
        if not (weights_finite and math.isfinite(epoch["train_loss"] + epoch.get("val_loss", 0))):
            self._commit(Result("diverged", f"The loss or weights stopped being finite in epoch {number}."))
            return
        self._keep_if_best(epoch)
        # The workers' mean, so that all of them agree on when time is up.
        self.history.append(epoch | {"seconds": self._mean(time.perf_counter() - started)})
        minutes = sum(past["seconds"] for past in self.history) / 60
        if number == train.epochs or minutes >= (train.max_minutes or math.inf):
            self._conclude()
        elif self.writes:
            state = {"weights": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
            save_tensors(self.folder.resume_file, state | {"history": self.history, "kept": self.kept})
            self.folder.write_history(self.history, real_parameters(self.model))

    def _train(self, number: int) -> Epoch:
        train, task = self.settings.train, self.task
        generator = np.random.default_rng([self.settings.seed, number])
        items = task.tensor(generator.permutation(self.assignment.split.train))
        key = int(generator.integers(2**32))
        torch.manual_seed(key + workers.rank())
        applied = {"lr": train.lr * lr_factor(train.schedule, number, train.epochs, train.warmup_epochs)}
        for group in self.optimizer.param_groups:
            group["lr"] = applied["lr"]
        if self.settings.model_options.uses_temperature:
            applied["temperature"] = train.temperature.at(number, train.epochs)
            set_temperature(self.model, applied["temperature"])
        self.model.train()
        running = torch.zeros((), dtype=torch.float64, device=task.device)
        for batch in items.split(train.batch_size):
            self.optimizer.zero_grad()
            compute_loss = partial(task.summed_loss, self.replicated, workers.own_share(batch), key)
            loss, self.memory = (
                (compute_loss(), self.memory) if self.memory else probes.with_memory(compute_loss, self.model)
            )
            # DDP averages over workers; this gives the mean over the batch, however unevenly it divides.
            (loss * (workers.count() / task.count(batch))).backward()
            if train.clip_norm:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), train.clip_norm)
            self.optimizer.step()
            running += loss.detach()
        entropies = {f"entropy_{level}": value for level, value in enumerate(selection_entropies(self.model), 1)}
        return applied | {"train_loss": float(workers.total(running) / task.count(items))} | entropies

    def _mean(self, value: float) -> float:
        return float(workers.total(torch.tensor(value, dtype=torch.float64, device=self.task.device))) / workers.count()

    def _keep_if_best(self, epoch: Epoch) -> None:
        keep = self.settings.train.keep
        score = [epoch.get("val_oa", 0) * (keep == "best"), -epoch.get("val_loss", 0) * (keep != "last")]
        if score >= self.kept.get("score", []):
            self.kept = {"score": score, "epoch": epoch["epoch"], "weights": deepcopy(self.model.state_dict())}

    def _conclude(self) -> None:
        started, train = time.perf_counter(), self.settings.train
        self.model.load_state_dict(self.kept["weights"])
        result = Result("finished", kept_epoch=self.kept["epoch"], cut_short=len(self.history) < train.epochs)
        if result.cut_short:
            result = replace(result, reason=f"Cut short at the limit of {train.max_minutes:g} minutes.")
        if len(val := self.assignment.split.val):
            result = result.scored("val", self.task.evaluate(val, thorough=True), self.assignment.geography)
        if self.writes:
            self.task.predictor.save(self.folder.model_file)
        self._commit(
            result.with_costs(
                evaluation_seconds=time.perf_counter() - started,
                paper_parameters=paper_parameters(self.model),
                memory_mib=self.memory / 2**20,
            )
        )

    def _test(self, trained: Result) -> None:
        started, test = time.perf_counter(), self.assignment.split.test
        evaluation = self.task.evaluate(test, thorough=True)
        self.result = trained.scored("test", evaluation, self.assignment.geography)
        if not self.writes:
            return
        costs = {"evaluation_seconds": trained.costs["evaluation_seconds"] + time.perf_counter() - started}
        costs["flops"] = probes.flops(self.model, self.task.inputs(self.task.train_items[:1]))
        arrays = probes.look_inside(self.task, test) | self.task.pictures(test)
        if "kan_inputs" in arrays:
            self.result.metrics["test_off_grid"] = off_grid_share(arrays["kan_inputs"].sum(0))
        if evaluation.predicted is not None:
            arrays |= {"units": evaluation.units, "predicted": evaluation.predicted}
        self.result = self.result.with_costs(**costs)
        self.folder.write_arrays(arrays)
        self.folder.commit(self.result)

    def _commit(self, result: Result) -> None:
        self.result = result
        if self.writes:
            self.folder.write_history(self.history, real_parameters(self.model))
            self.folder.commit(result)
