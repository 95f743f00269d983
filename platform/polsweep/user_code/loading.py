"""From a reference to the object that it names, imported from a snapshot instead of the disk."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from types import ModuleType
from typing import Any

from polsweep.errors import InputError, suggest
from polsweep.user_code.sources import Sources, module_name, read_sources

_sources: dict[str, Sources] = {}
_snapshots: dict[tuple[str, ...], "_Snapshot"] = {}


def sources_of(reference: str) -> Sources:
    """Return a reference's source files. They are read once for a job, so that a later edit reaches no run."""
    location = reference.rpartition(":")[0]
    if location not in _sources:
        _sources[location] = read_sources(location)
    return _sources[location]


def portable(name: str) -> str:
    """Return a reference as MODULE:NAME, which is the same wherever its file lies. Other names stay as they are."""
    location, colon, attribute = name.rpartition(":")
    return f"{sources_of(name).module}{colon}{attribute}" if location.endswith(".py") else name


def forget_sources() -> None:
    _sources.clear()


def adopt_sources(sent: Mapping[str, Sources]) -> None:
    """Take the driver's snapshots, by reference, for files that this machine may lack."""
    _sources.update({reference.rpartition(":")[0]: sources for reference, sources in sent.items()})


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Turn an error in the user's code into an `InputError` that says where it arose."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        theirs = {path for sources in _sources.values() for path in sources.paths.values()}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in theirs]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"{what}: {type(error).__name__}: {error}{place}") from error


def resolve(reference: str) -> Any:
    """Return the class or function that a reference names, importing it from its snapshot."""
    sources, (location, _, name) = sources_of(reference), reference.rpartition(":")
    snapshot = _snapshots.setdefault((sources.digest, *sources.paths.values()), _Snapshot(sources))
    with blamed(f"cannot import {location}"):
        module = snapshot.imported(sources.module)
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        known = [name for name, value in vars(module).items() if callable(value)]
        raise InputError(f"{location} has no class or function '{name}'. {suggest(name, known)}")
    return found


class _Snapshot(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """This importer serves a snapshot's text. Modules keep their real paths, for tracebacks and for open()."""

    def __init__(self, sources: Sources) -> None:
        self._paths = {module_name(file): sources.paths[file] for file in sources.files}
        self._texts = {sources.paths[file]: text for file, text in sources.files.items()}
        self._names = {name.rsplit(".", cut)[0] for name in self._paths for cut in range(name.count(".") + 1)}
        self._modules: dict[str, ModuleType] = {}

    def imported(self, module: str) -> ModuleType:
        """Import a module.

        Afterwards, imports inside its functions find its own files, not another snapshot's of the same names.
        """
        others = {name: sys.modules.pop(name) for name in self._names if name in sys.modules}
        sys.modules.update(self._modules)
        finders = [finder for finder in sys.meta_path if finder is not self]
        sys.meta_path[:] = [self, *finders]
        try:
            return import_module(module)
        finally:
            # The calling program's own imports of these names may be older than the files, and stay as they are.
            usual = sum(not isinstance(finder, _Snapshot) for finder in finders)
            sys.meta_path.remove(self)
            sys.meta_path.insert(usual, self)
            sys.modules.update({name: old for name, old in others.items() if not isinstance(old.__loader__, _Snapshot)})

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in self._paths:
            return spec_from_loader(fullname, self)
        return ModuleSpec(fullname, self, is_package=True) if fullname in self._names else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self._paths:
            super().exec_module(module)
        self._modules[module.__name__] = module

    def get_filename(self, fullname: str) -> str:
        return self._paths[fullname]

    def get_data(self, path: str) -> Any:
        return self._texts[path]

    def get_source(self, fullname: str) -> str:
        return self._texts[self._paths[fullname]]
