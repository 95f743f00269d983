"""Models, losses and Datasets that a job names as `FILE.py:NAME` or `MODULE:NAME`."""

from pathlib import Path


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def portable(reference: str) -> str:
    """Without its folder, which is no part of a run's name."""
    location, colon, name = reference.rpartition(":")
    return f"{Path(location).name}{colon}{name}"


def anchored(reference: str, folder: Path) -> str:
    """With an absolute path if it names a file, or a module that lies in `folder`."""
    location, _, name = reference.rpartition(":")
    if location.endswith(".py"):
        return f"{folder / Path(location).expanduser()}:{name}"
    module = folder.joinpath(*location.split("."))
    file = next(filter(Path.is_file, [Path(f"{module}.py"), module / "__init__.py"]), None)
    return f"{file}:{name}" if file else reference
