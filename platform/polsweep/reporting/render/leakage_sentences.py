"""What the conclusion says of leakage, in words that hold for every arm."""

from typing import Any

import pandas as pd

from polsweep.records.results import Results
from polsweep.reporting.analysis.leakage import leaks_more
from polsweep.reporting.wording import number, row_of
from polsweep.support.phrases import listed, percentage


def leakage_sentences(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    """Return one paragraph for all the protocols whose test patches overlap no training patch, and one for each other.

    A paragraph names its protocols unless it speaks of all.
    """
    leakage = tables["leakage"]
    bases = {protocol: base for protocol, base in results.manifest.bases().items() if results.whole_seeds(base)}
    clean = [protocol for protocol in bases if leakage[leakage["protocol"] == protocol]["overlap"].max() == 0]
    groups = [[protocol] for protocol in bases if protocol not in clean]
    paragraphs = []
    for protocols in [clean, *groups] if clean else groups:
        arms = leakage[leakage["protocol"].isin(protocols)]
        text = _leakage(row_of(arms, bases[protocols[0]]), arms)
        if len(protocols) == 1:
            text += _position_alone(results, protocols[0], tables["summary"])
        if len(protocols) < len(results.manifest.bases()):
            text = f"Under {listed(protocols)}: {text[0].lower()}{text[1:]}"
        paragraphs.append(text)
    return [*paragraphs, _self_training(results)]


def _self_training(results: Results) -> str:
    """Say which arms have read radar values without labels, and what their scores then speak of."""
    reading, not_reading = list[str](), list[str]()
    for arm in results.manifest.arms:
        for run in results.runs(arm)[:1]:
            if run.is_self_trained and arm.role in ("base", "arm"):
                reads_test_area = run.settings.get("train.self_training.reads_held_out_scene", True)
                (reading if reads_test_area else not_reading).append(arm.title)
    sentences = []
    if reading:
        sentences.append(
            f"Self-training (§) let {listed(reading)} learn from the radar values of the test area, though from none "
            "of its labels. Such a score holds for mapping this scene, and not for one that the model has not read."
        )
    if not_reading:
        sentences.append(f"Self-training (§) let {listed(not_reading)} read the training scenes only.")
    return " ".join(sentences)


def _leakage(base: dict[Any, Any], arms: pd.DataFrame) -> str:
    if pd.isna(base["overlap"]):
        return "The patches' positions are unknown, so their overlap with training patches could not be measured."
    text = _overlap({"overlap": base["overlap"]}, arms)
    if (most := arms["val_overlap"].max()) > 0:
        text += f" Up to {percentage(most)} of an arm's test patches overlap a validation patch."
    if (most := arms["in_trained_field"].max()) > 0:
        text += f" Up to {percentage(most)} of an arm's test pixels lie in a field that also trained."
    return text


def _overlap(base: dict[str, float], arms: pd.DataFrame) -> str:
    if arms["overlap"].max() == 0:
        return "No test patch overlaps a training patch."
    others = [row for row in arms.to_dict("records") if leaks_more({"overlap": row["overlap"]}, base)]
    named = listed(f"{row['arm']} ({percentage(row['overlap'])})" for row in others)
    if base["overlap"] == 0:
        return f"Test patches overlap a training patch in {named}, though none does in the base."
    sentence = f"In the base, {percentage(base['overlap'])} of test patches overlap a training patch"
    return f"{sentence}, and more do in {named}." if others else f"{sentence}."


def _position_alone(results: Results, protocol: str, summary: pd.DataFrame) -> str:
    for arm in results.distinct_arms(protocol):
        if results.runs(arm)[0].settings["model.name"] == "nearest-label":
            score = number(row_of(summary, arm)["test_oa_mean"])
            return f" Copying the nearest training pixel's label, with no radar data, scores {score}."
    return ""
