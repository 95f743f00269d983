"""How torch's threads share the cores with those of our CPU kernels."""

import os


def limit_spinning() -> None:
    """Call it before torch is imported. Its idle threads would otherwise spin on cores that a kernel needs."""
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
