"""Matches the classes of several scenes: by name if they have names, and else by number or colour."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from polsweep.data.labels.classes import LabelClass, default_colour
from polsweep.data.labels.label_map import MAX_CLASSES, UNLABELLED
from polsweep.data.labels.names import name_key
from polsweep.errors import InputError


@dataclass(frozen=True)
class Legend:
    """A legend has one scene's classes, and what `Labels` says of where their numbers came from."""

    classes: tuple[LabelClass, ...]
    are_named: bool = False
    are_colours: bool = False


def match_classes(legends: Mapping[str, Legend]) -> tuple[tuple[LabelClass, ...], list[np.ndarray]]:
    """Return the classes of all scenes, and for each scene a table from its class indices to the shared ones.

    A table has a spare last entry, so that it takes -1 to -1. A class keeps the number that the first scene gives
    it, unless another class has that already.

    Example:
        >>> oats, wheat = LabelClass(1, "oats", "#000000"), LabelClass(2, "wheat", "#ffffff")
        >>> east, west = Legend((oats, wheat), are_named=True), Legend((LabelClass(1, "Wheat", "#ffffff"),), True)
        >>> classes, tables = match_classes({"east": east, "west": west})
        >>> [entry.name for entry in classes], tables[1].tolist()
        (['oats', 'wheat'], [1, -1])
    """
    if len(legends) == 1:
        (legend,) = legends.values()
        return legend.classes, [np.array([*range(len(legend.classes)), UNLABELLED], np.int16)]
    key_of = _choose_key(legends)
    firsts: dict[object, LabelClass] = {}
    for legend in legends.values():
        for index, entry in enumerate(legend.classes):
            # A default colour is chosen anew below, since each scene counts its own from the first.
            own = replace(entry, colour="") if entry.colour == default_colour(index) else entry
            first = firsts.setdefault(key_of(entry), own)
            if has_name(entry) and not has_name(first):
                firsts[key_of(entry)] = replace(first, name=entry.name)
    if len(firsts) > MAX_CLASSES:
        raise InputError(f"The scenes have {len(firsts)} classes between them, and the limit is {MAX_CLASSES}.")

    numbers = _distinct_numbers(firsts)
    keys, classes = sorted(numbers, key=numbers.__getitem__), []
    for index, key in enumerate(keys):
        name = firsts[key].name if has_name(firsts[key]) else f"class {numbers[key]}"
        classes.append(LabelClass(numbers[key], name, firsts[key].colour or default_colour(index)))
    tables = [[keys.index(key_of(entry)) for entry in legend.classes] for legend in legends.values()]
    return tuple(classes), [np.array([*table, UNLABELLED], np.int16) for table in tables]


def has_name(entry: LabelClass) -> bool:
    """Return whether a class has a name of its own, and not only its number."""
    return entry.name != f"class {entry.value}"


def _choose_key(legends: Mapping[str, Legend]) -> Callable[[LabelClass], object]:
    """Return the function that gives what two classes share if they are one."""
    nameless = [scene for scene, legend in legends.items() if not all(map(has_name, legend.classes))]
    if not nameless:
        return lambda entry: name_key(entry.name)
    if all(legend.are_colours for legend in legends.values()):
        return lambda entry: entry.colour
    for scene, legend in legends.items():
        if legend.are_named or legend.are_colours:
            other = next((other for other in nameless if other != scene), None) or min(set(legends) - {scene})
            raise InputError(
                f"The classes of the scene '{scene}' are {'names' if legend.are_named else 'colours'}, and cannot be "
                f"matched with those of '{other}'. Give every class a name under 'classes', and in a colour image "
                "its colour too, as in classes: {1: wheat, 2: {name: oats, colour: '#ff0000'}}."
            )
    names: dict[int, tuple[str, str]] = {}
    for scene, legend in legends.items():
        for entry in filter(has_name, legend.classes):
            other, name = names.setdefault(entry.value, (scene, entry.name))
            if name_key(name) != name_key(entry.name):
                raise InputError(
                    f"Class {entry.value} is '{name}' in the scene '{other}' and '{entry.name}' in '{scene}'. To match "
                    f"classes by name, name all of them under 'classes': some in '{nameless[0]}' have only a number."
                )
    return lambda entry: entry.value


def _distinct_numbers(firsts: Mapping[object, LabelClass]) -> dict[object, int]:
    owners: dict[int, object] = {}
    for key, entry in firsts.items():
        owners.setdefault(entry.value, key)
    free = (number for number in count(1) if number not in owners)
    return {key: entry.value if owners[entry.value] == key else next(free) for key, entry in firsts.items()}
