"""The command that puts an arm's models to use, ready to be copied into a shell."""

import shlex
from pathlib import Path

from polsweep.job.changes import SCENE_KEYS
from polsweep.records.manifest import MAIN, Arm
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.analysis.leaderboard import best_validated_run
from polsweep.user_code import is_reference

# With one of these keys, the scene's path alone would not be read as the run read it.
_READING_KEYS = ("data.bands", "data.variable", "data.crop")


def predict_command(results: Results, arm: Arm) -> str | None:
    """Return the `polsweep predict` line that maps the arm's own scene. Controls and unfinished arms have none."""
    runs, source = results.finished(arm), results.source(arm)
    if arm.role == "control" or not runs:
        return None
    run = best_validated_run(results, arm) or runs[0]
    out = "reconstruction.tif" if results.manifest.task == "reconstruction" else "classes.tif"
    scene = _scene(results, run, source)
    if source.protocol == MAIN:
        words = [str(run.folder.path.parent.parent), scene, "--out", out, "--arm", source.name]
    else:
        words = [str(run.folder.path), scene, "--out", out]
    if scene != "SCENE" and (scenes := run.config["origin"].get("scenes")):
        words += ["--scene", next(iter(scenes))]
    if is_reference(model := run.settings["model.name"]):
        module, _, name = model.rpartition(":")
        copy = run.folder.path / "code" / f"{module.replace('.', '/')}.py"
        words += ["--model", f"{copy}:{name}" if copy.exists() else model]
    return shlex.join(["polsweep", "predict", *words])


def _scene(results: Results, run: Record, arm: Arm) -> str:
    """Return the run's scene as `predict` takes it: a name, a path or the saved job. Else the user fills it in."""
    origin = run.config["origin"]
    if run.settings["task"] == "image" or origin.get("dataset"):
        return "SCENE"
    if not any(key.startswith(_READING_KEYS) for key in run.settings) and (origin["name"] or origin["path"]):
        return origin["name"] or origin["path"]
    job = run.folder.path.parent.parent / "report" / "job.yaml"
    changes = [*arm.changes, *results.manifest.job.get("protocols", {}).get(arm.protocol, {})]
    is_known = arm.protocol == MAIN or bool(results.manifest.job)
    has_jobs_scene = is_known and not any(key.startswith(SCENE_KEYS + _READING_KEYS) for key in changes)
    return str(job) if has_jobs_scene and isinstance(job, Path) else "SCENE"
