"""Files and folders named in a job file."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def home_expanded(path: Path | str) -> Path:
    # Not Path.expanduser, which raises RuntimeError for an unknown user.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _make_absolute(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("base") or Path.cwd(), home_expanded(path)).absolute()


JobPath = Annotated[Path, AfterValidator(_make_absolute)]
"""This path is made absolute, starting at the validation context's `base` or else the working directory."""
