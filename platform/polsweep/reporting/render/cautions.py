"""What limits a campaign's findings: the sentences of the report's warning box."""

from collections.abc import Iterator
from statistics import fmean

import pandas as pd

from polsweep.records.manifest import MAIN
from polsweep.records.results import Results
from polsweep.reporting.analysis.published import departures, quoted
from polsweep.reporting.wording import label
from polsweep.support.phrases import counted, listed

_CONSEQUENCES = {
    "train": "so the runs that lack them cannot predict them",
    "val": "so they steer no choice",
    "test": "so AA and F1 are means over the other classes",
}


def cautions(results: Results, tables: dict[str, pd.DataFrame]) -> list[str]:
    """Return every warning: of the published figures, of the runs and their files, and of the splits."""
    return [
        *_of_published_figures(results),
        *_of_unfinished_runs(results),
        *_of_fewer_seeds(results),
        *_of_missing_runs(results),
        *_of_lost_files(results),
        *_of_splits(results),
        *_of_classes(tables["leakage"]),
    ]


def _of_published_figures(results: Results) -> Iterator[str]:
    published = quoted(results)
    if published is None:
        return
    for kind, keys in departures(published).items():
        yield f"The {kind} differs from that of the published figures: {listed(keys)}."
    for difference in published.differences:
        yield f"Unlike the paper: {difference}"
    for doubt in published.unsound:
        whose = f" of {listed(doubt.arms, 12)}" if doubt.arms else ""
        yield f"‡ The published figures{whose} are unsound. {doubt.why}"


def _of_unfinished_runs(results: Results) -> Iterator[str]:
    if not results.manifest.complete:
        yield "The campaign has not ended. If it was stopped, run its job again to finish it."
    for status in ("diverged", "failed"):
        if runs := [run for run in results.records if run.status == status]:
            arms = listed(dict.fromkeys(run.arm.title for run in runs))
            yield f"{counted(len(runs), 'run')} {status}, in: {arms}. No mean includes such a run."
    if runs := [run for run in results.records if run.cut_short]:
        yield f"A time limit cut {counted(len(runs), 'run')} short. Their arms are marked †."


def _of_fewer_seeds(results: Results) -> Iterator[str]:
    bases, fewer = results.manifest.bases(), []
    for arm in results.manifest.arms:
        if arm.role != "finalist" and arm.protocol in bases:
            seeds, of_base = ({run.seed for run in each.runs} for each in (arm, bases[arm.protocol]))
            if seeds < of_base:
                fewer.append(f"{arm.title} ({len(seeds)} of {len(of_base)})")
    if fewer:
        yield (
            f"Fewer seeds than the base: {listed(fewer, 12)}. Some seeds draw harder splits than others, which moves "
            "a mean and its rank. An effect is paired on the shared seeds, so judge these arms by that."
        )


def _of_missing_runs(results: Results) -> Iterator[str]:
    """Name each run of the manifest whose folder, or whose result in a campaign that has ended, is gone."""
    manifest = results.manifest
    present = {run.run_id for run in results.records if not (manifest.complete and run.status == "unfinished")}
    missing = {}
    for arm in reversed(manifest.arms):
        for run in arm.runs:
            if run.run_id not in present:
                fold = "" if run.fold is None else f", fold {run.fold}"
                missing[run.run_id] = f"{arm.title}, seed {run.seed}{fold} ({run.run_id})"
    if missing:
        yield (
            f"Missing from runs/: {listed(sorted(missing.values()))}. An arm that lacks a run has no rank, and its "
            "scores are of its whole seeds only. Run the job again to train what is missing."
        )
    known = {run.run_id for run in results.records} | missing.keys()
    trials = [
        f"trial {trial.number} for {manifest.tuned_arm(study)} ({trial.run_id})"
        for study in manifest.studies
        for trial in study.trials
        if trial.run_id not in known
    ]
    if trials:
        yield f"Missing from runs/: {listed(trials)}. The search still has their scores, but not their curves."


def _of_lost_files(results: Results) -> Iterator[str]:
    if lost := [run.run_id for run in results.records if run.has_lost_history]:
        yield f"These runs have lost their history.json, and with it their curves: {listed(lost)}."
    tested = [run for run in results.records if run.status == "finished" and run.shows("test")]
    files = {run.run_id: run.folder.file_names() for run in tested}
    if lost := [run.run_id for run in tested if "test.npz" not in files[run.run_id]]:
        yield f"These runs have lost their test.npz, and with it their pictures: {listed(lost)}."
    if lost := [run.run_id for run in tested if run.arm.role != "control" and "model.pt" not in files[run.run_id]]:
        yield f"These runs have lost their model.pt, and cannot predict: {listed(lost)}."
    for protocol, base in results.manifest.bases().items():
        runs = results.runs(base)
        has_scene = runs and runs[0].settings["task"] != "image" and "data.dataset" not in runs[0].settings
        if has_scene and not any(run.folder.maps_file.exists() for run in runs):
            where = "" if protocol == MAIN else f" under {protocol}"
            yield (
                f"There are no maps{where}: the scene's picture lay in runs/{base.run_ids[0]}/maps.npz. "
                "Run the job again to restore it."
            )


def _of_splits(results: Results) -> Iterator[str]:
    tested = [run for run in results.records if run.shows("test")]
    if any(run.subsampled and "test_sample" not in run.config["versions"] for run in tested):
        yield (
            "These test scores come from a subsample whose classes are weighted unlike the test region's, so they may "
            "be off by points. Run the job again to score it anew."
        )
    if not results.manifest.job and len(results.manifest.bases()) > 1:
        yield "Arms on different scenes or kinds of split are listed, but not set against one another."
    arms_by_shortfall: dict[str, list[str]] = {}
    for arm in results.manifest.arms:
        if arm.role in ("base", "arm") and (trained := results.runs(arm)):
            asked = trained[0].settings.get("split.train", 0) * trained[0].settings.get("split.scale", 1)
            # Folds keep a fifth and their buffers out of training, so a large share means all that is left.
            is_meant = trained[0].fold is None or asked < 0.5
            if is_meant and (share := fmean(run.config["train_share"] for run in trained)) < 0.8 * asked:
                shortfall = f"{share:.1%} of the labels, not the {asked:.1%} asked for"
                arms_by_shortfall.setdefault(shortfall, []).append(arm.title)
    for shortfall, arms in arms_by_shortfall.items():
        yield f"{listed(arms)} {'train' if arms[1:] else 'trains'} on {shortfall}: the training region holds no more."


def _by_protocols(leakage: pd.DataFrame, column: str) -> Iterator[tuple[str, str]]:
    """Yield each list of classes in a column, with the words that say under which protocols it holds."""
    for names, rows in leakage.groupby(column, sort=False):
        protocols = list(rows["protocol"].unique())
        yield str(names), "" if len(protocols) == leakage["protocol"].nunique() else f" under {listed(protocols)}"


def _of_classes(leakage: pd.DataFrame) -> Iterator[str]:
    for names, where in _by_protocols(leakage, "cut_classes"):
        yield (
            f"Classes with one usable field{where}, which was cut to both train and test them: {names}. "
            "Their scores do not speak of new fields."
        )
    for part, consequence in _CONSEQUENCES.items():
        for names, where in _by_protocols(leakage, f"{part}_missing"):
            yield f"Classes missing from the {label(f'{part}_data')}{where}, {consequence}: {names}."
