"""Finding a run by the start of its id."""

from polsweep.errors import InputError
from polsweep.support.phrases import listed
from polsweep.support.storage import Place


def resolve_run(path: Place) -> Place:
    """Return the run's folder that `CAMPAIGN/runs/PREFIX` stands for.

    Any other path, and a prefix that fits no run, is returned as it is. A prefix that fits several is an `InputError`.
    """
    runs = path.parent
    if runs.name != "runs" or path.exists() or not runs.exists():
        return path
    matches = sorted(entry.name for entry in runs.iterdir() if entry.name.startswith(path.name))
    if len(matches) > 1:
        raise InputError(f"{len(matches)} runs start with '{path.name}': {listed(matches, 40)}. Give more of the id.")
    return runs / matches[0] if matches else path
