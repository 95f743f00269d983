"""The one training loop, for one worker or many. It advances an epoch at a time, so a search can stop it."""

import math
import time
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from polsweep.data.labelled import LabelledScene
from polsweep.data.splits import Split
from polsweep.training import workers
from polsweep.training.checkpoint import load_classifier, load_tensors, save_tensors
from polsweep.training.folder import Epoch, Result, RunFolder
from polsweep.training.settings import RunSettings
from polsweep.training.tasks import Evaluation, PixelTask


def real_parameters(model: nn.Module) -> int:
    """The number of trained real scalars: a complex weight counts twice."""
    return sum(weight.numel() * (1 + weight.is_complex()) for weight in model.parameters())


def _named(part: str, evaluation: Evaluation) -> dict[str, float]:
    return {f"{part}_{name}": value for name, value in evaluation.metrics.items()}


class Run:
    """Trains in `folder` from wherever that stands, then, if `test` is set, scores the kept weights on test items.

    Every worker builds one and calls it in step. Batches depend on the seed and the epoch alone, so neither the
    number of workers nor an interruption changes them.
    """

    def __init__(
        self,
        settings: RunSettings,
        scene: LabelledScene,
        split: Split,
        folder: RunFolder,
        test: bool = True,
        device: torch.device | str = "cpu",
    ) -> None:
        self.settings, self.split, self.folder, self.test = settings, split, folder, test
        self.device, self.writes = torch.device(device), workers.rank() == 0
        torch.manual_seed(settings.seed)
        self.task = PixelTask(settings, scene, split, self.device)
        self.model = self.task.model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), weight_decay=settings.train.weight_decay)
        self.history: list[Epoch] = []
        self.kept: dict[str, Any] = {}
        self.result = folder.result()
        if self.result is None and folder.resume_file.exists():
            state = load_tensors(folder.resume_file)
            self.model.load_state_dict(state["weights"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.history, self.kept = state["history"], state["kept"]
        elif self.result is not None and not self.done:
            self.model.load_state_dict(load_classifier(folder.path).model.state_dict())
        # Batch norm keeps its own statistics equal on all workers.
        self.replicated = (
            DistributedDataParallel(self.model, broadcast_buffers=False) if workers.count() > 1 else self.model
        )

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
        cosine = (1 + math.cos(math.pi * (number - 1) / train.epochs)) / 2
        lr = train.lr * (cosine if train.schedule == "cosine" else 1)
        epoch = {"epoch": number, "lr": lr, "train_loss": self._train(number, lr)}
        validation = self.task.evaluate(self.split.val) if len(self.split.val) else None
        epoch |= _named("val", validation) if validation else {}
        weights_finite = all(bool(value.isfinite().all()) for value in self.model.state_dict().values())
        if not (weights_finite and math.isfinite(epoch["train_loss"] + epoch.get("val_loss", 0))):
            self._commit(Result("diverged", f"The loss or weights stopped being finite in epoch {number}."))
            return
        self._keep_if_best(number, validation)
        self.history.append(epoch | {"seconds": time.perf_counter() - started})
        if number < train.epochs:
            self._save_for_resume()
            return
        self.model.load_state_dict(self.kept["weights"])
        if self.writes:
            self.task.classifier.save(self.folder.model_file)
        self._commit(Result(**self.kept["result"]))

    def _train(self, number: int, lr: float) -> float:
        generator = np.random.default_rng([self.settings.seed, number])
        items = torch.from_numpy(generator.permutation(self.split.train)).to(self.device)
        torch.manual_seed(int(generator.integers(2**32)) + workers.rank())
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.model.train()
        running = torch.zeros((), dtype=torch.float64, device=self.device)
        for batch in items.split(self.settings.train.batch_size):
            self.optimizer.zero_grad()
            loss = self.task.summed_loss(self.replicated, workers.own_share(batch))
            # DDP averages over workers; this gives the mean over the batch, however unevenly it divides.
            (loss * (workers.count() / len(batch))).backward()
            self.optimizer.step()
            running += loss.detach()
        return float(workers.total(running)) / len(items)

    def _keep_if_best(self, number: int, validation: Evaluation | None) -> None:
        result, score = Result("finished", kept_epoch=number), []
        if validation:
            result = replace(
                result, metrics=_named("val", validation), confusion={"val": validation.confusion.tolist()}
            )
            score = [validation.metrics["oa"], -validation.metrics["loss"]]
        if self.settings.train.keep == "last" or score >= self.kept.get("score", []):
            self.kept = {"score": score, "result": asdict(result), "weights": deepcopy(self.model.state_dict())}

    def _save_for_resume(self) -> None:
        if self.writes:
            state = {"weights": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
            save_tensors(self.folder.resume_file, state | {"history": self.history, "kept": self.kept})
            self.folder.write_history(self.history, real_parameters(self.model))

    def _test(self, trained: Result) -> None:
        started = time.perf_counter()
        evaluation = self.task.evaluate(self.split.test)
        self.result = replace(
            trained,
            metrics=trained.metrics | _named("test", evaluation),
            confusion=trained.confusion | {"test": evaluation.confusion.tolist()},
            test_seconds=time.perf_counter() - started,
        )
        if self.writes:
            self.folder.write_predictions(self.split.test, evaluation.predicted)
            self.folder.commit(self.result)

    def _commit(self, result: Result) -> None:
        self.result = result
        if self.writes:
            self.folder.write_history(self.history, real_parameters(self.model))
            self.folder.commit(result)
