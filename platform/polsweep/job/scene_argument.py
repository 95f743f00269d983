"""What a command's SCENE stands for: files, a named data set, or the scene of a job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from polsweep.data.named.datasets import DATASETS
from polsweep.data.source import VECTOR_KEYS, SceneSource
from polsweep.errors import InputError, suggest
from polsweep.job.files import shipped


def source_of(
    scene: Sequence[str], keys: Mapping[str, Any], as_stack: bool = False, chosen: str | None = None
) -> SceneSource:
    """Return the source of a `scene`, with further `keys` of a job's `data:` section.

    Several paths, or one `as_stack`, are a stack's layers. Of a job with several scenes, one is `chosen` by its name.
    """
    if "labels" in keys:
        keys = dict.fromkeys(VECTOR_KEYS) | dict(keys)  # A job's own describe another file.
    return SceneSource.model_validate(_scene_keys(scene, as_stack, chosen) | dict(keys))


def _scene_keys(words: Sequence[str], as_stack: bool, chosen: str | None) -> dict[str, Any]:
    """Return the keys that SCENE stands for. A path that exists comes first, then a data set, then a shipped job."""
    scene, *others = words
    path = Path(scene)
    keys: dict[str, Any] = {"path": scene}
    if others or as_stack:
        keys = {"stack": [scene, *others]}
    elif not path.exists() and scene.lower().replace("_", "-") in DATASETS:
        keys = {"name": scene}
    elif path.suffix.lower() in (".yaml", ".yml") or (not path.exists() and scene in shipped("jobs")):
        from polsweep.job.loading import load_job

        of_job = load_job(scene).data.source()
        if of_job.scenes and chosen is not None:
            if chosen not in of_job.scenes:
                raise InputError(f"The job has no scene '{chosen}'. {suggest(chosen, of_job.scenes)}")
            return of_job.each_scene()[chosen].model_dump()
        keys = of_job.model_dump()
    if chosen is not None:
        raise InputError("--scene chooses among a job's data.scenes, and there are none here. Remove it.")
    return keys
