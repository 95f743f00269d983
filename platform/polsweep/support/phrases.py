"""Small pieces of English that messages and reports share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in '1 seed' and '3 seeds'."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def percentage(share: float) -> str:
    """Return a share in percent with one decimal. One that is not zero never reads as zero."""
    return "under 0.1%" if 0 < share < 0.05 else f"{share:.1f}%"


def listed(names: Iterable[str], most: int = 8) -> str:
    """Return the first `most` names, and how many more there are."""
    names = list(names)
    return "; ".join(names[:most]) + (f"; and {len(names) - most} more" if len(names) > most else "")
