"""One step of the user's model and loss, so that a mistake in them shows before any worker starts."""

import torch

from polsweep.errors import InputError
from polsweep.training.spec import RunSpec
from polsweep.training.tasks import TASK_TYPES
from polsweep.user_code.loading import blamed, portable


def try_one_step(spec: RunSpec) -> None:
    settings = spec.settings
    task, name = TASK_TYPES[settings.task](spec, torch.device("cpu")), portable(settings.model["name"])
    items = task.train_items[:2]
    inputs = task.inputs(items)
    with blamed(f"{name} failed on a complex64 input of shape {tuple(inputs.shape)}"):
        outputs = task.model(inputs)
        if not isinstance(outputs, torch.Tensor) or outputs.shape != task.output_shape(items):
            found = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else f"a {type(outputs).__name__}"
            raise InputError(
                f"For an input of shape {tuple(inputs.shape)}, the {settings.task} task needs one tensor of shape "
                f"{task.output_shape(items)}, but {name} returns {found}."
            )
        if not settings.model_entry.is_fitted:
            task.summed_loss(task.model, items, 0).backward()
