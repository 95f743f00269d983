"""Finding and reading YAML jobs and search spaces: the user's own by path, the shipped ones by name."""

from pathlib import Path
from typing import Any, Literal

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from polsweep.errors import InputError, suggest
from polsweep.paths import home_expanded

Kind = Literal["jobs", "search_spaces"]

_PACKAGE = Path(__file__).parents[1]
_MAX_BYTES = 2**20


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


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's mapping. `${...}` is not resolved: a job reads nothing from the environment."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, so it is not a job or a search space.")
    try:
        # Given bytes, the parser reads UTF-8 and UTF-16, with or without a byte-order mark.
        with path.open("rb") as file:
            tree = OmegaConf.to_container(OmegaConf.load(file), resolve=False)
    except (YAMLError, OmegaConfBaseException, OSError, RecursionError) as error:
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
        tree: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]), resolve=False)
    except (YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise InputError(f"Cannot read the value in '{text}' as YAML: {error}") from None
    return key.strip(), tree["value"]
