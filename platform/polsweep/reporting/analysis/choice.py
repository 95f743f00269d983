"""How a search chose among its finalists."""

from statistics import fmean

from polsweep.records.manifest import MAIN, Study, Trial
from polsweep.records.results import Results


def chosen_trial(study: Study) -> Trial | None:
    winner = study.choice.winner if study.choice else None
    return next((trial for trial in study.trials if trial.run_id == winner), None)


def finalist_means(results: Results, study: Study) -> dict[str, float]:
    """Return each finalist's mean of the first objective over the confirming seeds, by the run of its trial.

    It is empty until the search has chosen, and for a search with one finalist.
    """
    choice, manifest = study.choice, results.manifest
    if choice is None:
        return {}
    if choice.means:
        return choice.means
    # Format 1 stored no means. Its winner's runs are those of the base.
    finalists = {arm.name: arm for arm in manifest.arms if arm.role == "finalist"}
    arms = {
        trial.run_id: finalists[name] for trial in study.trials if (name := study.finalist_name(trial)) in finalists
    }
    if not arms or MAIN not in manifest.bases():
        return {}
    means, objective = {}, manifest.objectives[0]
    for run_id, arm in (arms | {choice.winner: manifest.bases()[MAIN]}).items():
        measured = [run.folder.objectives() or {} for run in results.finished(arm) if run.seed in choice.seeds]
        if scores := [found[objective] for found in measured if objective in found]:
            means[run_id] = fmean(scores)
    return means
