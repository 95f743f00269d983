"""Label maps: reading their files, choosing their classes, and refusing those that are ambiguous."""

from polsweep.data.labels.classes import LabelClass, default_colour, index_classes
from polsweep.data.labels.files import read_integer_map, read_label_map
from polsweep.data.labels.label_map import MAX_CLASSES, UNLABELLED, LabelMap
from polsweep.data.labels.names import name_key
from polsweep.data.labels.result import Labels

__all__ = [
    "MAX_CLASSES",
    "UNLABELLED",
    "LabelClass",
    "LabelMap",
    "Labels",
    "default_colour",
    "index_classes",
    "name_key",
    "read_integer_map",
    "read_label_map",
]
