"""Makes MLflow show what a campaign folder holds: a run for the campaign, one for each arm, and their runs."""

import math
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from polsweep.dotted import flatten
from polsweep.reporting.manifest import Manifest
from polsweep.reporting.records import Record, read_records
from polsweep.storage import sqlite_url
from polsweep.tracking import DATABASE_FILE

_STATUS = {"finished": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}
_CAMPAIGN_TAG, _KEY_TAG, _PARENT_TAG = "polsweep.campaign", "polsweep.key", "mlflow.parentRunId"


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

    def __init__(self, campaign: Path, uri: str | None) -> None:
        self._campaign, self._manifest = campaign, Manifest.read(campaign)
        self._client = MlflowClient(uri or sqlite_url(campaign / DATABASE_FILE))
        artifacts = None if uri else (campaign / "mlartifacts").as_uri()
        experiment = self._client.get_experiment_by_name(self._manifest.name)
        if experiment is None:
            self._experiment = self._client.create_experiment(self._manifest.name, artifacts)
        else:
            self._experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                self._client.restore_experiment(self._experiment)
        if artifacts:
            relocate_artifacts(campaign)
        self._known = {
            run.data.tags[_KEY_TAG]: _Known(
                run.info.run_id,
                run.info.status,
                run.info.lifecycle_stage == "deleted",
                run.data.tags,
                run.data.params,
                run.data.metrics,
            )
            for run in self._stored_runs()
        }

    def sync(self, run_ids: set[str]) -> None:
        """Bring some runs up to date, while the campaign goes on."""
        self._manifest = Manifest.read(self._campaign)
        for record in read_records(self._campaign, self._manifest, run_ids):
            self._put_run(record, "RUNNING")

    def sync_all(self) -> None:
        """Bring everything up to date once no run is active, and attach the report."""
        import pandas as pd

        manifest = self._manifest = Manifest.read(self._campaign)
        status, report = "FINISHED" if manifest.complete else "KILLED", self._campaign / "report"
        summary = pd.read_parquet(report / "summary.parquet").set_index("arm").select_dtypes("number").astype(float)
        records = read_records(self._campaign, manifest)
        for record in records:
            self._put_run(record, "KILLED")
        arms = {record.arm: record.stage for record in records}
        for arm, stage in arms.items():
            figures = summary.loc[arm].dropna().to_dict() if arm in summary.index else {}
            self._update(self._arm(arm, stage), status, metrics=figures)
        root = self._root()
        self._update(root, status)
        for table in sorted(report.glob("*.parquet")):
            self._client.log_artifact(root.id, str(table), "tables")
        self._client.log_artifact(root.id, str(report / "index.html"))
        current = {"campaign", *(f"arm:{arm}" for arm in arms), *(record.run_id for record in records)}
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

    def _arm(self, arm: str, stage: str) -> _Known:
        return self._node(f"arm:{arm}", arm, {"level": "arm", "arm": arm, "stage": stage, _PARENT_TAG: self._root().id})

    def _put_run(self, record: Record, unfinished: str) -> None:
        tags = {"level": "run", "run_id": record.run_id, "stage": record.stage, "arm": record.arm}
        tags |= {"status": record.status, "reason": record.reason or "", "trial": str(record.trial or "")}
        known = self._node(record.run_id, record.name, tags | {_PARENT_TAG: self._arm(record.arm, record.stage).id})
        now, logged = _milliseconds(), int(known.metrics.get("epochs", 0))
        # The series have a prefix because MLflow shows a key's last step, and a run's scores are of its kept epoch.
        series = [
            Metric(f"epoch/{name}", value, now, int(epoch["epoch"]))
            for epoch in record.history[logged:]
            for name, value in epoch.items()
            if name != "epoch"
        ]
        params = {key: str(value) for key, value in flatten(record.config["settings"]).items()}
        fresh = [Param(key, value) for key, value in params.items() if key not in known.params]
        if series or fresh:
            self._client.log_batch(known.id, series, fresh)
            known.params = params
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
        if changed := [RunTag(tag, value) for tag, value in tags.items() if known.tags.get(tag) != value]:
            self._client.log_batch(known.id, tags=changed)
            known.tags = tags
        return known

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


def _milliseconds() -> int:
    return time.time_ns() // 10**6


def relocate_artifacts(campaign: Path) -> None:
    """MLflow stores absolute paths, and has no call to change them: point them at where the folder is now."""
    here = (campaign / "mlartifacts").as_uri()
    with closing(sqlite3.connect(campaign / DATABASE_FILE)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE '%/mlartifacts'"
        for (old,) in database.execute(query).fetchall():
            for table, column in [("experiments", "artifact_location"), ("runs", "artifact_uri")] * (old != here):
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here))
