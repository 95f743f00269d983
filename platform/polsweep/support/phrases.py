"""Small pieces of English that messages and reports share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in '1 seed' and '3 seeds'."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def percentage(share: float) -> str:
    """Return a share in percent with one decimal. One that is not zero never reads as zero."""
    return "under 0.1%" if 0 < share < 0.05 else f"{share:.1f}%"


def byte_size(count: float) -> str:
    """Return a number of bytes with two or three figures, as in '3.4 MB' and '120 kB'."""
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:.1f} {unit}" if count < 9.95 * scale else f"{count / scale:,.0f} {unit}"


def duration(seconds: float) -> str:
    """Return a rough span of time, as in '40 s', '25 min' and '3.5 h'."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    hours = seconds / 3600
    return f"{hours:.2g} h" if hours < 72 else f"{hours / 24:,.0f} days"


def listed(names: Iterable[str], most: int = 8) -> str:
    """Return the first `most` names, and how many more there are."""
    names = list(names)
    return "; ".join(names[:most]) + (f"; and {len(names) - most} more" if len(names) > most else "")
