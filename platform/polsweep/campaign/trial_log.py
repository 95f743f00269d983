"""A search's trials, a file for each, from which Optuna's study is rebuilt with ASHA's rungs.

Optuna's own storages need a database or a file to append to, and S3 has neither.
"""

from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from polsweep.records.manifest import Trial
from polsweep.support.storage import Place, read_json, write_json


class TrialLog:
    def __init__(self, folder: Place) -> None:
        self._folder = folder

    def write(self, role: Trial, trial: optuna.Trial | FrozenTrial) -> None:
        distributions = {key: distribution_to_json(each) for key, each in trial.distributions.items()}
        stored: dict[str, Any] = {
            "role": vars(role),
            "params": trial.params,
            "distributions": distributions,
            "state": "RUNNING",
        }
        if isinstance(trial, FrozenTrial):
            stored |= {"state": trial.state.name, "values": trial.values, "rungs": trial.system_attrs}
            stored["reports"] = list(trial.intermediate_values.items())
        write_json(self._folder / f"{role.number}.json", stored)

    def read(self) -> list[tuple[Trial, FrozenTrial]]:
        trials: list[tuple[Trial, FrozenTrial]] = []
        while stored := read_json(self._folder / f"{len(trials) + 1}.json"):
            trial = create_trial(
                state=TrialState[stored["state"]],
                values=stored.get("values"),
                params=stored["params"],
                distributions={key: json_to_distribution(each) for key, each in stored["distributions"].items()},
                system_attrs=stored.get("rungs"),
                intermediate_values=dict(stored.get("reports", ())),
            )
            trials.append((Trial(**stored["role"]), trial))
        return trials
