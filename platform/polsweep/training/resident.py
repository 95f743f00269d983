"""A run's data on its device. It stays there for the next runs of the process, and runs side by side share it."""

from functools import cached_property
from weakref import WeakValueDictionary

import torch

from polsweep.data.labelled import LabelledScene
from polsweep.data.sampling.patches import HeldTensors, shared_tensor
from polsweep.training.spec import Data


class Resident:
    """Holds the tensors that steps read of some data. Never write to them."""

    def __init__(self, data: Data, device: torch.device) -> None:
        self._data, self._device = data, device
        self.labels = shared_tensor(data.labels).flatten().to(device)

    @cached_property
    def values(self) -> HeldTensors:
        """A scene's values."""
        assert isinstance(self._data, LabelledScene)
        return HeldTensors.of(self._data.values, self._device)


# A resident holds its data, so no other data can have that id while it is listed.
_in_use: WeakValueDictionary[tuple[int, torch.device], Resident] = WeakValueDictionary()
_latest: list[Resident] = []


def resident(data: Data, device: torch.device) -> Resident:
    """Return the data on the device. Besides what runs still hold, only the latest data is kept there."""
    if device.type == "cpu":  # Nothing is copied, so nothing is worth keeping.
        return Resident(data, device)
    found = _in_use.get((id(data), device))
    _latest.clear()
    if found is None:
        found = _in_use[id(data), device] = Resident(data, device)
    _latest.append(found)
    return found
