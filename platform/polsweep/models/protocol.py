"""What a model can offer to training and prediction, beyond `forward`. Built-in and users' models offer it alike.

All of it is optional. docs/extending.md has an example.

On the model:
    dense_form(patch_size)            evaluates all the patches of a window at once; see `DenseForm`
    effective_patch_size              sets how many patches are evaluated together; see `effective_patch_size`
    fit_inputs(batches)               is called once with the training inputs; see `fit_inputs`
    precompute(z)                     does the work that no weight changes, once for each item; see `precomputation`
    needs_fresh_norms                 has batch norm measured anew after each epoch; see `needs_fresh_norms`
    head                              is the layer whose inputs the report draws; see `latent_layer`
On the model, or on any layer within it:
    apply_epoch_settings(settings)    is called before each epoch; see `apply_epoch_settings`
    epoch_statistics()                is called after each epoch; see `epoch_statistics`
    probe_class                       watches the layer on test data; see `Probe`
Before the model is built:
    the temperature, and ensembles    see `declare`. A built-in model states these in its `ModelEntry` and options.
    safety for CUDA graphs            see `declare`, which a loss may use too. Every built-in model is safe.

Only this module's functions look for those names. It imports no torch, so that a job file is checked at once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from polsweep.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Traits:
    """What `declare` has recorded about a user's model or loss."""

    uses_temperature: bool = False
    is_ensemble: bool = False
    is_graph_safe: bool = False


def declare[Builder: Callable[..., Any]](
    *, uses_temperature: bool = False, is_ensemble: bool = False, is_graph_safe: bool = False
) -> Callable[[Builder], Builder]:
    """Return a decorator for the class or function that a job names as its model, or as its loss.

    These traits change how a model is trained, so they are never guessed from the layers that it holds.

    Args:
        uses_temperature: Whether `apply_epoch_settings` gets the `temperature` of the job's `train.temperature`.
            That schedule then becomes a part of each run's name, and can be searched.
        is_ensemble: Whether each member learns from a loss of its own. Training then calls
            `forward(z, each_member=True)`, whose logits have an axis of members after that of the classes.
        is_graph_safe: Whether a GPU may replay the work of one call for all later batches of that size, without
            running its Python. All that varies must then lie in parameters or buffers that change in place. This is
            the only trait of a loss.

    Example:
        >>> import polsweep
        >>> @declare(uses_temperature=True)
        ... def small_unet(in_channels, num_classes):
        ...     return polsweep.create_model("unet", in_channels=in_channels, num_classes=num_classes, depth=2)
        >>> traits_of(small_unet)
        Traits(uses_temperature=True, is_ensemble=False, is_graph_safe=False)
    """

    def decorate(builder: Builder) -> Builder:
        builder.polsweep_traits = Traits(uses_temperature, is_ensemble, is_graph_safe)  # type: ignore[attr-defined]
        return builder

    return decorate


def traits_of(builder: Callable[..., Any]) -> Traits:
    """Return what was declared on a class or a function."""
    return getattr(builder, "polsweep_traits", Traits())


class DenseForm(ABC):
    """Evaluates a pixel classifier on the overlapping patches of a window, and does their shared work once.

    Validation, testing and `predict` use it wherever enough wanted pixels lie close together. It must give the logits
    of `model` in evaluation mode, up to rounding. A window of `height`×`width` patches has `size` − 1 more rows and
    columns of pixels.

    Args:
        model: The model, which is in evaluation mode whenever a method is called.
        size: The side of a patch.
    """

    def __init__(self, model: nn.Module, size: int) -> None:
        self.model: Any = model
        self.size = size

    @abstractmethod
    def logits(self, window: Tensor, tops: Tensor, lefts: Tensor) -> Tensor:
        """Return the (N, classes) logits of N patches.

        Args:
            window: Complex64 (C, H, W), normalised as the model's inputs are.
            tops: The int64 (N,) first row of each patch in the window.
            lefts: The int64 (N,) first column of each.
        """

    def cost(self, height: int, width: int) -> float:
        """Return about how many single patches take as long as this window. By default, time goes with area."""
        return (height + self.size - 1) * (width + self.size - 1) / self.size**2

    def largest_tensor(self, height: int, width: int) -> int:
        """Return about how many real numbers the window's largest tensor holds. By default, 256 for each pixel."""
        return 256 * (height + self.size - 1) * (width + self.size - 1)


def dense_form(model: nn.Module, patch_size: int) -> DenseForm | None:
    """Return `model.dense_form(patch_size)`, or None if the model's own class does not define that method.

    An inherited method does not count, since the subclass may compute something else. A subclass that computes the
    same says so with `dense_form = Parent.dense_form`.
    """
    method = vars(type(model)).get("dense_form")
    return method(model, patch_size) if method else None


def fit_inputs(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Show the training items' inputs to `model.fit_inputs`, if there is one, before training starts.

    The batches are complex64 (N, C, size, size). Of very many items they hold a sample, and under DDP each worker
    gets its own share. A checkpoint must keep whatever is fitted, so it belongs in buffers.
    """
    if method := getattr(model, "fit_inputs", None):
        method(batches)


def precomputation(model: nn.Module) -> Callable[[Tensor], tuple[Tensor, ...]] | None:
    """Return `model.precompute`, or None if the model's own class does not define that method.

    It maps inputs to a tuple of tensors with a row for each input, which neither weights nor random numbers may
    affect. Training then keeps these for its items, if they fit in memory and no augmentation changes the inputs, and
    passes a batch's tuple to `forward` in place of `z`. An inherited method does not count, as with `dense_form`.
    """
    return model.precompute if "precompute" in vars(type(model)) else None  # type: ignore[return-value]


def effective_patch_size(model: nn.Module, patch_size: int) -> int:
    """Return the side of the arrays that the model computes on, which sets the size of evaluation batches.

    It is the patch size, unless the model shrinks its patches first and has an attribute of this name.
    """
    return getattr(model, "effective_patch_size", patch_size)


def needs_fresh_norms(model: nn.Module) -> bool:
    """Return whether the model's own class sets this attribute. An inherited one does not count.

    Training then measures the statistics of polsweep's batch norms anew after each epoch. Running means stem from older
    weights, and some models cannot bear that.
    """
    return bool(vars(type(model)).get("needs_fresh_norms"))


def latent_layer(model: nn.Module) -> nn.Module | None:
    """Return the model's `head`, if it has one. The inputs of that layer are the latent vectors in the report."""
    return getattr(model, "head", None)


def apply_epoch_settings(model: nn.Module, settings: Mapping[str, float]) -> None:
    """Pass an epoch's settings to the model and to each layer within it that has a method of this name.

    The keys are `epoch` (counted from 1), `epochs` and `lr`, and `temperature` if the model uses it. A resumed run
    makes the call too, but `predict` does not: keep whatever evaluation needs in a buffer.
    """
    for module in modules_with(model, "apply_epoch_settings").values():
        module.apply_epoch_settings(settings)


def epoch_statistics(model: nn.Module) -> dict[str, float]:
    """Collect the numbers that a method of this name returns, by their names, after an epoch's training steps.

    They are logged with the epoch. The model's own get the prefix `model_`. Those of layers are numbered from 1 in the
    order of the layers, as in `entropy_1`. Under DDP they are the first worker's.

    Example:
        >>> import polsweep, torch
        >>> model = polsweep.create_model("unet", in_channels=1, num_classes=2, width=2, depth=2)
        >>> _ = model(torch.randn(2, 1, 4, 4, dtype=torch.complex64))
        >>> list(epoch_statistics(model))
        ['entropy_1', 'entropy_2']
    """
    statistics = {}
    counts: Counter[str] = Counter()
    for module in modules_with(model, "epoch_statistics").values():
        for name, value in module.epoch_statistics().items():
            require_plain_name(name, f"{type(module).__name__}.epoch_statistics")
            if module is model:
                statistics[f"model_{name}"] = float(value)
            else:
                counts[name] += 1
                statistics[f"{name}_{counts[name]}"] = float(value)
    return statistics


class Probe(ABC):
    """Watches some layers of a trained model on a sample of the test items, and sums up what it saw.

    A layer asks to be watched with the attribute `probe_class`. One probe is built for all layers that name its class.

    Args:
        layers: Those layers, by their names in the model.
    """

    def __init__(self, layers: Mapping[str, Any]) -> None:
        self.layers = layers

    @abstractmethod
    def observe(self, name: str, x: Tensor) -> None:
        """Take in the first input of the layer `name`, for one batch."""

    @abstractmethod
    def results(self) -> dict[str, Any]:
        """Return numbers and arrays by their names.

        A number becomes the run's metric `test_NAME`, and an array or a tensor is stored in its test.npz. A name that
        the run already has, such as `oa`, keeps the run's value.
        """


def create_probes(model: nn.Module) -> list[Probe]:
    """Return a new probe for each `probe_class` within the model."""
    groups: dict[type[Probe], dict[str, nn.Module]] = {}
    for name, module in modules_with(model, "probe_class").items():
        groups.setdefault(module.probe_class, {})[name] = module
    return [probe_class(layers) for probe_class, layers in groups.items()]


def modules_with(model: nn.Module, attribute: str) -> dict[str, Any]:
    """Return the model and the layers within it that have `attribute`, by their names. The model's name is empty."""
    return {name: module for name, module in model.named_modules() if hasattr(module, attribute)}


def require_plain_name(name: object, source: str) -> None:
    """Raise `InputError` unless `name`, which `source` returned, can name a column and an MLflow metric."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise InputError(f"{source} returns the name {name!r}. Use only letters, digits and _, and no digit first.")
