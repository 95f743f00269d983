"""Finding and reading YAML jobs and search spaces: the user's own by path, the shipped ones by name."""

from pathlib import Path
from typing import Any, Literal

import yaml

# OmegaConf's loader reads 1e-3 as a number, refuses repeated keys and limits aliases. Its public functions would also
# parse every text that holds "${", and refuse some.
from omegaconf._yaml import get_yaml_loader

from polsweep.errors import InputError, suggest
from polsweep.support.paths import home_expanded

Kind = Literal["jobs", "search_spaces"]

_PACKAGE = Path(__file__).parents[1]
_MAX_BYTES, _MAX_DEPTH, _MAX_NODES = 2**20, 16, 50_000


def shipped(kind: Kind) -> dict[str, Path]:
    # A wheel holds them inside the package; a checkout, at its root.
    folder = _PACKAGE / kind if (_PACKAGE / kind).is_dir() else _PACKAGE.parents[1] / kind
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def describe(path: Path) -> str:
    """Return the comment on a shipped file's first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def locate(kind: Kind, reference: str, base: Path) -> Path:
    path, known = base / home_expanded(reference), shipped(kind)
    if path.is_file():
        return path.absolute()
    if reference in known:
        return known[reference]
    what = "job" if kind == "jobs" else "search space"
    raise InputError(f"There is no file {path}, and no shipped {what} named '{reference}'. {suggest(reference, known)}")


def _too_deep(where: object) -> InputError:
    return InputError(f"{where} nests more than {_MAX_DEPTH} levels deep, aliases included. Flatten it.")


def _check_written_depth(text: bytes | str, where: object) -> None:
    """Refuse deep nesting before it is built. OmegaConf limits no depth, and its C loader would overflow the stack."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            raise _too_deep(where)


def _plain(tree: Any, where: object, depth: int = 1) -> Any:
    """Return a copy in which no alias shares a section with its anchor, and which holds only what JSON can."""
    if tree is None or isinstance(tree, str | int | float):
        return tree
    if isinstance(tree, Path):  # As yaml.dump writes one.
        return str(tree)
    if not isinstance(tree, dict | list):
        raise InputError(f"{where} holds a {type(tree).__name__} value. Remove its !!tag, or put it in quotes.")
    if depth > _MAX_DEPTH:
        raise _too_deep(where)
    if isinstance(tree, list):
        return [_plain(value, where, depth + 1) for value in tree]
    return {_plain(key, where): _plain(value, where, depth + 1) for key, value in tree.items()}


def _parse(text: bytes | str, where: object) -> Any:
    """Return the YAML's value. Given bytes, the parser reads UTF-8 and UTF-16, with or without a byte-order mark."""
    try:
        _check_written_depth(text, where)
        return _plain(yaml.load(text, get_yaml_loader(max_yaml_expanded_nodes=_MAX_NODES)), where)
    except RecursionError:
        raise _too_deep(where) from None
    except yaml.YAMLError as error:
        # OmegaConf would advise raising its limit, which a job cannot do.
        if "max_yaml_expanded_nodes" in str(error):
            limits = f"more than {_MAX_NODES:,} values, or over 100 times as many as are written"
            raise InputError(f"With its aliases expanded, {where} holds {limits}. Shorten it.") from None
        if "maximum nesting depth" in str(error):  # The C parser looks ahead, and may meet a limit of its own first.
            raise _too_deep(where) from None
        raise


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the file's mapping. `${...}` is plain text: a job reads nothing from the environment."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, so it is not a job or a search space.")
    try:
        tree = _parse(path.read_bytes(), path)
    except (yaml.YAMLError, OSError) as error:
        raise InputError(f"Cannot read {path} as YAML (UTF-8, indented with spaces): {error}") from None
    if tree is None:
        return {}
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold 'key: value' lines, not a list or plain text.")
    return {str(key): value for key, value in tree.items()}


def parse_override(text: str) -> tuple[str, Any]:
    """Return the dotted key and the YAML value of a command line's KEY=VALUE."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"'{text}' is not KEY=VALUE. Write, for example, train.epochs=10.")
    try:
        return key.strip(), _parse(value, f"The value of {key:.80}")
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"Cannot read the value in '{text}' as YAML: {error}") from None
