"""Removing the runs and searches that a campaign no longer uses. Only files that polsweep wrote are touched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from polsweep.campaign.lock import exclusive, is_driven
from polsweep.errors import InputError
from polsweep.records.manifest import Manifest
from polsweep.records.run_folder import OWN_FILES, RunFolder
from polsweep.support.phrases import counted
from polsweep.support.storage import Place, read_json

_HASH = re.compile(r"[0-9a-f]{16}")
_TRIAL_FILE = re.compile(r"\d+\.json")
# What a writer that was killed leaves of a file.
_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{32}")


@dataclass(frozen=True)
class Unused:
    """The folder of a run or a search that is no longer used. `files` are polsweep's own, in the order of removal."""

    folder: Place
    description: str
    files: list[Place]
    size: int


def find_unused(campaign: Place) -> list[Unused]:
    """Return the earlier searches, and then the runs, that no table uses and the job's next run would not reuse."""
    Manifest.read(campaign)  # Asking for the driver would write a lock into any folder.
    if is_driven(campaign):
        raise InputError(f"A polsweep is running in {campaign}. Wait until it has ended.")
    return _find_unused(campaign)


def remove_unused(campaign: Place, agreed: list[Unused]) -> tuple[list[Unused], list[Place]]:
    """Remove those of the `agreed` that are still unused. Return them, and the folders that other files keep alive."""
    folders = {each.folder for each in agreed}
    with exclusive(campaign) as check_lease:
        removed = [each for each in _find_unused(campaign) if each.folder in folders]
        for each in removed:
            check_lease()
            for file in each.files:
                file.unlink(missing_ok=True)
            _remove_emptied_folders(each)
    return removed, [each.folder for each in removed if each.folder.exists()]


def _find_unused(campaign: Place) -> list[Unused]:
    manifest = Manifest.read(campaign)
    # Until then, the manifest does not name every run that the job needs.
    if not manifest.complete or any(study.choice is None for study in manifest.studies):
        raise InputError(
            f"{campaign} has not ended with a result, so any of its runs may yet be used. Run its job to the end first."
        )
    used = {run_id for arm in manifest.arms for run_id in arm.run_ids}
    used |= {trial.run_id for study in manifest.studies for trial in study.trials}
    unused, current = [], {study.name for study in manifest.studies}
    # A search that lost its runs but kept its trials would never train them again, so searches go first.
    for folder in _hashed_folders(campaign / "searches"):
        trials = _trial_files(folder)
        if folder.name in current:
            used |= set(trials.values())  # After `search.trials` was lowered, these are more than the manifest's.
        elif trials:
            unused.append(_unused(folder, f"an earlier search of {counted(len(trials), 'trial')}", list(trials)))
    for folder in _hashed_folders(campaign / "runs"):
        if folder.name not in used and (run := _unused_run(folder)):
            unused.append(run)
    return unused


def _is_link(path: Place) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _hashed_folders(parent: Place) -> Iterator[Place]:
    if _is_link(parent):
        raise InputError(f"{parent} is a link, and other campaigns may use what lies behind it. It is left alone.")
    for name in sorted(entry.name for entry in parent.iterdir()) if parent.exists() else ():
        entry = parent / name
        if _HASH.fullmatch(name) and not _is_link(entry) and not entry.is_file():
            yield entry


def _is_plain_file(folder: Place, name: str) -> bool:
    """Return whether the relative `name` is a file within the folder, with no link on the way to it."""
    path, parts = folder, PurePosixPath(name).parts
    for part in parts:
        path = path / part
        if part in ("..", "/") or _is_link(path):
            return False
    return path.is_file()


def _read_own(folder: Place, name: str) -> dict[str, Any]:
    """Return the content of a JSON file, or nothing if it is not one that polsweep can have written."""
    try:
        return (read_json(folder / name) or {}) if _is_plain_file(folder, name) else {}
    except InputError:
        return {}


def _trial_files(study: Place) -> dict[Place, str]:
    """Return the run of each trial by its file, the last trial first. Half a removal then leaves a shorter search."""
    names = [entry.name for entry in study.iterdir() if _TRIAL_FILE.fullmatch(entry.name)]
    stored = {name: _read_own(study, name) for name in sorted(names, key=lambda name: -int(name.partition(".")[0]))}
    return {study / name: trial["role"]["run_id"] for name, trial in stored.items() if "role" in trial}


def _unused_run(folder: Place) -> Unused | None:
    config = _read_own(folder, "config.json")
    if "settings" not in config:
        return None
    present = RunFolder(folder).file_names()
    drafts = [name for name in present if (draft := _DRAFT.fullmatch(name)) and draft[1] in OWN_FILES]
    # The result goes first, so that half a run never passes for a whole one, and the config last, which marks it ours.
    names = [name for name in OWN_FILES if name in present and name != "config.json"]
    names += [*drafts, *(f"code/{name}" for name in config.get("code_files", ())), "config.json"]
    settings = config["settings"]
    description = f"{settings['model']['name']}, seed {settings['seed']}"
    if "fold" in settings:
        description += f", fold {settings['fold']}"
    scores = _read_own(folder, "result.json").get("metrics", {})
    shown = [f"{name} {scores[name]:.4g}" for name in ("val_oa", "test_oa", "val_mse", "test_mse") if name in scores]
    files = [folder / name for name in names if _is_plain_file(folder, name)]
    return _unused(folder, ", ".join([description, *shown]), files)


def _unused(folder: Place, description: str, files: list[Place]) -> Unused:
    size = sum(file.stat().st_size if isinstance(file, Path) else file.size() for file in files)
    return Unused(folder, description, files, size)


def _remove_emptied_folders(unused: Unused) -> None:
    folders = {unused.folder}
    for file in unused.files:
        while (file := file.parent) not in folders:
            folders.add(file)
    for folder in sorted(folders, key=lambda folder: -len(str(folder))):
        if folder.exists() and not any(folder.iterdir()):
            folder.rmdir()
