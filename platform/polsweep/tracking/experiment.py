"""A campaign's runs in MLflow, changed so that only differences are sent. It knows nothing of what the runs mean."""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from polsweep.records.run_folder import Epoch

_CAMPAIGN_TAG, _KEY_TAG = "polsweep.campaign", "polsweep.key"
# Without it, the UI opens on its pages for language models.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


def milliseconds(seconds: float | None = None) -> int:
    """Return a time in MLflow's unit. The default is the present."""
    return round(1000 * (time.time() if seconds is None else seconds))


@dataclass
class StoredRun:
    """What MLflow holds for one of its runs. Times are in milliseconds."""

    id: str
    start: int
    end: int | None = None
    status: str = "RUNNING"
    deleted: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)


class Experiment:
    """The runs of one campaign in the experiment `name`, which is created if need be, with that artifact `location`.

    Each run has a key in a tag, by which `runs` holds it. So syncing twice, or after a crash, duplicates nothing.
    """

    def __init__(self, client: MlflowClient, name: str, campaign_id: str, location: str | None) -> None:
        self.client, self._campaign_id = client, campaign_id
        found = client.get_experiment_by_name(name)
        self.id = found.experiment_id if found else client.create_experiment(name, location, _EXPERIMENT_TAGS)
        if found and found.lifecycle_stage == "deleted":
            client.restore_experiment(self.id)
        self._tags = found.tags if found else {}
        self.runs: dict[str, StoredRun] = {}
        for run in sorted(self._search(), key=lambda run: -len(run.data.metrics)):
            info, data, key = run.info, run.data, run.data.tags[_KEY_TAG]
            stored = StoredRun(info.run_id, info.start_time, info.end_time, info.status)
            stored.deleted = info.lifecycle_stage == "deleted"
            stored.tags, stored.params, stored.metrics = data.tags, data.params, data.metrics
            # A request that landed without its answer was sent again. The twin gets a key that no run has, and so goes.
            self.runs[stored.id if key in self.runs else key] = stored

    def tag_experiment(self, tag: str, value: str) -> None:
        if self._tags.get(tag) != value:
            self.client.set_experiment_tag(self.id, tag, value)

    def put(self, key: str, name: str, tags: Mapping[str, str], start: int) -> StoredRun:
        """Return the run of this key, with that name and those tags. A new one gets the `start`, for good."""
        tags = {**tags, "mlflow.runName": name, _CAMPAIGN_TAG: self._campaign_id, _KEY_TAG: key}
        if key not in self.runs:
            self.runs[key] = StoredRun(self.client.create_run(self.id, start, tags).info.run_id, start, tags=tags)
        run = self.runs[key]
        self._restore(run)
        self.set_tags(run, tags)
        return run

    def set_tags(self, run: StoredRun, tags: Mapping[str, str]) -> None:
        if changed := [RunTag(tag, value) for tag, value in tags.items() if run.tags.get(tag) != value]:
            self.client.log_batch(run.id, tags=changed)
            run.tags = {**run.tags, **tags}

    def log(
        self, run: StoredRun, params: Mapping[str, str], epochs: Sequence[Epoch], scores: Mapping[str, float]
    ) -> None:
        """Send the parameters, the epochs and the scores that the run lacks."""
        logged, ended, points = int(run.metrics.get("epoch/epoch", 0)), run.start, []
        for place, epoch in enumerate(epochs):
            ended += milliseconds(epoch["seconds"])
            if place >= logged:
                # Curves have a prefix because MLflow shows a key's last step, and scores are of the kept epoch.
                # The epoch's number goes last: it marks the others as sent.
                names = [*(name for name in epoch if name != "epoch"), "epoch"]
                points += [Metric(f"epoch/{name}", epoch[name], ended, int(epoch["epoch"])) for name in names]
        changed = {name: value for name, value in scores.items() if _differs(run.metrics.get(name), value)}
        points += [Metric(name, value, milliseconds(), 0) for name, value in changed.items()]
        fresh = [Param(key, value) for key, value in params.items() if key not in run.params]
        if points or fresh:
            self.client.log_batch(run.id, points, fresh)
            run.params = {**run.params, **params}
            run.metrics = run.metrics | changed | ({"epoch/epoch": max(logged, len(epochs))} if epochs else {})

    def set_status(self, run: StoredRun, status: str, end: int) -> None:
        """Set the run's status and, unless that is RUNNING, its `end`."""
        if status == "RUNNING":
            if run.status != status:
                self.client.update_run(run.id, status)
        elif (run.status, run.end) != (status, end):
            self.client.set_terminated(run.id, status, end)
            run.end = end
        run.status = status

    def retire(self, key: str) -> None:
        """Delete the run and free its key for a new one. MLflow cannot take a parameter or a metric back."""
        run = self.runs.pop(key)
        self._restore(run)
        self.set_tags(run, {_KEY_TAG: f"retired:{run.id}"})
        self._delete(run)

    def keep_only(self, keys: Collection[str]) -> None:
        """Delete all other runs. MLflow only hides them, so they can come back."""
        for key, run in self.runs.items():
            if key not in keys and not run.deleted:
                self._delete(run)

    def _delete(self, run: StoredRun) -> None:
        if run.status == "RUNNING":
            self.set_status(run, "KILLED", run.start)
        self.client.delete_run(run.id)
        run.deleted = True

    def _restore(self, run: StoredRun) -> None:
        if run.deleted:
            self.client.restore_run(run.id)
            run.deleted = False

    def _search(self) -> Iterator[Any]:
        query, token = f"tags.`{_CAMPAIGN_TAG}` = '{self._campaign_id}'", None
        while True:
            page = self.client.search_runs([self.id], query, ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _differs(old: float | None, new: float) -> bool:
    return old is None or not (old == new or (math.isnan(old) and math.isnan(new)))
