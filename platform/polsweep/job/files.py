"""Finding and reading YAML jobs and search spaces: the user's own by path, the shipped ones by name."""

from pathlib import Path
from typing import Any, Literal

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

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


def _depth(tree: Any) -> int:
    if not isinstance(tree, dict | list):
        return 0
    return 1 + max(map(_depth, tree.values() if isinstance(tree, dict) else tree), default=0)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the file's mapping. `${...}` is not resolved: a job reads nothing from the environment."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, so it is not a job or a search space.")
    try:
        # Given bytes, the parser reads UTF-8 and UTF-16, with or without a byte-order mark.
        _check_written_depth(path.read_bytes(), path)
        with path.open("rb") as file:
            tree = OmegaConf.to_container(OmegaConf.load(file, max_yaml_expanded_nodes=_MAX_NODES), resolve=False)
    except RecursionError:
        raise _too_deep(path) from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        # OmegaConf would advise raising its limit, which a job cannot do.
        if "max_yaml_expanded_nodes" in str(error):
            limits = f"more than {_MAX_NODES:,} values, or over 100 times as many as are written"
            raise InputError(f"With its aliases expanded, {path} holds {limits}. Shorten it.") from None
        if "maximum nesting depth" in str(error):  # The C parser looks ahead, and may meet a limit of its own first.
            raise _too_deep(path) from None
        raise InputError(f"Cannot read {path} as YAML (UTF-8, indented with spaces): {error}") from None
    if _depth(tree) > _MAX_DEPTH:
        raise _too_deep(path)
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold 'key: value' lines, not a list.")
    return {str(key): value for key, value in tree.items()}


def parse_override(text: str) -> tuple[str, Any]:
    """Return the dotted key and the YAML value of a command line's KEY=VALUE."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"'{text}' is not KEY=VALUE. Write, for example, train.epochs=10.")
    try:
        _check_written_depth(value, f"The value of {key:.80}")
        tree: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]), resolve=False)
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError, UnicodeError) as error:
        raise InputError(f"Cannot read the value in '{text}' as YAML: {error}") from None
    return key.strip(), tree["value"]
