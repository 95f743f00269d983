"""Which searched keys matter, by Optuna's PED-ANOVA: how differently the best trials set each key."""

import warnings

from polsweep.records.manifest import Study
from polsweep.records.standings import ranked

FEWEST_TRIALS = 20


def importances(search: Study, objectives: list[str]) -> dict[str, float]:
    """Return shares that sum to 1, largest first, or none from too few trials. Conditional keys are left out.

    The evaluator needs only the trials' order, so pruned trials take part by their standing.
    """
    trials = ranked(search.trials, objectives)
    keys = [key for key in search.space if all(key in trial.point for trial in trials)]
    if len(trials) < FEWEST_TRIALS or not keys:
        return {}
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {}
    for key in keys:
        given = search.space[key]
        distributions[key] = (
            CategoricalDistribution(sorted({str(trial.point[key]) for trial in trials}))
            if given["choices"]
            else FloatDistribution(given["low"], given["high"], log=given["log"])
        )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    for place, trial in enumerate(trials):
        params = {key: (str if search.space[key]["choices"] else float)(trial.point[key]) for key in keys}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=place))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
