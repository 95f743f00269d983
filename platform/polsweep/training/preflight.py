"""A trial of the user's model and loss, so that a mistake in them shows before any worker starts."""

from typing import Any

import torch
from torch import Tensor

from polsweep.data.sampling.patches import gather_patches
from polsweep.errors import InputError
from polsweep.models import protocol
from polsweep.training import probes
from polsweep.training.schedules import epoch_settings
from polsweep.training.spec import RunSpec
from polsweep.training.tasks import TASK_TYPES, Task
from polsweep.user_code.loading import blamed, portable


def try_one_step(spec: RunSpec) -> None:
    """Take one training step on two items, and call all that the model offers. Raise `InputError` if that fails."""
    settings = spec.settings
    task, name = TASK_TYPES[settings.task](spec, torch.device("cpu")), portable(settings.model["name"])
    items = task.train_items[:2]
    inputs = task.inputs(items)
    _check_traits(task, name)
    with blamed(f"{name} failed in apply_epoch_settings"):
        protocol.apply_epoch_settings(task.model, epoch_settings(settings, 1))
    with blamed(f"{name} failed on a complex64 input of shape {tuple(inputs.shape)}"):
        outputs = task.model(inputs)
        if not isinstance(outputs, Tensor) or outputs.shape != task.output_shape(items):
            raise InputError(
                f"For an input of shape {tuple(inputs.shape)}, the {settings.task} task needs one tensor of shape "
                f"{task.output_shape(items)}, but {name} returns {_describe(outputs)}."
            )
        if settings.model_entry.is_ensemble:
            _check_members(task.model(inputs, each_member=True), task.output_shape(items), name)
        if not settings.model_entry.is_fitted:
            task.summed_loss(task.model, task.training_set.batch(torch.arange(len(items))), 0).backward()
    with blamed(f"{name} failed in epoch_statistics"):
        protocol.epoch_statistics(task.model)
    task.model.eval()
    with torch.no_grad():
        if settings.task == "pixel":
            with blamed(f"The dense form of {name} failed"):
                _check_dense_form(task, name)
        with blamed(f"A probe of {name} failed"):
            _try_users_probes(task.model, inputs)


def _describe(outputs: Any) -> str:
    return str(tuple(outputs.shape)) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"


def _check_traits(task: Task, name: str) -> None:
    """Refuse a declaration that would otherwise have no effect."""
    settings, of_class = task.settings, protocol.traits_of(type(task.model))
    uses_temperature, is_ensemble = settings.model_options.uses_temperature, settings.model_entry.is_ensemble
    if (of_class.uses_temperature and not uses_temperature) or (of_class.is_ensemble and not is_ensemble):
        raise InputError(
            f"{name} returns a {type(task.model).__name__}, whose @declare counts only on what the job names. "
            f"Put the same @declare on {name}."
        )
    if uses_temperature and not protocol.modules_with(task.model, "apply_epoch_settings"):
        raise InputError(
            f"{name} declares uses_temperature, but neither it nor any of its layers has a method "
            "apply_epoch_settings(settings) to receive it. Add one."
        )
    if is_ensemble and settings.task == "reconstruction":
        raise InputError(f"{name} declares is_ensemble, which is only for classifiers. Remove it.")


def _check_members(outputs: Any, shape: tuple[int, ...], name: str) -> None:
    has_members = isinstance(outputs, Tensor) and outputs.ndim == len(shape) + 1
    if not has_members or outputs.shape[:2] + outputs.shape[3:] != shape:
        wanted = ", ".join(map(str, [*shape[:2], "members", *shape[2:]]))
        raise InputError(f"With each_member=True, {name} must return the shape ({wanted}), not {_describe(outputs)}.")


def _check_dense_form(task: Task, name: str) -> None:
    """Hold the dense form to `forward`, on the 2×3 patches of a window around a training pixel."""
    size = task.size
    dense = protocol.dense_form(task.model, size)
    if dense is None:
        return
    if not isinstance(dense, protocol.DenseForm):
        raise InputError(f"The dense_form of {name} must return a DenseForm, not a {type(dense).__name__}.")
    window = task.predictor.prepare(gather_patches(task.values, task.train_items[:1], size + 2))[0, :, :-1]
    corners = torch.cartesian_prod(torch.arange(2), torch.arange(3))
    patches = [window[:, top : top + size, left : left + size] for top, left in corners.tolist()]
    expected, found = task.model(torch.stack(patches)), dense.logits(window, *corners.unbind(1))
    if not isinstance(found, Tensor) or (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise InputError(
            f"For 6 patches, the dense form of {name} must return {expected.dtype} logits of shape "
            f"{tuple(expected.shape)}, as forward does. It returns {_describe(found)}."
        )
    # A dense form rounds differently. A misplaced patch would be off by about as much as neighbours differ.
    tolerance = 1e-4 * expected.abs().max() + 0.1 * (expected - expected[0]).abs().max()
    if expected.isfinite().all() and not (found - expected).abs().max() <= tolerance:
        raise InputError(
            f"The dense form of {name} gives other logits than its forward does on the same patches, so its scores "
            "would be wrong. Correct it, or remove the method dense_form."
        )


def _try_users_probes(model: torch.nn.Module, inputs: Tensor) -> None:
    # Our own layers' probes are left out: a model that they cannot watch still trains, and only lacks their figures.
    users = [probe for probe in protocol.create_probes(model) if not type(probe).__module__.startswith("polsweep.")]
    if users:
        with probes.watching(users):
            model(inputs)
        probes.results_of(users)
