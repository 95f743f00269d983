"""How much an arm's test patches overlap the patches that it trained and validated on."""

from collections.abc import Mapping
from statistics import fmean

from polsweep.records.run_record import Record


def mean_leakage(runs: list[Record]) -> dict[str, float]:
    """Return each measure of leakage as a mean over those of the `runs` that have it."""
    measured = [run.config["leakage"] for run in runs]
    names = dict.fromkeys(name for found in measured for name in found)
    return {name: fmean(found[name] for found in measured if name in found) for name in names}


def leaks_more(ours: Mapping[str, float], theirs: Mapping[str, float]) -> bool:
    """Return whether more of our test patches than of theirs overlap a patch that was learnt from, as printed."""
    # Overlap with validation patches counts only where it exceeds that with training patches.
    for names in (["overlap"], ["overlap", "val_overlap"]):
        own, other = (max(found.get(name, 0) for name in names) for found in (ours, theirs))
        if round(own, 1) > round(other, 1) or own > other == 0:
            return True
    return False
