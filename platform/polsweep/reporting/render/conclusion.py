"""What a campaign found, in sentences."""

from typing import Any

import pandas as pd

from polsweep.records.manifest import MAIN
from polsweep.records.results import Results
from polsweep.reporting.analysis.effects import NO_VERDICT
from polsweep.reporting.analysis.leakage import leaks_more
from polsweep.reporting.render import published as comparison
from polsweep.reporting.wording import label, mean_and_spread, number, setting, title
from polsweep.support.phrases import counted, listed, percentage

_SPLITS = {"blocks": "a block split", "random": "a random split", "mask": "the split of a mask"}


def _rows(table: pd.DataFrame, protocol: str, arm: str) -> list[dict[Any, Any]]:
    chosen = (table["protocol"] == protocol) & ((table["arm"] == arm) | table["arm"].str.endswith(f": {arm}"))
    return table[chosen].to_dict("records")


def findings(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    manifest, metric, sentences = results.manifest, f"test_{results.metric}", []
    for protocol, base in manifest.bases().items():
        row, leaks = _rows(tables["summary"], protocol, base.name)[0], _rows(tables["leakage"], protocol, base.name)
        if not row["runs"]:
            continue
        model, seeds = results.finished(base)[0].settings["model.name"], f"{row['runs']} seed{'s' * (row['runs'] > 1)}"
        opening = "" if protocol == MAIN else f"Under {protocol}: "
        score = f"{label(metric)} of {mean_and_spread(row, metric)}"
        subject = model if base.name == model else f"{model} ({base.name})"
        sentences.append(f"{opening}{subject} has a {score} over {seeds}, on {_SPLITS[leaks[0]['kind']]}.")
        every_arm = tables["leakage"][tables["leakage"]["protocol"] == protocol]
        sentences.append(_leak_sentence(leaks[0], every_arm, _rows(tables["summary"], protocol, "nearest-label")))
        if protocol == MAIN and base.trials and manifest.studies:
            chosen = ", ".join(f"{key} = {setting(value)}" for key, value in base.changes.items())
            sentences.append(f"A search of {base.trials} trials chose {chosen}, on validation data alone.")
    effects = tables["effects"]
    openings = {"better": "Better than the base", "worse": "Worse than the base", "not resolved": "Not resolved"}
    for verdict, opening in openings.items():
        rows = effects[effects["verdict"] == verdict].sort_values("effect", key=abs, ascending=False).to_dict("records")
        if rows:
            arms = (f"{title(row)} ({number(row['effect'], metric, signed=True)})" for row in rows)
            sentences.append(f"{opening}: {listed(arms)}.")
    for note, group in effects[effects["verdict"].isin([NO_VERDICT, "identical"])].groupby("note", sort=False):
        sentences.append(f"No verdict for {listed(map(title, group.to_dict('records')))}: {note}.")
    if not any(results.finished(base) for base in manifest.bases().values()):
        searched = manifest.studies and manifest.complete
        sentences.insert(
            0, "The search found no winner, so nothing was ablated." if searched else "The base has no finished run."
        )
    return sentences


def _overlap_sentence(base: dict[Any, Any], arms: pd.DataFrame) -> str:
    """Say how test patches overlap training patches, in words that hold for every one of a protocol's `arms`."""
    if arms["overlap"].max() == 0:
        return "No test patch overlaps a training patch"
    others = [row for row in arms.to_dict("records") if leaks_more({"overlap": row["overlap"]}, base)]
    named = listed(f"{row['arm']} ({percentage(row['overlap'])})" for row in others)
    if base["overlap"] == 0:
        return f"Test patches overlap a training patch in {named}, though none does in the base"
    sentence = f"In the base, {percentage(base['overlap'])} of test patches overlap a training patch"
    return f"{sentence}, and more do in {named}" if others else sentence


def _leak_sentence(leak: dict[Any, Any], arms: pd.DataFrame, nearest: list[dict[Any, Any]]) -> str:
    if pd.isna(leak["overlap"]):
        return "The patches' positions are unknown, so their overlap with training patches could not be measured."
    distance = counted(round(leak["median_distance"]), "pixel")
    sentence = f"{_overlap_sentence({'overlap': leak['overlap']}, arms)}; "
    sentence += f"the median distance to training data is {distance}."
    if (most := arms["val_overlap"].max()) > 0:
        sentence += f" Up to {percentage(most)} of an arm's test patches overlap a validation patch."
    elif most == 0:
        sentence += " No test patch overlaps a validation patch."
    if nearest and nearest[0]["runs"]:
        score = number(nearest[0]["test_oa_mean"])
        sentence += f" Copying the nearest training pixel's label, with no radar data, scores {score}."
    return sentence


def cautions(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    """What limits the findings."""
    runs, sentences = tables["runs"], comparison.cautions(results)
    if not results.manifest.complete:
        sentences.append("The campaign has not ended. Run its job again to finish it.")
    counts = runs["status"].value_counts()
    for status in counts.index.intersection(["diverged", "failed"]):
        sentences.append(f"{counts[status]} run(s) {status}, and are in no mean.")
    if runs["cut_short"].any():
        sentences.append(f"A time limit cut {runs['cut_short'].sum()} run(s) short; their arms are marked †.")
    if lost := [run.run_id for run in results.records if run.has_lost_history]:
        sentences.append(f"These runs have lost their history.json, and with it their curves: {listed(lost)}.")
    tested = [run for run in results.records if run.shows("test")]
    if any(run.subsampled and "test_sample" not in run.config["versions"] for run in tested):
        sentences.append(
            "These test scores come from a subsample whose classes are weighted unlike the test region's, so they may "
            "be off by points. Run the job again to score it anew."
        )
    if not results.manifest.job and len(results.manifest.bases()) > 1:
        sentences.append("Arms on different scenes or kinds of split are listed, but not set against one another.")
    for arm in results.manifest.arms:
        for run in results.runs(arm)[: arm.stage != "control"]:
            asked = run.settings.get("split.train", 0) * run.settings.get("split.scale", 1)
            if run.config["train_share"] < 0.8 * asked:
                got = f"{run.config['train_share']:.1%} of the labels, not the {asked:.1%} asked for"
                sentences.append(f"{arm.title} trains on {got}: the training region holds no more.")
    consequences = {
        "train": "so no model can predict them",
        "val": "so they steer no choice",
        "test": "so AA and F1 are means over the other classes",
    }
    for part, consequence in consequences.items():
        for (protocol, names), _ in tables["leakage"].groupby(["protocol", f"{part}_missing"], sort=False):
            where = "" if protocol == MAIN else f" under {protocol}"
            sentences.append(f"Classes missing from the {label(f'{part}_data')}{where}, {consequence}: {names}.")
    return sentences
