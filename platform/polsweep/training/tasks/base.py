"""What all tasks share. `items` is always an int64 (N,) tensor of a split's indices, on the task's device."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from polsweep.data.collections.images import LabelledImages
from polsweep.data.labelled import LabelledScene
from polsweep.data.normalization import AnyNormalization, LogAmplitude, fit_layer, fit_normalization
from polsweep.data.sampling.patches import shared_tensor
from polsweep.inference.checkpoint import save_predictor
from polsweep.inference.predictor import Predictor, TrainedLayer
from polsweep.inference.value_range import ValueRange
from polsweep.models import protocol
from polsweep.nn.inputs import gather
from polsweep.records.metrics import Evaluation
from polsweep.support.storage import Place
from polsweep.training import workers
from polsweep.training.graphs import Graphs, State
from polsweep.training.losses import UsersLoss
from polsweep.training.resident import resident
from polsweep.training.spec import RunSpec
from polsweep.training.tasks.training_set import Batch, TrainingSet

_FITTED_PIXELS = 2**23
_MEASURED_PATCHES = 512
_MOST_FITTED_ITEMS = 2**13
# A collection is kept on a GPU if it takes no more than this share of the card's memory.
_IMAGES_SHARE = 1 / 8


class Task(ABC):
    """Builds a run's model, and turns the run's items into inputs, losses and scores.

    An item is what a split holds and a batch is made of: a pixel, a tile or an image. A unit is what has one label and
    is scored. That is the item itself, except that a tile's units are its pixels.

    `train_items` are those of the split, to which everything is fitted at the start. The steps read `training_set`,
    which begins with the same items and can be replaced.
    """

    def __init__(self, spec: RunSpec, device: torch.device) -> None:
        settings = spec.settings
        self.settings, self.device = settings, device
        self.data = data = spec.data
        self.graphs, self._resident = Graphs(), resident(data, device)
        self.labels = self._resident.labels
        if isinstance(data, LabelledImages):
            self.size = settings.data.patch_size or min(data.shape)
            self.images, self.centre = _held_images(data, self.size, device), self.tensor(data.centre(self.size))
        else:
            self.size, self.values = settings.data.patch_size or 1, self._resident.values
        self.train_items = self.tensor(spec.split.train)
        layers = trained_layers(data, spec.split.scene) if isinstance(data, LabelledScene) else ()
        self.predictor = Predictor(
            settings.used(),
            data.basis,
            data.channels,
            self.size,
            settings.data.preprocessing(),
            data.classes,
            self._fit_normalization(),
            settings.references.get("model"),
            layers=tuple(layer for layer in layers if layer.name),
        )
        if len(layers) == 1:
            self.predictor.pair, self.predictor.value_range = layers[0].pair, layers[0].value_range
        self.model = self.predictor.model.to(device)
        self.users_loss = UsersLoss(settings.train).to(device) if "loss" in settings.references else None
        is_balanced = bool(data.classes) and settings.train.class_weights != "none"
        labels = self.labels_of(self.train_items)
        self.training_set = TrainingSet(self.train_items, labels, len(data.classes), is_balanced)
        sample = workers.own_share(self.train_items[:: -(-len(self.train_items) // _MOST_FITTED_ITEMS)])
        protocol.fit_inputs(self.model, map(self.inputs, self.predictor.batches(sample)))

    def save(self, file: Place) -> None:
        """Write the model with what `predict` needs to tell whether a scene fits it."""
        if isinstance(self.data, LabelledImages):
            spread = np.unique(np.linspace(0, len(self.data) - 1, _MEASURED_PATCHES).astype(int))
            self.predictor.value_range = ValueRange.measure(np.concatenate(self.data.read(spread)), self.data.basis)
        save_predictor(self.predictor, file)

    def tensor(self, indices: np.ndarray) -> Tensor:
        """Return a split's indices as items."""
        return shared_tensor(indices).to(self.device)

    def patches(self, items: Tensor) -> Tensor:
        """Return complex64 (N, size, size, C) values, as the data holds them. By default, items are tiles."""
        if not isinstance(self.data, LabelledImages):
            return gather(items + self.size // 2 * (self.values.shape[1] + 1), self.values, self.size, None)
        if self.images is not None:
            return self.images[items]
        centres = self.data.read(items.cpu().numpy())[:, *self.data.window(self.size)]
        return torch.from_numpy(np.ascontiguousarray(centres)).to(self.device)

    def units(self, items: Tensor) -> Tensor:
        """Return the flat indices of what is scored: (N,), or (N, size, size) for the pixels of tiles."""
        if isinstance(self.data, LabelledImages):
            return items[:, None, None] * self.data.labels[0].size + self.centre
        offsets = torch.arange(self.size, device=self.device)
        return items[:, None, None] + offsets[:, None] * self.values.shape[1] + offsets

    def inputs(self, items: Tensor) -> Tensor:
        """Return the model's normalised (N, C, size, size) input for these items."""
        return self.predictor.prepare(self.patches(items))

    @torch.no_grad()
    def outputs(self, items: Tensor) -> Tensor:
        """Return the model's output for these items. It must be in evaluation mode. A GPU may replay a graph for it."""
        outputs = self.graphs.call(
            "forward pass", lambda items: self.model(self.inputs(items)), items, self.model_state
        )
        assert outputs is not None
        return outputs

    def model_state(self) -> State:
        """Return the tensors of the model, and of a user's loss, by their kind and name."""
        modules = nn.ModuleList([self.model, self.users_loss] if self.users_loss else [self.model])
        return {"weights": dict(modules.named_parameters()), "buffers": dict(modules.named_buffers())}

    def labels_of(self, items: Tensor) -> Tensor:
        """Return the data's label for each unit of `items`. It is −1 for a unit without a label, or without data."""
        return self.labels[self.units(items)]

    @property
    def augments(self) -> bool:
        """Whether an item's input changes from epoch to epoch."""
        return False

    @property
    def waits_for_host(self) -> bool:
        """Whether the task itself makes a step wait for the host, so that no CUDA graph can hold the step."""
        return isinstance(self.data, LabelledImages) and self.images is None

    def prepare_epoch(self) -> None:
        """Have the model precompute what it can for the training set, if that is new."""
        precompute = protocol.precomputation(self.model)
        if precompute and not self.augments:
            batch_size = len(self.predictor.batches(self.training_set.items)[0])
            self.training_set.precompute(lambda items: precompute(self.inputs(items)), batch_size)

    def own_batches(self, indices: np.ndarray) -> tuple[Tensor, ...]:
        """Put the model in evaluation mode, and return this worker's share of `indices` in batches."""
        self.model.eval()
        return self.predictor.batches(workers.own_share(self.tensor(indices)))

    @abstractmethod
    def output_shape(self, items: Tensor) -> tuple[int, ...]:
        """Return the shape that the model's output must have for `items`."""

    @abstractmethod
    def summed_loss(self, model: nn.Module, batch: Batch, key: Tensor | int) -> Tensor:
        """Return the training loss, summed over the units. `key` differs between epochs, and seeds any augmentation."""

    @abstractmethod
    def evaluate(self, indices: np.ndarray, thorough: bool) -> Evaluation:
        """Score each item once, with the work divided among the workers. `thorough` adds the costlier metrics."""

    def pictures(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays that the report draws for this task."""
        return {}

    def training_values(self) -> Tensor:
        """Return the training items' own pixels as complex64 (pixels, C). Of very many items, it takes a sample."""
        step = -(-len(self.train_items) * self.size**2 // _FITTED_PIXELS)
        return self.patches(self.train_items[::step]).flatten(0, 2)

    def _fit_normalization(self) -> AnyNormalization:
        settings = self.settings.data
        if settings.normalize == "log-amplitude" and settings.amplitude_range:
            return LogAmplitude(*settings.amplitude_range)
        values = self.training_values().cpu()
        if isinstance(self.data, LabelledImages):
            return fit_layer(settings.normalize, values, "")
        names = [layer.name for layer in self.data.layers]
        return fit_normalization(settings.normalize, values, self.data.layer_sizes, names)


def _held_images(data: LabelledImages, size: int, device: torch.device) -> Tensor | None:
    """Return each image's central square on the device, or None if they are too many. The CPU makes no copy."""
    if data.patches is None:
        return None
    centres = shared_tensor(data.patches[:, *data.window(size)])
    if device.type == "cuda" and centres.nbytes > _IMAGES_SHARE * torch.cuda.get_device_properties(device).total_memory:
        return None
    return centres.to(device)


def trained_layers(data: LabelledScene, held_out: str | None) -> tuple[TrainedLayer, ...]:
    """Return what the checkpoint keeps of each layer. Its range of values is that of the scenes that train."""
    scenes = [number for number, name in enumerate(data.canvas.names) if name != held_out]
    pixels, layers = data.canvas.bounds[scenes, 2:].prod(1).tolist(), []
    for layer in data.layers:
        value_range = ValueRange.of_scenes([layer.levels[number] for number in scenes], pixels)
        layers.append(
            TrainedLayer(layer.name, layer.basis, layer.channels, layer.pair, layer.preprocessing, value_range)
        )
    return tuple(layers)
