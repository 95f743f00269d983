"""What a run learns: how items become batches, losses and scores."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from polsweep.data.labelled import LabelledScene
from polsweep.data.normalization import Normalization
from polsweep.data.patches import shared_tensor
from polsweep.data.splits import Split
from polsweep.training import workers
from polsweep.training.checkpoint import Classifier
from polsweep.training.losses import classification_loss, probabilities
from polsweep.training.metrics import confusion_matrix, scores
from polsweep.training.settings import RunSettings


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    confusion: np.ndarray
    predicted: np.ndarray


class PixelTask:
    """Classify each pixel from the patch around it. Items are flat pixel indices."""

    def __init__(self, settings: RunSettings, scene: LabelledScene, split: Split, device: torch.device) -> None:
        self.settings, self.device = settings.train, device
        matrices = shared_tensor(scene.matrices)
        normalization = Normalization.fit(settings.data.normalize, matrices.flatten(0, 1)[shared_tensor(split.train)])
        self.classifier = Classifier(
            settings.used(), scene.basis, settings.data.preprocessing(), scene.classes, normalization
        )
        self.model = self.classifier.model.to(device)
        self.matrices, self.labels = matrices.to(device), shared_tensor(scene.labels).flatten().to(device)

    def summed_loss(self, model: nn.Module, items: Tensor) -> Tensor:
        logits = model(self.classifier.inputs(self.matrices, items))
        return classification_loss(logits, self.labels[items].long(), self.settings).sum()

    def evaluate(self, indices: np.ndarray) -> Evaluation:
        """Score `indices`, each once, with the work divided among the workers."""
        items = shared_tensor(indices).to(self.device)
        share = workers.own_share(items)
        logits = self.classifier.logits(self.matrices, share)
        loss = workers.total(classification_loss(logits, self.labels[share].long(), self.settings).double().sum())
        predicted = workers.join_shares(probabilities(logits).argmax(1), len(items)).cpu().numpy().astype(np.int16)
        confusion = confusion_matrix(self.labels[items].cpu().numpy(), predicted, len(self.classifier.classes))
        return Evaluation({"loss": float(loss) / len(items), **scores(confusion)}, confusion, predicted)
