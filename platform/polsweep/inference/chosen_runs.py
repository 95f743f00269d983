"""Finds the runs that a command's CAMPAIGN or RUN stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from polsweep.config.settings import CONTROLS
from polsweep.errors import InputError, suggest
from polsweep.records.manifest import BASE, MAIN, MANIFEST_FILE, Arm, Manifest, arm_title
from polsweep.records.results import Results
from polsweep.records.run_folder import RunFolder
from polsweep.records.run_names import resolve_run
from polsweep.records.run_record import read_records
from polsweep.support.phrases import counted
from polsweep.support.storage import Place


@dataclass(frozen=True)
class ChosenRuns:
    """Each of the `paths` is a run's folder or a model file. The seeds that are `left_out` have not finished."""

    title: str
    paths: list[Place]
    left_out: list[int] = field(default_factory=list)


def find_runs(path: Place, arm: str | None = None, seeds: Sequence[int] | None = None) -> ChosenRuns:
    """Return the one run at `path`, or every fold of some `seeds` of a campaign's `arm`, by default its base."""
    path = resolve_run(path)
    if path.is_file() or not (path / MANIFEST_FILE).exists():
        if arm is not None or seeds is not None:
            raise InputError(f"--arm and --seeds choose among a campaign's runs, and {path} is no campaign.")
        _check_control_is_stored(path)
        return ChosenRuns(path.name, [path])
    manifest = Manifest.read(path)
    chosen = _find_arm(manifest, arm, path)
    finished = Results(manifest, read_records(path, manifest, set(chosen.run_ids))).whole_seeds(chosen)
    if not finished or set(seeds or ()) - set(finished):
        state = f"finished only the seeds {list(finished)}" if finished else "no finished seed"
        raise InputError(f"'{chosen.title}' has {state}. See 'polsweep status {path}'.")
    used = list(dict.fromkeys(seeds or finished))
    paths = [record.folder.path for seed in used for record in finished[seed]]
    for each in paths:
        _check_control_is_stored(each)
    folds = f" × {len(paths) // len(used)} folds" if len(paths) > len(used) else ""
    left_out = [] if seeds else sorted({run.seed for run in chosen.runs} - set(finished))
    return ChosenRuns(f"{manifest.name}: {chosen.title} ({counted(len(used), 'seed')}{folds})", paths, left_out)


def config_beside(path: Place) -> dict[str, Any]:
    """Return the config.json of a run's folder or model file. It is empty for a model that has left its campaign."""
    folder = path.parent if path.is_file() else path
    return RunFolder(folder).config() if folder.parent.name == "runs" else {}


def _find_arm(manifest: Manifest, name: str | None, campaign: Place) -> Arm:
    bases = manifest.bases()
    if name is None:
        if MAIN not in bases:
            raise InputError(f"{campaign} has no base yet, since its search has not ended. Run its job again.")
        return bases[MAIN]
    arms = {arm_title(BASE, protocol): base for protocol, base in bases.items()}
    arms |= {arm.title: arm for arm in manifest.arms}
    if name not in arms:
        raise InputError(f"The campaign has no arm '{name}'. {suggest(name, arms)}")
    return arms[name]


def _check_control_is_stored(path: Place) -> None:
    if not (path.is_file() or RunFolder(path).model_file.exists()) and (config := config_beside(path)):
        name = config["settings"]["model"]["name"]
        if name in CONTROLS:
            raise InputError(
                f"This run of {name} holds no model. Run the campaign's job again: that trains no network."
            )
