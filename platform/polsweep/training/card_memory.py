"""Whether a GPU has room for one more run, judged by what the runs before it took."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from polsweep.training import streams

# The next run may be larger than those before it, and a test takes more than an epoch does.
_MARGIN, _SPARE_SHARE = 2, 1 / 4


class CardMemory:
    """Measures the runs of one worker. On a CPU nothing is measured, and there is always room."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_card = device, streams.is_card(device)
        self._largest_run = 0
        if self._is_card:
            torch.cuda.init()  # The statistics of memory do not start CUDA themselves.

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Note the most that the block takes. It is to build one run and train an epoch, while no other works."""
        if not self._is_card:
            yield
            return
        self.release()
        torch.cuda.reset_peak_memory_stats(self._device)
        before = torch.cuda.memory_reserved(self._device)
        yield
        self._largest_run = max(self._largest_run, torch.cuda.max_memory_reserved(self._device) - before)

    def has_room(self) -> bool:
        """Return whether another run fits. What other processes hold of the card counts as taken."""
        if not self._is_card:
            return True
        self.release()
        free, total = torch.cuda.mem_get_info(self._device)
        return free >= _MARGIN * self._largest_run + _SPARE_SHARE * total

    def release(self) -> None:
        """Give back what torch has cached, also for other processes on the card."""
        if self._is_card:
            torch.cuda.empty_cache()
