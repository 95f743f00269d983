"""Makes MLflow show what a campaign folder holds: a run for the campaign, one for each arm, and their runs."""

import io
import math
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Param, RunTag, ViewType

from polsweep.config.objectives import sign
from polsweep.records.manifest import MAIN, Arm, Manifest
from polsweep.records.results import Results
from polsweep.records.run_record import Record, read_records
from polsweep.support.dotted import flatten
from polsweep.support.storage import Place, on_disk, sqlite_url
from polsweep.tracking import DATABASE_FILE
from polsweep.tracking.database import prepare_database
from polsweep.user_code import is_reference

_STATUS = {"finished": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}
_CAMPAIGN_TAG, _KEY_TAG, _PARENT_TAG = "polsweep.campaign", "polsweep.key", "mlflow.parentRunId"
_MODEL_TAG = "best_model"
# Without it, the UI opens on its pages for language models.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_LOCATIONS = {"experiments": "artifact_location", "runs": "artifact_uri", "logged_models": "artifact_location"}


@dataclass
class _Known:
    """What MLflow holds for one of its runs, so that only differences are sent."""

    id: str
    status: str = "RUNNING"
    deleted: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)


class Mirror:
    """MLflow's runs are found by their tags, so syncing twice, or after a crash, duplicates nothing."""

    def __init__(self, campaign: Place, uri: str | None) -> None:
        self._campaign, self._manifest = campaign, Manifest.read(campaign)
        home = Path(str(campaign))  # Without a server, the campaign lies on a disk.
        if not uri:
            prepare_database(home / DATABASE_FILE)
        self._client = MlflowClient(uri or sqlite_url(home / DATABASE_FILE))
        artifacts = None if uri else (home / "mlartifacts").as_uri()
        experiment = self._client.get_experiment_by_name(self._manifest.name)
        if experiment is None:
            self._experiment = self._client.create_experiment(self._manifest.name, artifacts, _EXPERIMENT_TAGS)
        else:
            self._experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                self._client.restore_experiment(self._experiment)
        if artifacts:
            relocate_artifacts(home)
        self._known: dict[str, _Known] = {}
        for run in sorted(self._stored_runs(), key=lambda run: -len(run.data.metrics)):
            info, data, key = run.info, run.data, run.data.tags[_KEY_TAG]
            known = _Known(
                info.run_id, info.status, info.lifecycle_stage == "deleted", data.tags, data.params, data.metrics
            )
            # A request that landed without its answer was sent again. The twin gets a key that no run has, and so goes.
            self._known[known.id if key in self._known else key] = known

    def sync(self, run_ids: set[str]) -> None:
        """Bring some runs up to date, while the campaign goes on."""
        self._manifest = Manifest.read(self._campaign)
        for record in read_records(self._campaign, self._manifest, run_ids):
            self._put_run(record, "RUNNING")

    def sync_all(self) -> None:
        """Bring everything up to date once no run is active, and attach the report and the best model."""
        import pandas as pd

        results = Results.read(self._campaign)
        self._manifest, report = results.manifest, self._campaign / "report"
        status = "FINISHED" if results.manifest.complete else "KILLED"
        summary = pd.read_parquet(io.BytesIO((report / "summary.parquet").read_bytes())).set_index(["protocol", "arm"])
        figures = summary.select_dtypes("number").astype(float).to_dict("index")
        for record in results.records:
            self._put_run(record, "KILLED")
        arms = {_arm_key(record.arm): record.arm for record in results.records}
        for arm in arms.values():
            means = figures.get((arm.protocol, arm.name), {})
            self._update(self._arm(arm), status, {name: value for name, value in means.items() if value == value})
        self._update(self._root(), status)
        with on_disk(report) as files:
            self._client.log_artifacts(self._root().id, str(files), "report")
        self._put_best_model(results)
        current = {"campaign", *arms, *(record.run_id for record in results.records)}
        for key, known in self._known.items():
            if key not in current and not known.deleted:
                self._update(known, "KILLED" if known.status == "RUNNING" else known.status)
                self._client.delete_run(known.id)
                known.deleted = True

    def _stored_runs(self) -> Iterator[Any]:
        query, token = f"tags.`{_CAMPAIGN_TAG}` = '{self._manifest.id}'", None
        while True:
            page = self._client.search_runs([self._experiment], query, ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _root(self) -> _Known:
        return self._node("campaign", self._manifest.name, {"level": "campaign"})

    def _arm(self, arm: Arm) -> _Known:
        return self._node(_arm_key(arm), arm.title, _arm_tags(arm) | {"level": "arm", _PARENT_TAG: self._root().id})

    def _put_best_model(self, results: Results) -> None:
        """The base's seed with the best validation score, as `runs:/RUN/model` and as a logged model."""
        base, metric = results.manifest.bases().get(MAIN), f"val_{results.metric}"
        runs = results.finished(base) if base else []
        best = max(runs, key=lambda run: sign(metric) * run.metrics.get(metric, 0), default=None)
        # Loading a model must run no code of the user's, so theirs are not logged.
        if best is None or not best.folder.model_file.exists() or is_reference(best.settings["model.name"]):
            return
        known = self._known[best.run_id]
        if _MODEL_TAG not in known.tags:
            import mlflow.pyfunc

            logged = self._client.create_logged_model(self._experiment, "model", known.id).model_id
            with tempfile.TemporaryDirectory() as scratch, on_disk(best.folder.model_file) as file:
                # No requirements: MLflow would look for a package of this name in public registries.
                path = f"{scratch}/model"
                mlflow.pyfunc.save_model(path, "polsweep.tracking.pyfunc", str(file), pip_requirements=[])
                self._client.log_model_artifacts(logged, path)
            self._client.finalize_logged_model(logged, "READY")
            self._client.log_outputs(known.id, [LoggedModelOutput(logged, 0)])
            self._tag(known, {_MODEL_TAG: f"models:/{logged}"})
        self._tag(self._root(), {_MODEL_TAG: known.tags[_MODEL_TAG]})

    def _put_run(self, record: Record, unfinished: str) -> None:
        tags = _arm_tags(record.arm) | {"level": "run", "run_id": record.run_id, "status": record.status}
        tags |= {"reason": record.reason or "", "trial": str(record.trial or "")} | record.trained_with
        earlier = self._known.get(record.run_id)
        if earlier and not record.shows("test") and any(name.startswith("test_") for name in earlier.metrics):
            # A former finalist is a trial again, and MLflow cannot take a metric back.
            self._tag(self._node(record.run_id, record.name, {}), {_KEY_TAG: f"retired:{earlier.id}"})
            self._client.delete_run(self._known.pop(record.run_id).id)
        known = self._node(record.run_id, record.name, tags | {_PARENT_TAG: self._arm(record.arm).id})
        now, logged = _milliseconds(), int(known.metrics.get("epoch/epoch", 0))
        # The series have a prefix because MLflow shows a key's last step, and a run's scores are of its kept epoch.
        series = [
            Metric(f"epoch/{name}", value, now, int(epoch["epoch"]))
            for epoch in record.history[logged:]
            for name, value in reversed(epoch.items())  # The epoch's number last: it marks the others as sent.
        ]
        params = {key: str(value) for key, value in flatten(record.config["settings"]).items()}
        fresh = [Param(key, value) for key, value in params.items() if key not in known.params]
        if series or fresh:
            self._client.log_batch(known.id, series, fresh)
            known.params, known.metrics = params, known.metrics | {"epoch/epoch": max(logged, len(record.history))}
        costs = {name: value for name, value in record.costs.items() if value is not None}
        self._update(known, _STATUS.get(record.status, unfinished), metrics=record.metrics | costs)

    def _node(self, key: str, name: str, tags: dict[str, str]) -> _Known:
        tags = tags | {"mlflow.runName": name, _CAMPAIGN_TAG: self._manifest.id, _KEY_TAG: key}
        if key not in self._known:
            self._known[key] = _Known(self._client.create_run(self._experiment, tags=tags).info.run_id, tags=tags)
        known = self._known[key]
        if known.deleted:
            self._client.restore_run(known.id)
            known.deleted = False
        self._tag(known, tags)
        return known

    def _tag(self, known: _Known, tags: dict[str, str]) -> None:
        if changed := [RunTag(tag, value) for tag, value in tags.items() if known.tags.get(tag) != value]:
            self._client.log_batch(known.id, tags=changed)
            known.tags = known.tags | tags

    def _update(self, known: _Known, status: str, metrics: Mapping[str, float] = {}) -> None:
        def differs(old: float | None, new: float) -> bool:
            return old is None or not (old == new or (math.isnan(old) and math.isnan(new)))

        changed = {name: value for name, value in metrics.items() if differs(known.metrics.get(name), value)}
        if changed:
            now = _milliseconds()
            self._client.log_batch(known.id, [Metric(name, value, now, 0) for name, value in changed.items()])
            known.metrics = known.metrics | changed
        if status != known.status:
            (self._client.update_run if status == "RUNNING" else self._client.set_terminated)(known.id, status)
            known.status = status


def _arm_key(arm: Arm) -> str:
    return f"arm:{arm.protocol}:{arm.name}"


def _arm_tags(arm: Arm) -> dict[str, str]:
    return {"stage": arm.stage, "protocol": arm.protocol, "arm": arm.name}


def _milliseconds() -> int:
    return time.time_ns() // 10**6


def relocate_artifacts(campaign: Path) -> None:
    """MLflow stores absolute paths, and has no call to change them: point them at where the folder is now."""
    here = (campaign / "mlartifacts").as_uri()
    with closing(sqlite3.connect(campaign / DATABASE_FILE)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE '%/mlartifacts'"
        for (old,) in database.execute(query).fetchall():
            for table, column in _LOCATIONS.items() if old != here else ():
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here))
