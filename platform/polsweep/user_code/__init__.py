"""Models, losses and Datasets that a job names as `FILE.py:NAME` or `MODULE:NAME`."""

from pathlib import Path

from polsweep.support.paths import home_expanded


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def anchored(reference: str, folder: Path) -> str:
    """Return the reference with an absolute path, if it names a file or a module that lies in `folder`."""
    location, _, name = reference.rpartition(":")
    if location.endswith(".py"):
        return f"{folder / home_expanded(location)}:{name}"
    module = folder.joinpath(*location.split("."))
    file = next(filter(Path.is_file, [Path(f"{module}.py"), module / "__init__.py"]), None)
    return f"{file}:{name}" if file else reference
