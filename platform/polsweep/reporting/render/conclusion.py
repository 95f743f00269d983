"""What a campaign found, in a few sentences that lead with the winner."""

from typing import Any

import pandas as pd

from polsweep.config.objectives import sign
from polsweep.records.manifest import BASE, MAIN, Arm
from polsweep.records.results import Results
from polsweep.reporting.analysis.choice import chosen_trial, finalist_means
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.analysis.verdicts import IDENTICAL, NO_VERDICT, NOT_RESOLVED
from polsweep.reporting.render.leakage_sentences import leakage_sentences
from polsweep.reporting.wording import (
    interval,
    mean_and_spread,
    number,
    row_of,
    scene_name,
    score_name,
    settings,
    title,
)
from polsweep.support.phrases import counted, listed

_SPLITS = {"blocks": "a block split", "random": "a random split", "mask": "the split of a mask"}
_OPENINGS = {"better": "Better than {}", "worse": "Worse than {}", "equivalent": "Equivalent to {}"}
_OPENINGS[NOT_RESOLVED] = "Not resolved against {}"

Tables = dict[str, pd.DataFrame]


def findings(results: Results, tables: Tables) -> list[str]:
    """Return the conclusion's paragraphs: the winner, the verdicts, the controls, the search and the leakage."""
    board, manifest = Leaderboard(results), results.manifest
    paragraphs = []
    if not any(results.whole_seeds(base) for base in manifest.bases().values()):
        has_no_winner = manifest.complete and any(not study.choice for study in manifest.studies[:1])
        paragraphs.append("The search found no winner." if has_no_winner else "The base has no finished seed.")
    winners = [winner for protocol in board.protocols if (winner := board.winner(protocol))]
    for winner in winners[:1]:
        paragraphs.append(_headline(board, winner, tables["summary"]))
        paragraphs.append(" ".join(_rivals(board, winner, tables)))
    paragraphs.append(_other_protocols(board, winners[1:], tables["summary"]))
    paragraphs += _verdicts(results, tables["effects"])
    paragraphs.append(" ".join([*_searches(results), *_unequal_tuning(results)]))
    paragraphs += leakage_sentences(results, tables)
    return [paragraph for paragraph in paragraphs if paragraph]


def _score(results: Results, summary: pd.DataFrame, arm: Arm) -> str:
    return number(row_of(summary, arm)[f"test_{results.metric}_mean"], results.metric)


def _split_name(run_settings: dict[str, Any]) -> str:
    if run_settings["split.kind"] in _SPLITS:
        return _SPLITS[run_settings["split.kind"]]
    if run_settings["split.by"] == "scene":
        return f"each of the {run_settings['split.folds']} scenes left out in turn"
    is_by_field = run_settings["split.by"] == "field" and run_settings["task"] == "pixel"
    return f"{run_settings['split.folds']} folds of {'whole fields' if is_by_field else 'blocks'}"


def _headline(board: Leaderboard, winner: Arm, summary: pd.DataFrame) -> str:
    results, row, metric = board.results, row_of(summary, winner), f"test_{board.results.metric}"
    run = results.finished(winner)[0]
    model = run.settings["model.name"]
    rivals = [arm for arm in board.arms(winner.protocol) if arm.role != "control" and not arm.same_as]
    ranked = [arm for arm in rivals if board.rank(arm)]
    sentence = "" if winner.protocol == MAIN else f"Under {winner.protocol}, "
    sentence += model if winner.name == model else f"{winner.name} ({model})"
    if len(ranked) < 2:
        sentence += " has"
    elif ranked == rivals:
        sentence += f" leads the {len(ranked)} arms, with"
    else:
        sentence += f" leads the {len(ranked)} arms that have a rank, with"
    unit = "%" if results.metric == "oa" else ""
    sentence += f" a {score_name(metric)} of {mean_and_spread(row, metric)}{unit} over {counted(row['seeds'], 'seed')}"
    sentence += f", on {scene_name(run)} with {_split_name(run.settings)}."
    if run.settings["split.kind"] == "folds" and pd.notna(row["low"]):
        sentence += f" On new ground like this, expect {interval(row, '', metric)}{unit}."
    return sentence


def _rivals(board: Leaderboard, winner: Arm, tables: Tables) -> list[str]:
    """Say how the runner-up, the base and the best control stand to the winner."""
    results, summary = board.results, tables["summary"]
    others = [arm for arm in board.scored(winner.protocol) if arm is not winner]
    second = next((arm for arm in others if arm.role != "control" and board.rank(arm)), None)
    base = next((arm for arm in others if arm.role == "base" and arm is not second), None)
    control = next((arm for arm in others if arm.role == "control" and board.rank(arm)), None)
    sentences = []
    if second:
        gap = _gap(tables, winner, second)
        sentences.append(f"Next is {second.name} with {_score(results, summary, second)}{gap}.")
    if base:
        subject = "The base" if base.name == BASE else f"The base, {base.name},"
        sentences.append(f"{subject} scores {_score(results, summary, base)}.")
    if control:
        is_ahead = (board.rank(control) or 0) < (board.rank(winner) or 0)
        opening = f"But the control {control.name} does better, with"
        if not is_ahead:
            opening = f"The best control, {control.name}, scores"
        sentences.append(f"{opening} {_score(results, summary, control)}{_gap(tables, winner, control)}.")
    return sentences


def _gap(tables: Tables, winner: Arm, other: Arm) -> str:
    """Return a clause that says whether two arms differ for real. Against the base, `effects` decides."""
    if "base" in (winner.role, other.role):
        row = row_of(tables["effects"], other if winner.role == "base" else winner)
    else:
        pairs, names = tables["pairs"], [winner.name, other.name]
        is_pair = (pairs["protocol"] == winner.protocol) & pairs["arm"].isin(names) & pairs["other"].isin(names)
        row = next(iter(pairs[is_pair].to_dict("records")), {})
    if not row or row["verdict"] == IDENTICAL:
        return ""
    if row["verdict"] == NO_VERDICT:
        # The verdicts that follow give the reasons of arms, but not those of controls.
        return f" (no verdict: {row['note']})" if (winner.role, other.role) == ("base", "control") else " (no verdict)"
    on_scene, elsewhere = (row[name] in ("better", "worse") for name in ("scene_verdict", "verdict"))
    if elsewhere:
        return ", a real difference"
    if on_scene:
        return f", a real difference on this scene, but {row['verdict']} on new ground"
    return ", which is equivalent" if row["scene_verdict"] == "equivalent" else ", a difference that is not resolved"


def _other_protocols(board: Leaderboard, winners: list[Arm], summary: pd.DataFrame) -> str:
    """Say which arm is the best under each further protocol, and where a control beats it."""
    results, entries = board.results, []
    for winner in winners:
        entry = f"under {winner.protocol}, {winner.name} with {_score(results, summary, winner)}"
        if (first := board.scored(winner.protocol)[0]).role == "control" and board.rank(winner):
            entry += f" (but the control {first.name} scores {_score(results, summary, first)})"
        entries.append(entry)
    return f"The leading arm of each other protocol: {listed(entries)}." if entries else ""


def _verdicts(results: Results, effects: pd.DataFrame) -> list[str]:
    """Return a paragraph that groups the arms by their two verdicts, and one of those that have none."""
    effects, sentences = effects[effects["stage"] != "control"], list[str]()
    names = {base.name for base in results.manifest.bases().values()}
    base = names.pop() if len(names) == 1 and BASE not in names else "the base"
    for on_scene, opening in _OPENINGS.items():
        for elsewhere in dict.fromkeys([on_scene, *_OPENINGS]):
            rows = effects[(effects["scene_verdict"] == on_scene) & (effects["verdict"] == elsewhere)]
            ordered = rows.sort_values("effect", ascending=sign(results.metric) < 0).to_dict("records")
            arms = [f"{title(row)} ({number(row['effect'], results.metric, signed=True)})" for row in ordered]
            where = f" on this scene, but {elsewhere} on new ground"
            if elsewhere == on_scene:
                where = "" if on_scene == NOT_RESOLVED else " on this scene and on new ground"
            if arms:
                sentences.append(f"{opening.format(base)}{where}: {listed(arms)}.")
    unjudged = effects[effects["verdict"].isin([NO_VERDICT, IDENTICAL])].groupby("note", sort=False)
    reasons = [f"No verdict for {listed(map(title, group.to_dict('records')))}: {note}." for note, group in unjudged]
    return [" ".join(sentences), " ".join(reasons)]


def _searches(results: Results) -> list[str]:
    """Say how the one search chose its trial, or which trial each of several chose."""
    manifest = results.manifest
    chosen = [(study, trial) for study in manifest.studies if (trial := chosen_trial(study))]
    if len(chosen) != 1:
        entries = listed(f"trial {trial.number} for {manifest.tuned_arm(study)}" for study, trial in chosen)
        return [f"Searches on validation data alone chose {entries}."] if chosen else []
    ((study, trial),), objective = chosen, manifest.objectives[0]
    sentence = f"On validation data alone, the search chose trial {trial.number} of {len(study.trials)}"
    sentence += f" for {manifest.tuned_arm(study)} ({settings(trial.point)})"
    means = dict(finalist_means(results, study))
    if study.choice and (own := means.pop(trial.run_id, None)) is not None and means:
        rival = max(means.values(), key=lambda mean: sign(objective) * mean)
        sentence += f": its mean {score_name(objective)} over {counted(len(study.choice.seeds), 'seed')} was "
        sentence += f"{number(own, objective)}, against {number(rival, objective)} for the next finalist"
    return [f"{sentence}."]


def _unequal_tuning(results: Results) -> list[str]:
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
