"""Compares class names, and checks that those in a job's 'classes' fall on the classes that they were meant for."""

import re
import unicodedata
from collections.abc import Mapping

from polsweep.data.labels.label_map import LabelMap
from polsweep.data.source import ClassStyle, is_listed
from polsweep.errors import InputError

_NO_LABEL = re.compile(r"(un|not?)(labell?ed|labels?|classified|class|data)|void|ignored?|masked(pixels)?")
# People also train on classes with these names.
_PERHAPS_NO_LABEL = re.compile(r"background|bg|unknown|undefined|unassigned|none|null|na|nan|empty")


def name_key(name: str) -> str:
    """Return what two class names share if they are one class.

    Letter case, spacing, Unicode form, invisible characters and a full stop at the end do not count.

    Example:
        >>> name_key(" Winter  wheat") == name_key("winter wheat")
        True
    """
    visible = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split()).rstrip(". ")


def means_no_label(name: str, loosely: bool = False) -> bool:
    """Return whether a name says that there is no label or, `loosely`, whether it may."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return bool(_NO_LABEL.fullmatch(letters) or (loosely and _PERHAPS_NO_LABEL.fullmatch(letters)))


def check_listed_names(stored: LabelMap, found: list[int], codes: list[int], styles: Mapping[int, ClassStyle]) -> None:
    """Refuse a list of names that seems to count from 0, or to follow the order of classes with other numbers.

    `found` are all the map's codes, and `codes` those that are classes.
    """
    if not (codes and is_listed(styles)):
        return
    absent = set(styles) - set(found)
    counts_from_zero = 0 in found and len(styles) == max(codes) + 1
    starts_with_background = 1 in codes and means_no_label(styles[1].name or "", loosely=bool(absent))
    if starts_with_background or (absent and (counts_from_zero or set(codes) - set(styles))):
        meant = list(styles.values())[1:] if starts_with_background else list(styles.values())
        example = ", ".join(f"{code}: {style.name or '...'}" for code, style in zip(codes[:2], meant, strict=False))
        raise InputError(
            f"'classes' is a list, which names the numbers 1 to {len(styles)}, so 1 would be '{styles[1].name}'. But "
            f"the classes in {stored.file} are {', '.join(map(str, codes[:20]))}{', ...' if len(codes) > 20 else ''}. "
            f"Give each name its number, as in classes: {{{example}, ...}}, and no name to unlabelled pixels."
        )


def check_no_label_names(stored: LabelMap, styles: Mapping[int, ClassStyle]) -> None:
    """Refuse to train on a class that its own name calls unlabelled. `styles` are those of the classes, by code."""
    for code, style in styles.items():
        if style.name and means_no_label(style.name):
            raise InputError(
                f"'classes' calls {stored.spelled(code)} in {stored.file} '{style.name}', and would make it a class to "
                f"train on. Remove it there and list it under 'unlabelled', or give it another name."
            )
