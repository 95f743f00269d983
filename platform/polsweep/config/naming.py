"""The one rule for what enters the name of a run or a study.

A name is a hash of settings. A key that is marked `ADDED` is left out of it while it has its default, which must mean
what polsweep did before the key existed. So a new key renames nothing that is stored. A run's name also leaves out the
keys that do not reach that run.
"""

import hashlib
import json
from typing import Any

from polsweep.support.section import ADDED, Section


def fingerprint(content: Any) -> str:
    """Return the name for JSON content.

    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1})
    True
    """
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def named_keys(section: Section, **options: Any) -> dict[str, Any]:
    """Return the keys of a section that enter a name, as JSON. The `options` are those of `model_dump`."""
    fields = type(section).model_fields
    return {
        key: value
        for key, value in section.model_dump(mode="json", **options).items()
        if ADDED not in fields[key].metadata or getattr(section, key) != fields[key].default
    }
