"""What a campaign found, in sentences."""

from statistics import fmean
from typing import Any

import pandas as pd

from polsweep.records.manifest import MAIN, Arm
from polsweep.records.results import Results
from polsweep.reporting.analysis.leakage import leaks_more
from polsweep.reporting.analysis.verdicts import IDENTICAL, NO_VERDICT, NOT_RESOLVED
from polsweep.reporting.render import published as comparison
from polsweep.reporting.wording import interval, label, mean_and_spread, number, setting, title
from polsweep.support.phrases import counted, listed, percentage

_SPLITS = {"blocks": "a block split", "random": "a random split", "mask": "the split of a mask"}
_OPENINGS = {
    "better": "Better than the base",
    "worse": "Worse than the base",
    "equivalent": "Equivalent to the base",
    NOT_RESOLVED: "Not resolved",
}


def _rows(table: pd.DataFrame, protocol: str, arm: str) -> list[dict[Any, Any]]:
    chosen = (table["protocol"] == protocol) & ((table["arm"] == arm) | table["arm"].str.endswith(f": {arm}"))
    return table[chosen].to_dict("records")


def findings(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    """Return what the campaign found: each protocol's base, its ranking and its leakage, and then the verdicts."""
    manifest, sentences = results.manifest, []
    for protocol, base in manifest.bases().items():
        if not results.whole_seeds(base):
            continue
        summary, leakage = (tables[name][tables[name]["protocol"] == protocol] for name in ("summary", "leakage"))
        sentences.append(_score_sentence(results, base, _rows(summary, protocol, base.name)[0]))
        sentences += _ranking_sentences(results, summary)
        nearest = _rows(summary, protocol, "nearest-label")
        sentences.append(_leak_sentence(_rows(leakage, protocol, base.name)[0], leakage, nearest))
        if protocol == MAIN:
            sentences += _search_sentences(results)
    sentences += _verdict_sentences(results, tables["effects"]) + _tuning_sentences(results)
    if not any(results.whole_seeds(base) for base in manifest.bases().values()):
        has_no_winner = manifest.complete and any(not study.choice for study in manifest.studies[:1])
        sentences.insert(0, "The search found no winner." if has_no_winner else "The base has no finished seed.")
    return sentences


def _score_sentence(results: Results, base: Arm, row: dict[Any, Any]) -> str:
    settings, metric = results.finished(base)[0].settings, f"test_{results.metric}"
    model, split = settings["model.name"], _SPLITS.get(settings["split.kind"])
    if split is None:
        is_by_field = settings["split.by"] == "field" and settings["task"] == "pixel"
        split = f"{settings['split.folds']} folds of {'whole fields' if is_by_field else 'blocks'}"
        if settings["split.by"] == "scene":
            split = f"{settings['split.folds']} scenes, each left out in turn"
    opening = "" if base.protocol == MAIN else f"Under {base.protocol}: "
    subject = model if base.name == model else f"{model} ({base.name})"
    sentence = f"{opening}{subject} has a {label(metric)} of {mean_and_spread(row, metric)}"
    sentence += f" over {counted(row['seeds'], 'seed')}, on {split}."
    if settings["split.kind"] == "folds" and pd.notna(row["low"]):
        sentence += f" On new ground like this, expect {interval(row, '', metric)}."
    return sentence


def _ranking_sentences(results: Results, summary: pd.DataFrame) -> list[str]:
    ranked, metric = summary[summary["rank"].notna()].sort_values("rank"), f"test_{results.metric}"
    if (ranked["stage"] != "control").sum() < 2:
        return []
    places = (
        f"{row['rank']}. {row['arm']} ({number(row[f'{metric}_mean'], metric)})" for row in ranked.to_dict("records")
    )
    return [f"Ranking: {listed(places, 12)}."]


def _search_sentences(results: Results) -> list[str]:
    sentences = []
    for study in results.manifest.studies:
        for trial in study.trials:
            if study.choice and trial.run_id == study.choice.winner:
                chosen = ", ".join(f"{key} = {setting(value)}" for key, value in trial.point.items())
                whose = f" for {results.manifest.tuned_arm(study)}" if len(results.manifest.studies) > 1 else ""
                sentences.append(
                    f"A search of {len(study.trials)} trials{whose} chose {chosen}, on validation data alone."
                )
    return sentences


def _verdict_sentences(results: Results, effects: pd.DataFrame) -> list[str]:
    sentences = []
    for on_scene, opening in _OPENINGS.items():
        for elsewhere in dict.fromkeys([on_scene, *_OPENINGS]):
            rows = effects[(effects["scene_verdict"] == on_scene) & (effects["verdict"] == elsewhere)]
            ordered = rows.sort_values("effect", key=abs, ascending=False).to_dict("records")
            where = "on this scene and on new ground"
            if elsewhere != on_scene:
                where = f"on this scene, but {elsewhere} on new ground"
            if arms := listed(
                f"{title(row)} ({number(row['effect'], results.metric, signed=True)})" for row in ordered
            ):
                sentences.append(f"{opening} {where}: {arms}.")
    for note, group in effects[effects["verdict"].isin([NO_VERDICT, IDENTICAL])].groupby("note", sort=False):
        sentences.append(f"No verdict for {listed(map(title, group.to_dict('records')))}: {note}.")
    return sentences


def _tuning_sentences(results: Results) -> list[str]:
    """Say so wherever arms that are set against one another had searches of different sizes."""
    sentences: dict[str, None] = {}
    for protocol in results.manifest.bases():
        by_trials: dict[int, list[str]] = {}
        for arm in results.manifest.arms:
            if arm.protocol == protocol and arm.role in ("base", "arm") and not arm.same_as:
                by_trials.setdefault(arm.trials, []).append(arm.name)
        budgets = [
            f"{counted(trials, 'trial') if trials else 'no search of its own'} for {listed(names)}"
            for trials, names in sorted(by_trials.items(), reverse=True)
        ]
        if len(budgets) > 1 and (protocol == MAIN or not results.manifest.job):
            advice = "That favours the more tuned; search.each_arm gives all the same budget."
            sentences[f"Tuning was unequal: {', and '.join(budgets)}. {advice}"] = None
    return list(sentences)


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
    sentence = f"{_overlap_sentence({'overlap': leak['overlap']}, arms)}; "
    if pd.isna(leak["median_distance"]):
        sentence += "all training data lies in other scenes."
    else:
        sentence += f"the median distance to training data is {counted(round(leak['median_distance']), 'pixel')}."
    if (most := arms["val_overlap"].max()) > 0:
        sentence += f" Up to {percentage(most)} of an arm's test patches overlap a validation patch."
    elif most == 0:
        sentence += " No test patch overlaps a validation patch."
    if pd.notna(leak["in_trained_field"]):
        sentence += (
            f" Of the base's test pixels, {percentage(leak['in_trained_field'])} lie in a field that also trained."
        )
    if nearest and nearest[0]["seeds"]:
        score = number(nearest[0]["test_oa_mean"])
        sentence += f" Copying the nearest training pixel's label, with no radar data, scores {score}."
    return sentence


def cautions(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    """Return what limits the findings."""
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
        if arm.role in ("base", "arm") and (trained := results.runs(arm)):
            asked = trained[0].settings.get("split.train", 0) * trained[0].settings.get("split.scale", 1)
            # Folds keep a fifth and their buffers out of training, so a large share means all that is left.
            is_meant = trained[0].fold is None or asked < 0.5
            if is_meant and (share := fmean(run.config["train_share"] for run in trained)) < 0.8 * asked:
                got = f"{share:.1%} of the labels, not the {asked:.1%} asked for"
                sentences.append(f"{arm.title} trains on {got}: the training region holds no more.")
    for (protocol, names), _ in tables["leakage"].groupby(["protocol", "cut_classes"], sort=False):
        where = "" if protocol == MAIN else f" under {protocol}"
        sentences.append(
            f"Classes with one usable field{where}, which was cut to both train and test them: {names}. "
            "Their scores do not speak of new fields."
        )
    consequences = {
        "train": "so the runs that lack them cannot predict them",
        "val": "so they steer no choice",
        "test": "so AA and F1 are means over the other classes",
    }
    for part, consequence in consequences.items():
        for (protocol, names), _ in tables["leakage"].groupby(["protocol", f"{part}_missing"], sort=False):
            where = "" if protocol == MAIN else f" under {protocol}"
            sentences.append(f"Classes missing from the {label(f'{part}_data')}{where}, {consequence}: {names}.")
    return sentences
