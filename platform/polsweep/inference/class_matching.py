"""Finds a model's classes among those of other labels."""

from collections.abc import Sequence

from polsweep.data.labels import LabelClass, name_key
from polsweep.data.labels.matching import Legend, has_name
from polsweep.errors import InputError
from polsweep.support.phrases import listed


def find_classes(known: Sequence[LabelClass], given: Legend) -> list[int | None]:
    """Return for each of the `given` classes its index among a model's `known` ones, or None if it is not among them.

    Classes match by name if both sides have names, and else by number. Those of a colour image match by colour.

    Example:
        >>> known = LabelClass(1, "oats", "#000000"), LabelClass(2, "wheat", "#ffffff")
        >>> find_classes(known, Legend((LabelClass(1, "Wheat", "#000000"), LabelClass(2, "rye", "#ffffff"))))
        [1, None]
    """
    if given.are_named or all(map(has_name, [*known, *given.classes])):
        names = {name_key(entry.name): index for index, entry in enumerate(known)}
        return [names.get(name_key(entry.name)) for entry in given.classes]
    if given.are_colours:
        colours = {entry.colour: index for index, entry in enumerate(known)}
        return [colours.get(entry.colour) for entry in given.classes]
    numbers = {entry.value: index for index, entry in enumerate(known)}
    for entry in filter(has_name, given.classes):
        own = known[numbers[entry.value]] if entry.value in numbers else entry
        if has_name(own) and name_key(own.name) != name_key(entry.name):
            raise InputError(
                f"Class {entry.value} is '{own.name}' to the model and '{entry.name}' in the labels. To match classes "
                "by name, name all of them under 'classes'."
            )
    return [numbers.get(entry.value) for entry in given.classes]


def described(classes: Sequence[LabelClass]) -> str:
    """Return classes in words, for a message."""
    return listed(f"{entry.value} {entry.name}" if has_name(entry) else str(entry.value) for entry in classes)
