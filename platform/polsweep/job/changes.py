"""Dotted changes to a job's sections, as overrides, arms, protocols and searches make them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from polsweep.errors import InputError
from polsweep.support.dotted import assign, flatten

Changes = dict[str, Any]

SECTIONS = ("data.", "split.", "model.", "train.")
SCENE_KEYS = ("data.name", "data.path", "data.stack", "data.scenes", "data.simulate", "data.dataset")
_KEYS_OF_A_SCENE = tuple(
    f"data.{key}"
    for key in (
        *("labels", "labels_variable", "label_field", "label_layer", "label_crs", "label_xy", "unlabelled", "classes"),
        *("mask", "crop", "bands", "variable", "units", "layers", "options"),
    )
)

# For these faults, pydantic's own messages speak of Python's classes.
_PLAIN_MESSAGES = {
    "path_type": "give one file or folder",
    **dict.fromkeys(("model_type", "dict_type", "dataclass_type"), "give its keys and values, as {key: value}"),
    **dict.fromkeys(("tuple_type", "list_type"), "give a list, as [a, b]"),
}


@contextmanager
def explained(where: str) -> Iterator[None]:
    """Turn a failed validation into an `InputError` with a line for each fault."""
    try:
        yield
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            message = _PLAIN_MESSAGES.get(fault["type"], message)
            if fault["type"] not in ("value_error", "missing") and not key.startswith("tracking"):  # No passwords.
                message += f"; got {fault['input']!r:.80}"
            lines.append(f"{key}: {message}" if key else message)
        raise InputError(f"{where}:\n  " + "\n  ".join(lines)) from None


def without_replaced(tree: Mapping[str, Any], changes: Changes, may_have_moved: bool = False) -> dict[str, Any]:
    """Return `tree` without the keys of a model, loss, scene or kind of split that the dotted `changes` replace.

    With `may_have_moved`, a new path in place of a path is taken for the same scene.
    """
    tree, current = dict(tree), flatten(tree)

    def replaced(key: str, default: str | None = None) -> bool:
        old = current.get(key, default)
        return old is not None and str(changes.get(key, old)) != str(old)

    if replaced("model.name"):
        tree["model"] = {}
    if replaced("train.loss"):
        tree["train"] = {key: value for key, value in tree.get("train", {}).items() if key != "loss_options"}
    if replaced("split.kind", "folds"):
        of_old_kind = ["split.path", "split.folds", "split.by", "split.val_fields"]
        if changes["split.kind"] not in ("folds", "blocks"):
            of_old_kind += ["split.block_size", "split.buffer"]
        tree = assign(tree, dict.fromkeys(of_old_kind))
    named, before = (
        {key for key in SCENE_KEYS for other, value in keys.items() if other.startswith(key) and value is not None}
        for keys in (changes, current)
    )
    renamed = replaced("data.name") or replaced("data.dataset") or (replaced("data.path") and not may_have_moved)
    if named and (named != before or renamed):
        of_old_scene = _KEYS_OF_A_SCENE if before else ()
        tree = assign(tree, dict.fromkeys([*of_old_scene, *(set(SCENE_KEYS) - named)]))
    return tree


def apply_changes(tree: Mapping[str, Any], changes: Changes, may_have_moved: bool = False) -> dict[str, Any]:
    return assign(without_replaced(tree, changes, may_have_moved), changes)
