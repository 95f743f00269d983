"""The error for mistakes that the user can mend, and the one that calls for a new process."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. Commands print the message without a traceback, so it names the cause and what to do."""


class GpuStateError(RuntimeError):
    """This process can no longer use its GPU. Its runs can go on in a new one, without CUDA graphs."""


def without_credentials(text: str) -> str:
    """`text` with no user, password, key or token in its URLs."""
    # A path made of a URL has lost a slash. A secret may hold '/' and '@', but in NAME/a@b there is none.
    text = re.sub(r"""(?i)(://|\bs3:/(?!/))(?=[^\s"/]*[:@])[^\s"]*@""", r"\1", text)
    return re.sub(
        r"""(?i)([?&][\w.-]*(?:key|secret|token|password|signature|credential)[\w.-]*=)[^\s&"\\]+""", r"\1***", text
    )


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or all of them if none is near."""
    choices = sorted(valid)
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.55)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
