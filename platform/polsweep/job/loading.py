"""Reading a job: the jobs that it extends, its own file, then the overrides."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from polsweep.errors import InputError
from polsweep.job.changes import SCENE_KEYS, Changes, apply_changes, explained, without_replaced
from polsweep.job.files import locate, parse_override, read_yaml
from polsweep.job.schema import Job
from polsweep.support.dotted import assign, flatten, merged
from polsweep.support.paths import home_expanded
from polsweep.user_code import anchored, is_reference
from polsweep.user_code.loading import forget_sources

SCENE_PATH_KEYS = ("data.path", "data.stack", "data.stack.path")
PATH_KEYS = (*SCENE_PATH_KEYS, "data.labels", "data.mask", "data.stack.mask", "split.path", "train.start_from")
CODE_KEYS = ("model", "model.name", "train.loss", "data.dataset")
_MOST_ANCESTORS = 16
# Changing these takes a campaign away from the one that its published figures belong to.
_DECISIVE = ("task", "data", "split", "model", "train", "defaults", "seeds", "scale", "search")

Overrides = Sequence[str] | Mapping[str, Any]


def is_one_of(key: str, names: tuple[str, ...]) -> bool:
    """Whether the dotted `key` is one of `names`, in the job's own sections or in an arm, a protocol or a space."""
    # Each of several scenes has the keys of `data`, or is a bare path.
    key = re.sub(r"data\.scenes\.[^.]+$", "data.path", key)
    key = re.sub(r"data\.scenes\.[^.]+\.", "data.", key)
    return f".{key}".removesuffix(".choices").endswith(tuple(f".{name}" for name in names))


def rewritten(value: Any, rewrite: Callable[[str, str], str], key: str = "") -> Any:
    """`value` with `rewrite(dotted key, text)` in place of each text."""
    if isinstance(value, list | tuple):
        return [rewritten(item, rewrite, key) for item in value]
    if isinstance(value, Mapping):
        return {inner: rewritten(item, rewrite, f"{key}.{inner}".lstrip(".")) for inner, item in value.items()}
    return rewrite(key, str(value)) if isinstance(value, str | Path) else value


def _anchored(tree: Mapping[str, Any], folder: Path) -> Changes:
    """With every path absolute, and a search space in place of its name."""

    def anchor(key: str, text: str) -> Any:
        if key == "search.space":
            file = locate("search_spaces", text, folder)
            return _anchored(read_yaml(file), file.parent)
        if is_one_of(key, CODE_KEYS) and is_reference(text):
            return anchored(text, folder)
        if is_one_of(key, ("train.start_from",)) and "://" in text:
            return text
        is_marked_path = "data.options." in key and text.startswith(("./", "../", "~/"))
        return str(folder / home_expanded(text)) if is_marked_path or is_one_of(key, PATH_KEYS) else text

    result = rewritten(tree, anchor)
    if isinstance(defaults := result.get("defaults"), dict):
        result["defaults"] = {anchor("model", str(name)): keys for name, keys in defaults.items()}
    return result


def _with_departures(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    published = after.get("published")
    if not isinstance(published, dict):
        return after
    old, new = ({key: value for key, value in flatten(tree).items() if value is not None} for tree in (before, after))
    titles = [str(title).removesuffix("]").partition(" [") for title in published.get("arms") or ()]
    quoted = tuple(key for arm, _, protocol in titles for key in (f"ablate.arms.{arm}.", f"protocols.{protocol}."))
    changed = {key: value for key, value in new.items() if key.startswith(_DECISIVE + quoted) and value != old.get(key)}
    # Another scene takes the old one's keys out, which need no mention.
    silent = ("data.",) if any(key.startswith(SCENE_KEYS) for key in changed) else ()
    changed |= {key: None for key in old if key not in new and key.startswith(_DECISIVE) and not key.startswith(silent)}
    return after | {"published": published | {"changed": (published.get("changed") or {}) | changed}}


def _inherited(given: Mapping[str, Any], folder: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    tree = _anchored(given, folder)
    if isinstance(tree.get("model"), str):
        tree["model"] = {"name": tree["model"]}
    if (parent := tree.pop("extends", None)) is None:
        return tree
    if not isinstance(parent, str):
        raise InputError("'extends' names one job: a file, or one from 'polsweep list jobs'.")
    file = locate("jobs", parent, folder).resolve()
    if file in descendants or len(descendants) > _MOST_ANCESTORS:
        raise InputError(f"{file} extends itself, or a line of more than {_MOST_ANCESTORS} jobs. Break the chain.")
    ancestor = _inherited(read_yaml(file), file.parent, (*descendants, file))
    ancestor.pop("name", None)
    # A space or a set of figures is whole in itself.
    whole = {key: None for key in ("search.space", "published") if any(k.startswith(key) for k in flatten(tree))}
    result = merged(assign(without_replaced(ancestor, flatten(tree)), whole), tree)
    return result if "published" in tree else _with_departures(ancestor, result)


def load_job(job: str | Path | Mapping[str, Any], overrides: Overrides = ()) -> Job:
    """Read a job by path or shipped name. Paths in a file start at its folder; all others, at the current one."""
    forget_sources()
    if isinstance(job, Mapping):
        where, name, tree = "The job", "campaign", _inherited(job, Path.cwd(), ())
    else:
        path = locate("jobs", str(job), Path.cwd())
        where, name, tree = f"The job {path}", path.stem, _inherited(read_yaml(path), path.parent, (path.resolve(),))
    given = overrides if isinstance(overrides, Mapping) else dict(map(parse_override, overrides))
    changes = _anchored(given, Path.cwd())
    tree = _with_departures(tree, apply_changes(tree, changes, may_have_moved=True))
    # An empty section, as left when its lines are commented out, means its defaults.
    tree = {key: value for key, value in tree.items() if value is not None or key not in Job.model_fields}
    with explained(f"{where} cannot run"):
        return Job.model_validate({"name": name} | tree)
