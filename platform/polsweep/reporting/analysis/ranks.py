"""The order of merit of a protocol's arms: their ranks, the `pairs` table, and the groups that are tied."""

from itertools import combinations
from statistics import fmean
from string import ascii_lowercase
from typing import Any

from polsweep.config.objectives import sign
from polsweep.records.results import Results
from polsweep.reporting.analysis.leakage import mean_leakage, runs_leak_more
from polsweep.reporting.analysis.pooling import seed_metrics
from polsweep.reporting.analysis.statistics import LEVEL, all_pairs_level
from polsweep.reporting.analysis.verdicts import difference, incomparable

ArmKey = tuple[str, str]
"""An arm's protocol and name."""

# Each group of the arms that are paired has a letter.
_MOST_PAIRED = len(ascii_lowercase)


def arm_ranks(results: Results) -> dict[ArmKey, int]:
    """Return each arm's rank by the mean of the main test metric, best first. Equal means share a rank.

    Only arms whose every run trained to its end, and was tested on the base's data, have one.
    """
    ranks: dict[ArmKey, int] = {}
    metric = f"test_{results.metric}"
    for protocol, base in results.manifest.bases().items():
        merits, of_base = {}, results.runs(base)
        is_clean = mean_leakage([run.config for run in of_base]).get("overlap") == 0
        for arm in results.distinct_arms(protocol):
            runs = results.finished(arm)
            is_whole = len(runs) == len(arm.runs) and not any(run.cut_short for run in runs)
            # Where the base's test is clean, an arm whose test is not has sat an easier one.
            is_fair = not (is_clean and runs_leak_more(runs, of_base)) and not incomparable(
                runs + of_base, results.metric
            )
            if is_whole and is_fair and arm.role != "finalist":
                merits[arm.name] = sign(metric) * fmean(found[metric] for found in seed_metrics(results, arm).values())
        for name in sorted(merits, key=merits.__getitem__, reverse=True):
            ranks[protocol, name] = 1 + sum(other > merits[name] for other in merits.values())
    return ranks


def pair_rows(results: Results, ranks: dict[ArmKey, int]) -> list[dict[str, Any]]:
    """Return each of a protocol's best ranked arms minus each one below it.

    The pairs of its arms are one family of comparisons, and the pairs with a control another.
    """
    by_key, rows = {(arm.protocol, arm.name): arm for arm in results.manifest.arms}, []
    for protocol in results.manifest.bases():
        arms = [by_key[key] for key in ranks if key[0] == protocol][:_MOST_PAIRED]
        pairs = list(combinations(arms, 2))
        with_control = [pair for pair in pairs if any(arm.role == "control" for arm in pair)]
        of_arms = all_pairs_level(sum(arm.role != "control" for arm in arms))
        for arm, other in pairs:
            level = LEVEL ** (1 / len(with_control)) if (arm, other) in with_control else of_arms
            found = difference(results, arm, other)
            rows.append(
                {"protocol": protocol, "arm": arm.name, "other": other.name} | found.columns(results, level, level)
            )
    return rows


def tied_groups(pairs: list[dict[str, Any]], verdict: str) -> dict[ArmKey, str]:
    """Return letters for the paired arms, such that no two that share a letter differ by that column of `pairs`."""
    groups: dict[ArmKey, str] = {}
    for protocol in dict.fromkeys(row["protocol"] for row in pairs):
        rows = [row for row in pairs if row["protocol"] == protocol]
        if not any(f"{verdict.removesuffix('verdict')}low" in row for row in rows):
            continue
        names = list(dict.fromkeys(name for row in rows for name in (row["arm"], row["other"])))
        differing = {(row["arm"], row["other"]) for row in rows if row[verdict] in ("better", "worse")}
        letters, covered = iter(ascii_lowercase), 0
        for start in range(len(names)):
            stop = start + 1
            while stop < len(names) and not any((name, names[stop]) in differing for name in names[start:stop]):
                stop += 1
            if stop > covered:
                letter, covered = next(letters), stop
                groups |= {(protocol, name): groups.get((protocol, name), "") + letter for name in names[start:stop]}
    return groups
