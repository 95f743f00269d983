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
    """The comment on a shipped file's first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def locate(kind: Kind, reference: str, base: Path) -> Path:
    path, known = base / home_expanded(reference), shipped(kind)
    if path.is_file():
        return path.absolute()
    if reference in known:
        return known[reference]
    what = "job" if kind == "jobs" else "search space"
    raise InputError(f"There is no file {path}, and no shipped {what} named '{reference}'. {suggest(reference, known)}")


def _check_size(text: bytes | str, where: object) -> None:
    """Building a deep or many times aliased document would overflow the stack or the memory. Scanning it does not."""
    open_nodes: list[tuple[str | None, int]] = []
    anchors: dict[str | None, tuple[int, int]] = {}
    nodes, reached = 0, [0]
    for event in yaml.parse(text):
        size, depth = anchors.get(event.anchor, (1, 0)) if isinstance(event, yaml.AliasEvent) else (1, 0)
        nodes += size * isinstance(event, yaml.NodeEvent)
        reached[-1] = max(reached[-1], len(open_nodes) + depth)
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, nodes - 1))
            reached.append(len(open_nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), deepest = open_nodes.pop(), reached.pop()
            anchors[anchor], reached[-1] = (nodes - before, deepest - len(open_nodes)), max(reached[-1], deepest)
        if reached[-1] > _MAX_DEPTH:
            raise InputError(f"{where} nests more than {_MAX_DEPTH} levels deep, aliases included. Flatten it.")
        if nodes > _MAX_NODES:
            raise InputError(f"{where} holds more than {_MAX_NODES:,} values, with its aliases expanded. Shorten it.")


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's mapping. `${...}` is not resolved: a job reads nothing from the environment."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, so it is not a job or a search space.")
    try:
        # Given bytes, the parser reads UTF-8 and UTF-16, with or without a byte-order mark.
        _check_size(path.read_bytes(), path)
        with path.open("rb") as file:
            tree = OmegaConf.to_container(OmegaConf.load(file, max_yaml_expanded_nodes=None), resolve=False)
    except (yaml.YAMLError, OmegaConfBaseException, OSError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as YAML (UTF-8, indented with spaces): {error}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold 'key: value' lines, not a list.")
    return {str(key): value for key, value in tree.items()}


def parse_override(text: str) -> tuple[str, Any]:
    """The dotted key and the YAML value of a command line's KEY=VALUE."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"'{text}' is not KEY=VALUE. Write, for example, train.epochs=10.")
    try:
        _check_size(value, f"The value of {key:.80}")
        tree: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]), resolve=False)
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise InputError(f"Cannot read the value in '{text}' as YAML: {error}") from None
    return key.strip(), tree["value"]
