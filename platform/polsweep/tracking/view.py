"""How MLflow's table of runs first looks: the arms at the top, with their scores and verdicts."""

import json

from polsweep.config.objectives import EACH_EPOCH

_NAME = "polsweep"
# The UI's Share button stores a view in such a tag of the experiment.
VIEW_TAG = f"mlflow.sharedViewState.{_NAME}"


def view_of(task: str) -> str:
    """Return the value of `VIEW_TAG`. The UI loads 100 runs at a time, so arms must come first to be seen at all."""
    metric = EACH_EPOCH[task][0]
    columns = [f"metrics.`{name}`" for name in ("rank", f"test_{metric}", f"val_{metric}", "effect")]
    columns += ["tags.`scene_verdict`", "tags.`verdict`", "attributes.`Duration`", "attributes.`Models`"]
    return json.dumps({"orderByKey": "tags.`level`", "orderByAsc": True, "selectedColumns": columns})


def runs_page(experiment_id: str, has_view: bool) -> str:
    """Return the fragment of the URL of an experiment's runs. Without a workflow, the UI shows its page of traces."""
    page = f"/experiments/{experiment_id}/runs?workflowType=machine_learning"
    return f"{page}&viewStateShareKey={_NAME}" if has_view else page
