"""Label maps: reading their files, choosing their classes, and refusing those that are ambiguous."""

from polsweep.data.labels.classes import LabelClass, default_colour, index_classes
from polsweep.data.labels.files import read_integer_map, read_label_map
from polsweep.data.labels.label_map import MAX_CLASSES, UNLABELLED, LabelMap

__all__ = [
    "MAX_CLASSES",
    "UNLABELLED",
    "LabelClass",
    "LabelMap",
    "default_colour",
    "index_classes",
    "read_integer_map",
    "read_label_map",
]
