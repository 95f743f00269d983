"""The order of merit of a protocol's arms."""

from statistics import fmean

from polsweep.reporting.effects import incomparable
from polsweep.reporting.results import Results
from polsweep.training.objectives import sign


def arm_ranks(results: Results) -> dict[tuple[str, str], int]:
    """By protocol and name, from the mean of the main test metric. Equal means share a rank.

    Only arms whose every run trained to its end, and was tested on the base's data, have one.
    """
    ranks: dict[tuple[str, str], int] = {}
    metric = f"test_{results.metric}"
    for protocol, base in results.manifest.bases().items():
        merits = {}
        for arm in results.distinct_arms(protocol):
            runs = results.finished(arm)
            is_whole = len(runs) == len(arm.run_ids) and not any(run.cut_short for run in runs)
            if is_whole and not arm.is_finalist and not incomparable(runs + results.runs(base), results.metric):
                merits[arm.name] = sign(metric) * fmean(run.metrics[metric] for run in runs)
        ranks |= {(protocol, name): 1 + sum(other > own for other in merits.values()) for name, own in merits.items()}
    return ranks
