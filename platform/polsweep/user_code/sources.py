"""A snapshot of the user's source files. It names the runs, and it is what every worker executes."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source, resolve_name
from pathlib import Path, PurePosixPath

from polsweep.errors import InputError

_INSTALLED = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]


@dataclass(frozen=True)
class Sources:
    """A snapshot's `files` hold the text of `module` and all that it imports, by their paths below `sys.path`.

    `paths` says where each lies. Installed packages are left out: each node has its own copy.
    """

    module: str
    files: dict[str, str]
    paths: dict[str, str]
    digest: str


def module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def read_sources(location: str) -> Sources:
    """Return the snapshot of `location`, which is a file or a module's name. None of its code is run."""
    if location.endswith(".py"):
        file = Path(location)
        if not file.is_file():
            raise InputError(f"there is no file {file}.")
        root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        return _snapshot(module_name(file.relative_to(root).as_posix()), root)
    top = location.partition(".")[0]
    if (found := _find_module(top)) is None:
        raise InputError(f"there is no module '{top}'. Install it, or put {top}.py beside the job.")
    if not _is_installed(found):
        return _snapshot(location, found.parent)
    contents = (file.read_bytes() for file in (found.rglob("*.py") if found.is_dir() else [found]))
    return Sources(location, {}, {}, _digest(contents))


def _find_module(top: str) -> Path | None:
    """Return the file or folder of a top-level module, whatever has been imported under its name so far."""
    finders = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("polsweep")]
    spec = next(filter(None, (finder.find_spec(top, None) for finder in finders if top.isidentifier())), None)
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        return None
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))


def _is_installed(found: Path) -> bool:
    return found.name == "polsweep" or any(map(found.is_relative_to, _INSTALLED))


def _snapshot(module: str, root: Path) -> Sources:
    files: dict[str, str] = {}
    paths: dict[str, str] = {}
    wanted = [module]
    while wanted:
        name = wanted.pop()
        folder, top = root, name.partition(".")[0]
        # A library of the user's may lie elsewhere on Python's path.
        if not any(_files_of(name, root)) and (found := _find_module(top)) and not _is_installed(found):
            folder = found.parent
        for file in _files_of(name, folder):
            if file not in files:
                try:
                    files[file], paths[file] = decode_source((folder / file).read_bytes()), str(folder / file)
                    wanted += _imports(file, files[file])
                except (SyntaxError, UnicodeDecodeError, ImportError) as error:
                    raise InputError(f"{folder / file} is not valid Python: {error}") from None
    if module not in map(module_name, files):
        raise InputError(f"there is no module '{module}' in {root}. A file's name may have no dot before '.py'.")
    return Sources(module, files, paths, _digest(text.encode() for text in files.values()))


def _files_of(module: str, root: Path) -> Iterator[str]:
    """Yield the files that importing `module` runs: those of its packages, and its own."""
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
