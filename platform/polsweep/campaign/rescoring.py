"""Reusing the training of a stored run that differs from a new one only in what is scored."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from polsweep.records.run_folder import Result, RunFolder
from polsweep.support.storage import Place, write_bytes
from polsweep.training.spec import RunSpec


def _training_key(identity: dict[str, Any], with_validation: bool) -> str:
    """Return all of a run's identity that decides its weights, and its validation scores if `with_validation`."""
    settings = identity["settings"]
    left_out = {"test", "test_sample", "withheld"}
    if not with_validation:
        left_out.add("val_sample")
        # A random split draws its training items from those that validation leaves.
        if settings["split"]["kind"] != "random":
            left_out.add("val")
    parts = (settings["split"], identity["checksums"], identity["versions"])
    kept = [{key: value for key, value in part.items() if key not in left_out} for part in parts]
    return json.dumps([with_validation, settings | {"split": None}, kept], sort_keys=True)


class TrainedRuns:
    """The campaign's run folders, by what decided their training."""

    def __init__(self, campaign: Place) -> None:
        self._runs = campaign / "runs"

    @cached_property
    def _folders(self) -> dict[str, list[RunFolder]]:
        folders: dict[str, list[RunFolder]] = {}
        for name in sorted(entry.name for entry in self._runs.iterdir()):
            path = self._runs / name
            if not path.is_file() and (config := RunFolder(path).config()):
                for with_validation in (True, False):
                    folders.setdefault(_training_key(config, with_validation), []).append(RunFolder(path))
        return folders

    def start_from_twin(self, spec: RunSpec) -> None:
        """Give a run that has not begun the training of a stored twin, if it has one. The twin stays as it is."""
        settings = spec.settings
        if settings.control:
            return
        twins = self._folders.setdefault(_training_key(spec.identity, with_validation=True), [])
        candidates = [(twin, True) for twin in twins]
        # Validation decides nothing in a run that keeps its last epoch, unless a search is watching it.
        if spec.test and not settings.needs_validation:
            others = self._folders.get(_training_key(spec.identity, with_validation=False), [])
            candidates += [(twin, False) for twin in others]
        candidates = [(twin, same) for twin, same in candidates if twin.path != spec.folder.path]
        twins.append(spec.folder)
        if not candidates or spec.folder.result() or _checkpoints(spec.folder):
            return
        for twin, has_same_validation in candidates:
            if (result := twin.result()) and result.status == "finished" and twin.model_file.exists():
                _copy_training(twin, result, spec.folder, has_same_validation)
                return
        for twin, has_same_validation in candidates:
            if has_same_validation and (names := _checkpoints(twin)):
                _copy_files(names, twin, spec.folder)
                return


def _checkpoints(folder: RunFolder) -> set[str]:
    return folder.file_names() & {file.name for file in folder.resume_files}


def _copy_files(names: set[str], source: RunFolder, target: RunFolder) -> None:
    for name in names:
        # A twin that is training beside this run may finish meanwhile, and remove its checkpoints.
        with suppress(FileNotFoundError):
            write_bytes(target.path / name, (source.path / name).read_bytes())


def _copy_training(source: RunFolder, result: Result, target: RunFolder, has_same_validation: bool) -> None:
    stale = ("test",) if has_same_validation else ("test", "val")

    def current(figures: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in figures.items() if name.partition("_")[0] not in stale}

    _copy_files({source.model_file.name}, source, target)
    epochs, parameters = source.training()
    if parameters is not None:
        target.write_history([current(epoch) for epoch in epochs], parameters)
    scores: dict[str, Any] = {"metrics": current(result.metrics), "confusion": current(result.confusion)}
    untested = replace(result, tested=False, by_cell=None, by_distance=None, by_scene=None, **scores)
    target.commit(untested.with_costs(evaluation_seconds=0))
