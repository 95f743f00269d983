"""What an error in a worker means for its run and for the campaign."""

import errno
import re
import textwrap
import traceback
from dataclasses import dataclass

from polsweep.errors import InputError, without_credentials

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "_status_alloc_failed")
DISK_FULL = "The disk is full. Free some space; the same command then resumes from each run's last saved epoch."
LESS_MEMORY = "Lower train.batch_size or resources.parallel, or raise resources.gpus."
MOST_ATTEMPTS = 3
# NCCL gives the cause of an error last, after some 300 characters of generalities.
_LONGEST_TEXT = 1000
PEER_IS_GONE = re.compile("by peer|remote process exited", re.IGNORECASE)


class StorageError(InputError):
    """No run can go on until the user has mended the campaign's storage."""


class WorkersLostError(RuntimeError):
    """A worker or its node died. The run itself may be sound."""


class CommunicationError(WorkersLostError):
    """NCCL or Gloo failed between the workers of a run. The message is theirs."""


def error_text(error: BaseException) -> str:
    """Return an error's message on one line, without credentials."""
    is_plain = isinstance(error, InputError | WorkersLostError)
    text = str(error) if is_plain else f"{type(error).__name__}: {error}"
    return textwrap.shorten(without_credentials(text), _LONGEST_TEXT)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_SPACE


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in _NO_MEMORY)


@dataclass(frozen=True)
class Fault:
    """It fails its run, unless it `ends_campaign`, or `may_pass` if the run is tried again."""

    reason: str
    details: str = ""
    ends_campaign: bool = False
    may_pass: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        details = without_credentials("".join(traceback.format_exception(error)))
        reason = error_text(error)
        if is_disk_full(error):
            reason = DISK_FULL
        elif is_out_of_memory(error):
            reason = f"It ran out of memory. {LESS_MEMORY} The error was: {reason}"
        elif isinstance(error, CommunicationError):
            advice = "Check the network, and the interface that NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME names."
            if PEER_IS_GONE.search(reason):
                advice = "One of them died, or the network between them failed."
            reason = f"Its workers could not communicate. {advice} The error was: {reason}"
        ends_campaign = is_disk_full(error) or isinstance(error, StorageError)
        return cls(reason, details, ends_campaign, may_pass=isinstance(error, OSError | CommunicationError))

    @classmethod
    def of_death(cls, error: BaseException) -> "Fault":
        """The fault of a run whose worker has died again and again. Ray's account of the last death is kept."""
        reason = f"Its worker died {MOST_ATTEMPTS} times in a row, most likely for lack of memory. {LESS_MEMORY}"
        return cls(reason, cls.of(error).details, may_pass=True)
