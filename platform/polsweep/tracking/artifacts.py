"""The files that MLflow keeps of a campaign: a copy of its report, and a model."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from polsweep.records.run_record import Record
from polsweep.reporting.report import page_without_links
from polsweep.support.storage import Place, on_disk
from polsweep.tracking.experiment import Experiment, StoredRun, milliseconds

MODEL_TAG = "best_model"
_REPORT = "report"


def put_report(client: MlflowClient, run: StoredRun, report: Place) -> None:
    """Make the run's artifacts under `report/` a copy of the report as it is now."""
    # The client cannot delete an artifact, and remembers where a run's artifacts lay even after they have moved.
    # A repository, which is the interface of MLflow's storage plugins, has neither fault.
    repository = get_artifact_repository(client.get_run(run.id).info.artifact_uri, client.tracking_uri)
    with on_disk(report) as files, TemporaryDirectory() as scratch:
        copy = shutil.copytree(files, Path(scratch, _REPORT), ignore_dangling_symlinks=True)
        if (page := copy / "index.html").exists():
            # MLflow shows a page in a frame that has no address for links to start from.
            page.write_bytes(page_without_links(page.read_bytes()))
        repository.log_artifacts(str(copy), _REPORT)
        for folder in ("tables", "figures"):
            for entry in repository.list_artifacts(f"{_REPORT}/{folder}"):
                if not entry.is_dir and not Path(scratch, entry.path).exists():
                    repository.delete_artifacts(entry.path)


def put_model(experiment: Experiment, run: StoredRun, record: Record, campaign_name: str) -> str:
    """Log the record's model with its name, settings and scores, unless that is done. Return its URI."""
    client = experiment.client
    if MODEL_TAG not in run.tags:
        import mlflow.pyfunc

        name = re.sub(r"""[/:.%"']+""", "-", f"{campaign_name} {record.name}")[:200]  # MLflow refuses these.
        model_id = client.create_logged_model(experiment.id, name, run.id, {"run_id": record.run_id}).model_id
        with TemporaryDirectory() as scratch, on_disk(record.folder.model_file) as file:
            # No requirements: MLflow would look for a package of this name in public registries.
            path = f"{scratch}/model"
            mlflow.pyfunc.save_model(path, "polsweep.tracking.pyfunc", str(file), pip_requirements=[])
            client.log_model_artifacts(model_id, path)
        client.finalize_logged_model(model_id, "READY")
        client.log_outputs(run.id, [LoggedModelOutput(model_id, 0)])
        experiment.set_tags(run, {MODEL_TAG: f"models:/{model_id}"})
    model = client.get_logged_model(run.tags[MODEL_TAG].removeprefix("models:/"))
    if not model.params:
        client.log_model_params(model.model_id, run.params)
    scored = {metric.key for metric in model.metrics or ()}
    scores = {name: value for name, value in record.metrics.items() if name not in scored}
    if scores:
        now = milliseconds()
        client.log_batch(run.id, [Metric(name, value, now, 0, model.model_id) for name, value in scores.items()])
    return run.tags[MODEL_TAG]
