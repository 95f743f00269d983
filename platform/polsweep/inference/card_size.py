"""How much a GPU is given at once. Each call costs the host the same, so a card gains from few and large ones."""

import torch

_GIB = 2**30


def card_scale(device: torch.device) -> int:
    """Return by how much batches and regions may exceed those for a small card: 2 from 30 GiB on, and 4 from 60.

    It follows the card's whole memory, and not what is free, so that a card always rounds in the same way.
    """
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    if memory >= 60 * _GIB:
        return 4
    return 2 if memory >= 30 * _GIB else 1
