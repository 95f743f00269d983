"""The order of merit of a protocol's arms."""

from statistics import fmean

from polsweep.config.objectives import sign
from polsweep.records.results import Results
from polsweep.reporting.analysis.effects import incomparable
from polsweep.reporting.analysis.leakage import leaks_more, mean_leakage


def arm_ranks(results: Results) -> dict[tuple[str, str], int]:
    """By protocol and name, from the mean of the main test metric. Equal means share a rank.

    Only arms whose every run trained to its end, and was tested on the base's data, have one.
    """
    ranks: dict[tuple[str, str], int] = {}
    metric = f"test_{results.metric}"
    for protocol, base in results.manifest.bases().items():
        merits, base_leakage = {}, mean_leakage(results.runs(base))
        for arm in results.distinct_arms(protocol):
            runs = results.finished(arm)
            is_whole = len(runs) == len(arm.run_ids) and not any(run.cut_short for run in runs)
            # Where the base's test is clean, an arm whose test is not has sat an easier one.
            is_favoured = base_leakage.get("overlap") == 0 and leaks_more(mean_leakage(runs), base_leakage)
            is_comparable = not is_favoured and not incomparable(runs + results.runs(base), results.metric)
            if is_whole and is_comparable and arm.role != "finalist":
                merits[arm.name] = sign(metric) * fmean(run.metrics[metric] for run in runs)
        ranks |= {(protocol, name): 1 + sum(other > own for other in merits.values()) for name, own in merits.items()}
    return ranks
