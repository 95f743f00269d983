"""From a reference to the object that it names, imported from a snapshot instead of the disk."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from polsweep.errors import InputError, suggest
from polsweep.user_code.sources import Sources, module_name, read_sources

_sources: dict[str, Sources] = {}
_modules: dict[tuple[Path, str, str], ModuleType] = {}


def sources_of(reference: str) -> Sources:
    """Read once for a job, so that an edit during a campaign reaches none of its runs."""
    location = reference.rpartition(":")[0]
    if location not in _sources:
        _sources[location] = read_sources(location)
    return _sources[location]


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
        theirs = {str(sources.root / file) for sources in _sources.values() for file in sources.files}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in theirs]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"{what}: {type(error).__name__}: {error}{place}") from error


def resolve(reference: str) -> Any:
    sources, (location, _, name) = sources_of(reference), reference.rpartition(":")
    key = sources.root, sources.module, sources.digest
    if key not in _modules:
        with blamed(f"cannot import {location}"):
            _modules[key] = _Snapshot(sources).run()
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), _modules[key])  # type: ignore[arg-type, return-value]
    if not callable(found):
        known = [name for name, value in vars(_modules[key]).items() if callable(value)]
        raise InputError(f"{location} has no class or function '{name}'. {suggest(name, known)}")
    return found


class _Snapshot(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Modules keep their real paths, for tracebacks and for files that they open."""

    def __init__(self, sources: Sources) -> None:
        self._main = sources.module
        self._paths = {module_name(file): str(sources.root / file) for file in sources.files}
        self._texts = {str(sources.root / file): text for file, text in sources.files.items()}
        self._packages = {name.rsplit(".", cut)[0] for name in self._paths for cut in range(name.count(".") + 1)}

    def run(self) -> ModuleType:
        # The calling program's own imports of these names may be older than the files, and must stay as they are.
        hidden = {name: sys.modules.pop(name) for name in self._packages if name in sys.modules}
        sys.meta_path.insert(0, self)
        try:
            return import_module(self._main)
        finally:
            sys.meta_path.remove(self)
            # It stays, behind the usual finders, for imports inside functions.
            usual = [finder for finder in sys.meta_path if not isinstance(finder, _Snapshot)]
            sys.meta_path.insert(len(usual), self)
            sys.modules.update({name: old for name, old in hidden.items() if not isinstance(old.__loader__, _Snapshot)})

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in self._paths:
            return spec_from_loader(fullname, self)
        return ModuleSpec(fullname, None, is_package=True) if fullname in self._packages else None

    def get_filename(self, fullname: str) -> str:
        return self._paths[fullname]

    def get_data(self, path: str) -> Any:
        return self._texts[path]

    def get_source(self, fullname: str) -> str:
        return self._texts[self._paths[fullname]]
