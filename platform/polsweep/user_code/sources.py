"""A snapshot of the user's source files. It names the runs, and it is what every worker executes."""

import ast
import hashlib
import site
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path, PurePosixPath

from polsweep.errors import InputError

_INSTALLED = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]


@dataclass(frozen=True)
class Sources:
    """`files` holds `module` and all that it imports from under `root`, by relative path.

    An installed package has none: each node has its own copy.
    """

    module: str
    root: Path
    files: dict[str, str]
    digest: str


def module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def read_sources(location: str) -> Sources:
    """`location` is a file or a module's name. None of its code is run."""
    if location.endswith(".py"):
        file = Path(location)
        if not file.is_file():
            raise InputError(f"there is no file {file}.")
        root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        return _snapshot(module_name(file.relative_to(root).as_posix()), root)
    top = location.partition(".")[0]
    spec = find_spec(top) if top.isidentifier() else None
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        raise InputError(f"there is no module '{top}'. Install it, or put {top}.py beside the job.")
    home = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    if not any(map(home.is_relative_to, _INSTALLED)):
        return _snapshot(location, home.parent)
    contents = (file.read_bytes() for file in (home.rglob("*.py") if home.is_dir() else [home]))
    return Sources(location, home.parent, {}, _digest(contents))


def _snapshot(module: str, root: Path) -> Sources:
    files: dict[str, str] = {}
    wanted = [module]
    while wanted:
        for file in _files_of(wanted.pop(), root):
            if file not in files:
                try:
                    files[file] = decode_source((root / file).read_bytes())
                    wanted += _imports(file, files[file])
                except (SyntaxError, UnicodeDecodeError, ImportError) as error:
                    raise InputError(f"{root / file} is not valid Python: {error}") from None
    if module not in map(module_name, files):
        raise InputError(f"there is no module '{module}' in {root}. A file's name may have no dot before '.py'.")
    return Sources(module, root, files, _digest(text.encode() for text in files.values()))


def _files_of(module: str, root: Path) -> Iterator[str]:
    """Those that importing `module` runs: its packages' and its own."""
    path = PurePosixPath()
    for part in module.split("."):
        path /= part
        yield from (file for file in (f"{path}/__init__.py", f"{path}.py") if (root / file).is_file())


def _imports(file: str, text: str) -> Iterator[str]:
    package = ".".join(PurePosixPath(file).parent.parts)
    for node in ast.walk(ast.parse(text, file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _digest(contents: Iterator[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(content).digest() for content in contents))).hexdigest()
