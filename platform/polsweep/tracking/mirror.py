"""Making MLflow show what a campaign folder holds: a run for the campaign, one for each arm, and their runs."""

from pathlib import Path

from mlflow import MlflowClient

from polsweep.config.naming import fingerprint
from polsweep.records.manifest import MAIN, Arm, Manifest
from polsweep.records.results import Results
from polsweep.records.run_record import Record, read_records
from polsweep.reporting.analysis.leaderboard import Leaderboard, best_validated_run
from polsweep.support.dotted import flatten
from polsweep.support.storage import Place, sqlite_url
from polsweep.tracking import ARTIFACTS_FOLDER, DATABASE_FILE
from polsweep.tracking.arms import ArmSummaries
from polsweep.tracking.artifacts import MODEL_TAG, put_model, put_report
from polsweep.tracking.database import prepare_database, relocate_artifacts
from polsweep.tracking.experiment import Experiment, StoredRun, milliseconds
from polsweep.tracking.view import VIEW_TAG, view_of
from polsweep.user_code import is_reference

# Pruning is a trial's ordinary end, and a pruned one may even win. The tag `status` tells the two apart.
_STATUS = {"finished": "FINISHED", "pruned": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}
_PARENT_TAG, _CONTENT_TAG = "mlflow.parentRunId", "polsweep.content"
_CAMPAIGN_KEY = "campaign"


class Mirror:
    """A campaign's mirror on the MLflow server at `uri`, or without one in the campaign's own database."""

    def __init__(self, campaign: Place, uri: str | None) -> None:
        self._campaign, self._manifest = campaign, Manifest.read(campaign)
        location = None
        if not uri:
            home = Path(str(campaign))  # Without a server, the campaign lies on a disk.
            prepare_database(home / DATABASE_FILE)
            uri, location = sqlite_url(home / DATABASE_FILE), (home / ARTIFACTS_FOLDER).as_uri()
        self._experiment = Experiment(MlflowClient(uri), self._manifest.name, self._manifest.id, location)
        self._experiment.tag_experiment(VIEW_TAG, view_of(self._manifest.task))
        if location:
            relocate_artifacts(Path(str(campaign)))

    def sync(self, run_ids: set[str]) -> None:
        """Bring some runs up to date, while the campaign goes on."""
        self._manifest = Manifest.read(self._campaign)
        records = read_records(self._campaign, self._manifest, run_ids)
        starts = {record.run_id: self._start(record) for record in records}
        for record in sorted(records, key=lambda record: starts[record.run_id]):
            start = starts[record.run_id]
            self._put_run(record, self._put_arm(record.arm, [record], start), start, "RUNNING")

    def sync_all(self) -> None:
        """Bring everything up to date once no run is active, and attach the report and the best model."""
        experiment, results = self._experiment, Results.read(self._campaign)
        self._manifest, summaries = results.manifest, ArmSummaries(results, self._campaign / "report")
        status = "FINISHED" if results.manifest.complete else "KILLED"
        starts = {record.run_id: self._start(record) for record in results.records}
        ends = {record.run_id: starts[record.run_id] + _duration(record) for record in results.records}
        root = self._put_root(min(starts.values(), default=milliseconds()))
        current = {_CAMPAIGN_KEY, *starts}
        for arm, records in _arms_with_runs(results):
            current.add(key := _arm_key(arm, records))
            scores, curves, tags = summaries.scores(arm), summaries.curves(arm), summaries.tags(arm)
            tags[_CONTENT_TAG] = fingerprint([sorted(scores), sorted(tags), curves])
            earlier = experiment.runs[key].tags.get(_CONTENT_TAG) if key in experiment.runs else None
            if earlier not in (None, tags[_CONTENT_TAG]):
                experiment.retire(key)
            parent = self._put_arm(arm, records, min(starts[record.run_id] for record in records))
            experiment.set_tags(parent, tags)
            experiment.log(parent, {}, curves, scores)
            has_failed = arm.role != "trial" and any(_STATUS.get(record.status) == "FAILED" for record in records)
            end = max(parent.start, *(ends[record.run_id] for record in records))
            experiment.set_status(parent, "FAILED" if has_failed else status, end)
            for record in records:
                if record.arm == arm:  # An arm that repeats another has no runs of its own.
                    self._put_run(record, parent, starts[record.run_id], "KILLED")
        if winner := Leaderboard(results).winner():
            experiment.set_tags(root, {"winner": winner.name})
        experiment.set_status(root, status, max([root.start, *ends.values()]))
        put_report(experiment.client, root, self._campaign / "report")
        self._put_best_model(results, root)
        experiment.keep_only(current)

    def _start(self, record: Record) -> int:
        """Return when the run started. One that MLflow meets late is dated back from its last progress."""
        if stored := self._experiment.runs.get(record.run_id):
            return stored.start
        return milliseconds(record.folder.last_progress()) - _duration(record)

    def _put_root(self, start: int) -> StoredRun:
        return self._experiment.put(_CAMPAIGN_KEY, self._manifest.name, {"level": "campaign"}, start)

    def _put_arm(self, arm: Arm, records: list[Record], start: int) -> StoredRun:
        tags = _arm_tags(arm) | {"level": "arm", _PARENT_TAG: self._put_root(start).id}
        stored = self._experiment.put(_arm_key(arm, records), arm.title, tags, start)
        self._experiment.log(stored, _arm_params(arm, records), [], {})
        return stored

    def _put_run(self, record: Record, parent: StoredRun, start: int, status_if_unfinished: str) -> None:
        experiment, earlier = self._experiment, self._experiment.runs.get(record.run_id)
        if earlier and not record.shows("test") and any(name.startswith("test_") for name in earlier.metrics):
            experiment.retire(record.run_id)  # A former finalist is a trial again, and shows no test score.
        tags = _arm_tags(record.arm) | {"level": "run", "run_id": record.run_id, "status": record.status}
        tags |= {"reason": record.reason or "", "trial": str(record.trial or ""), _PARENT_TAG: parent.id}
        name = record.name
        if record.arm.role == "trial":
            is_chosen = any(study.choice and study.choice.winner == record.run_id for study in self._manifest.studies)
            if is_chosen or record.status == "pruned":
                name += " (chosen)" if is_chosen else " (pruned)"
        run = experiment.put(record.run_id, name, tags | record.trained_with, start)
        params = {key: str(value) for key, value in flatten(record.config["settings"]).items()}
        costs = {name: value for name, value in record.costs.items() if value is not None}
        experiment.log(run, params, record.history, record.metrics | costs)
        experiment.set_status(run, _STATUS.get(record.status, status_if_unfinished), run.start + _duration(record))

    def _put_best_model(self, results: Results, root: StoredRun) -> None:
        """Log the base's run with the best validation score, or without validation its first."""
        base = results.manifest.bases().get(MAIN)
        best = (best_validated_run(results, base) or results.showcase()) if base else None
        # Loading a model must run no code of the user's, so theirs are not logged.
        if best and best.folder.model_file.exists() and not is_reference(best.settings["model.name"]):
            uri = put_model(self._experiment, self._experiment.runs[best.run_id], best, results.manifest.name)
            self._experiment.set_tags(root, {MODEL_TAG: uri})


def _duration(record: Record) -> int:
    """Return the milliseconds for which the run trained and tested, without its pauses."""
    return milliseconds(record.costs["seconds"] or 0)


def _arms_with_runs(results: Results) -> list[tuple[Arm, list[Record]]]:
    """Return each arm and each search that has runs, with them."""
    groups = [(arm, results.runs(arm)) for arm in results.manifest.arms]
    for search in (study.as_arm() for study in results.manifest.studies):
        groups.append((search, [record for record in results.records if record.arm == search]))
    return [(arm, records) for arm, records in groups if records]


def _arm_params(arm: Arm, records: list[Record]) -> dict[str, str]:
    """Return the settings that all of an arm's runs share. A search has none."""
    return {} if arm.role == "trial" else {key: str(value) for key, value in records[0].settings.items()}


def _arm_key(arm: Arm, records: list[Record]) -> str:
    # MLflow cannot change a parameter, so an arm whose settings change is a new run there.
    return f"arm:{arm.protocol}:{arm.name}:{fingerprint(_arm_params(arm, records))}"


def _arm_tags(arm: Arm) -> dict[str, str]:
    return {"stage": arm.stage, "protocol": arm.protocol, "arm": arm.name}
