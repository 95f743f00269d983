"""What a caption says of a campaign's budget, so that a table that is copied alone still says it."""

from collections import Counter

from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.support.phrases import listed


def _span(counts: set[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def budget(results: Results, protocol: str | None = None) -> str:
    """Return sentences on the epochs and the test sample of one protocol, or of all. Each follows a space."""
    arms = [arm for arm in results.manifest.arms if arm.role != "finalist" and protocol in (None, arm.protocol)]
    arms = [arm for arm in arms if results.runs(arm)]
    items = {"pixel": "pixels", "image": "patches"}.get(results.manifest.task, "tiles")
    first_runs = [results.runs(arm)[0] for arm in arms]
    text = ""
    if epochs := {run.settings["train.epochs"] for run in first_runs if "train.epochs" in run.settings}:
        text += " The budget is 1 epoch." if epochs == {1} else f" The budget is {_span(epochs)} epochs."
    if rounds := {run.settings["train.self_training.rounds"] for run in first_runs if run.is_self_trained}:
        text += " Self-training adds 1 round." if rounds == {1} else f" Self-training adds {_span(rounds)} rounds."
    if sampled := [arm for arm, run in zip(arms, first_runs, strict=True) if run.subsampled]:
        sizes = {_test_items(results.runs(arm)) for arm in sampled}
        protocols = dict.fromkeys(arm.protocol for arm in sampled)
        if sampled == arms:
            which = ""
        elif sampled == [arm for arm in arms if arm.protocol in protocols]:
            which = f" under {listed(protocols)}"
        else:
            which = f" in the case of {listed(arm.title for arm in sampled)}"
        text += f" Tested on a seeded subsample of {_span(sizes)} {items}{which}."
    return text


def _test_items(runs: list[Record]) -> int:
    """Return how many items one seed tests, over all its folds."""
    by_seed = Counter[int]()
    for run in runs:
        by_seed[run.seed] += run.config["items"]["test"]
    return max(by_seed.values())
