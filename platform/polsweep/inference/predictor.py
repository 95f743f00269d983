"""A model with all that it needs to work on a scene."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from polsweep.data.labelled import LabelClass
from polsweep.data.normalization import AnyNormalization
from polsweep.errors import InputError
from polsweep.inference.card_size import card_scale
from polsweep.inference.value_range import ValueRange
from polsweep.models import protocol
from polsweep.models.registry import create_model
from polsweep.nn.inputs import normalise
from polsweep.polarimetry.bases import Pair
from polsweep.polarimetry.log_features import diagonal_channels
from polsweep.user_code.loading import blamed
from polsweep.user_code.options import call

# Patches go through a model in batches of about this many pixels: on a CPU, few enough for its cache.
_CPU_BATCH_PIXELS, _DEVICE_BATCH_PIXELS = 2**14, 2**16


@dataclass(frozen=True)
class TrainedLayer:
    """What a model knows of one layer of its stack. The attributes mean what a `Predictor`'s do."""

    name: str
    basis: str
    channels: tuple[str, ...]
    pair: Pair | None
    preprocessing: dict[str, Any]
    value_range: ValueRange | None


@dataclass
class Predictor:
    """Builds a model of square patches, as `model`, and prepares its inputs. `checkpoint` stores and loads it.

    Attributes:
        config: The settings of the run.
        basis: The basis of the model's inputs: S2, T3, C2, intensity or stack.
        channels: The names of their complex64 channels, which lie along the last axis.
        patch_size: The side of a patch or tile.
        preprocessing: What was done to the training scene.
        classes: The classes that the model predicts. An autoencoder has none.
        normalization: The map from a scene's values to the model's inputs.
        code: The reference to a user's model. It comes from a job or a flag, never from a checkpoint.
        pair: A dual-pol training scene's polarisations in the order of its channels, if its product named them.
        value_range: The range of the training scene's values, to which other scenes are held.
        layers: The layers of the stack that the model was trained on, if it was one. They then say what `pair`,
            `preprocessing` and `value_range` otherwise do.
        experience: What the run kept of its data when it was tested, as `Experience.stored` gives it.
    """

    config: dict[str, Any]
    basis: str
    channels: tuple[str, ...]
    patch_size: int
    preprocessing: dict[str, Any]
    classes: tuple[LabelClass, ...]
    normalization: AnyNormalization
    code: str | None = None
    pair: Pair | None = None
    value_range: ValueRange | None = None
    layers: tuple[TrainedLayer, ...] = ()
    experience: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        options = dict(self.config["model"])
        name, channels = options.pop("name"), len(self.channels)
        sizes: Any = {"in_channels": channels, "num_classes": len(self.classes) or None, "patch_size": self.patch_size}
        if self.code is None:
            layer_sizes = tuple(len(layer.channels) for layer in self.each_layer)
            real_channels = 0 if self.basis == "S2" else sum(map(diagonal_channels, layer_sizes))
            sizes |= {"real_channels": real_channels, "layer_sizes": layer_sizes}
            self.model: nn.Module = create_model(name, **sizes, **options)
            return
        with blamed(f"Cannot build {name}"):
            self.model = call(self.code, options, **sizes)
        if not isinstance(self.model, nn.Module):
            raise InputError(f"{name} must give a torch.nn.Module, not a {type(self.model).__name__}.")

    @property
    def each_layer(self) -> tuple[TrainedLayer, ...]:
        """Return the stack's layers, or the one layer without a name that any other training scene is."""
        return self.layers or (
            TrainedLayer("", self.basis, self.channels, self.pair, self.preprocessing, self.value_range),
        )

    def prepare(self, patches: Tensor) -> Tensor:
        """Turn (N, H, W, C) patches into the model's normalised (N, C, H, W) input."""
        return normalise(patches, self.normalization).permute(0, 3, 1, 2)

    def batches(self, items: Tensor) -> tuple[Tensor, ...]:
        """Split `items`, one for each patch, into batches that suit their device."""
        pixels = _CPU_BATCH_PIXELS if items.is_cpu else _DEVICE_BATCH_PIXELS * card_scale(items.device)
        side = protocol.effective_patch_size(self.model, self.patch_size)
        return items.split(max(1, pixels // side**2))
