"""Files and folders named in a job file."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def _make_absolute(path: Path, info: ValidationInfo) -> Path:
    base = (info.context or {}).get("base") or Path.cwd()
    # Not Path.expanduser, which raises RuntimeError for an unknown user.
    return Path(base, os.path.expanduser(path)).absolute()  # noqa: PTH111


JobPath = Annotated[Path, AfterValidator(_make_absolute)]
"""An absolute path. A relative one is taken from the validation context's `base`, or else the working directory."""
