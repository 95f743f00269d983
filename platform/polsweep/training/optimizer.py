"""AdamW in a form that a CUDA graph can hold, and whose stored state suits every device."""

from typing import Any

import torch
from torch import Tensor, nn


def adamw(model: nn.Module, weight_decay: float) -> torch.optim.AdamW:
    """Return the model's optimiser. It is fused, but for complex parameters, which the fused step refuses.

    Change its rate with `set_rate`. A graph would freeze a Python number, so the rate is a tensor where torch allows.
    """
    parameters = list(model.parameters())
    groups = [
        {"params": [each for each in parameters if each.is_complex() != fused], "fused": fused}
        for fused in (True, False)
    ]
    device = parameters[0].device if parameters else torch.device("cpu")
    optimizer = torch.optim.AdamW(groups, weight_decay=weight_decay, capturable=device.type != "cpu")
    for group in optimizer.param_groups:
        if device.type != "cpu":
            group["lr"] = torch.tensor(group["lr"], dtype=torch.float32, device=device)
            group["foreach"] = not group["fused"]  # One launch then serves all complex parameters.
        elif group["fused"]:
            group["lr"] = torch.tensor(group["lr"], dtype=torch.float64)
    # Plain steps use the same form, so that they round as replayed ones do. Torch would warn of that.
    optimizer._warned_capturable_if_run_uncaptured = True
    return optimizer


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Set the learning rate, in place where it is a tensor."""
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def stored_state(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Return the moments and the counts of steps. The groups' settings depend on the device, and are left out."""
    return {"state": optimizer.state_dict()["state"]}


def load_state(optimizer: torch.optim.Optimizer, stored: dict[str, Any]) -> None:
    """Take over what `stored_state` gave on any device, and keep this optimiser's own settings."""
    optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["state"]})
