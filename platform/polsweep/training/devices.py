"""Which GPUs torch can really compute on."""

import warnings

import torch


def gpu_problem(device: str | torch.device) -> str | None:
    """Return why torch cannot compute on a CUDA device, or None if it can.

    Only running a kernel tells. `torch.cuda.device_count` also counts cards whose driver is too old, and
    `torch.cuda.is_available` also accepts cards for which this torch has no kernels.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except Exception as error:  # Torch raises an AssertionError, a RuntimeError or errors of its own.
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
