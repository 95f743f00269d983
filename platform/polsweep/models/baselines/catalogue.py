"""The baselines' registry entries."""

from polsweep.models.entry import ModelEntry

BASELINES: dict[str, ModelEntry] = {}
