"""What an error in a worker means for its run and for the campaign."""

import errno
import textwrap
import traceback
from dataclasses import dataclass

from polsweep.errors import InputError, without_credentials

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
DISK_FULL = "The disk is full. Free some space; the same command then resumes from each run's last saved epoch."
LESS_MEMORY = "Lower train.batch_size or resources.parallel, or raise resources.gpus."


class StorageError(InputError):
    """No run can go on until the user has mended the campaign's storage."""


class WorkersLostError(RuntimeError):
    """A worker or its node died. The run itself may be sound."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_SPACE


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
        text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        reason = textwrap.shorten(without_credentials(text), 400)
        if is_disk_full(error):
            reason = DISK_FULL
        elif isinstance(error, MemoryError) or any(words in text.lower() for words in _NO_MEMORY):
            reason = f"It ran out of memory. {LESS_MEMORY}"
        return cls(reason, details, is_disk_full(error) or isinstance(error, StorageError), isinstance(error, OSError))
