"""From an attribute of the features to classes, which it gives as numbers or as names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from polsweep.data.labels.classes import LabelClass, default_colour, index_classes
from polsweep.data.labels.label_map import BLANK, MAX_CLASSES, UNLABELLED, LabelMap
from polsweep.data.labels.names import means_no_label, name_key
from polsweep.data.labels.vectors.features import MISSING, Features, index_of, quoted
from polsweep.data.source import ONLY, ClassStyle, SceneSource
from polsweep.errors import InputError
from polsweep.support.phrases import counted

# With a leading zero, as in 011, or too many digits for 32 bits, a code is a name.
_CLASS_NUMBER = re.compile(r"([+-]?(?:0|[1-9]\d{0,8}))(?:[.,]00?)?", re.ASCII)
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_IDENTIFIER = re.compile(r"(.*[_ ])?(id|fid|gid|oid|objectid|uuid|index|nr)(_?\d)?")


@dataclass(frozen=True)
class FeatureClasses:
    field: str
    classes: tuple[LabelClass, ...]
    are_named: bool
    indices: np.ndarray
    """Each feature has an int16 index into `classes`, or -1."""
    has_value: np.ndarray
    """This mask is false for features whose attribute is empty."""


def classify_features(features: Features, is_on_scene: np.ndarray, source: SceneSource) -> FeatureClasses:
    """Return the classes of the features that are on the scene. Those outside count for the numbering of names."""
    names = [name for name, _ in features.attributes]
    if source.label_field is None:
        field, values = _only_candidate(features)
    else:
        field, values = features.attributes[index_of(source.label_field, names, "attribute", features.file)]
    texts, where = _as_texts(values), f"'{field}' of {features.file}"
    if fraction := next((value for value in values if isinstance(value, float) and value % 1 > 0), None):
        raise InputError(f"{where} holds values such as {fraction}. Classes are names or whole numbers.")
    present = {text for text, is_on in zip(texts, is_on_scene, strict=True) if is_on and text}
    if not present:
        raise InputError(f"{where} is empty for every feature on the scene. Check 'label_field'.")
    if len(set(map(name_key, present))) > MAX_CLASSES + len(source.unlabelled or ()):
        raise InputError(
            f"{where} has {len(present):,} different values on the scene, but at most {MAX_CLASSES} classes are read. "
            "Check 'label_field'."
        )
    numbers = _as_numbers(set(texts) - {""})
    if numbers:
        codes = [numbers.get(text, BLANK) if is_on else BLANK for text, is_on in zip(texts, is_on_scene, strict=True)]
        stored = LabelMap(where, np.array(codes), item="features")
        indices, classes = index_classes(stored, source.unlabelled, source.classes)
        has_value = np.array([text in numbers for text in texts])
    else:
        has_value = np.array([text != "" for text in texts])
        classes = _named_classes(texts, present, source, where)
        index_by_key = {name_key(entry.name): index for index, entry in enumerate(classes)}
        index_by_text = {text: index_by_key.get(name_key(text), UNLABELLED) for text in present}
        indices = np.array([index_by_text.get(text, UNLABELLED) for text in texts], np.int16)
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{where} has more than {MAX_CLASSES} classes. List some under 'unlabelled'.")
    return FeatureClasses(field, classes, not numbers, indices, has_value)


def _as_texts(values: Sequence[Any]) -> list[str]:
    """Return each value as one line of printable text, which is empty for None and NaN."""

    @cache
    def tidied(text: str) -> str:
        printable = "".join(" " if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text)
        return unicodedata.normalize("NFC", " ".join(printable.split()))

    def as_text(value: Any) -> str:
        if isinstance(value, float):  # Whole numbers come as floats if any is missing.
            return "" if np.isnan(value) else str(value).removesuffix(".0")
        return "" if value is None else tidied(str(value))

    return list(map(as_text, values))


def _as_numbers(texts: set[str]) -> dict[str, int] | None:
    """Return each text's class number, or None if any is a name. Among numbers, NA and its like are empty cells."""
    matches = {text: _CLASS_NUMBER.fullmatch(text) for text in texts}
    if all(match or text.lower() in MISSING for text, match in matches.items()):
        return {text: int(match[1]) for text, match in matches.items() if match}
    return None


def _only_candidate(features: Features) -> tuple[str, Sequence[Any]]:
    """Return the one attribute that could hold the classes, and refuse a file with several or none."""
    if not features.attributes:
        raise InputError(f"{features.file} has no attributes. Add one that holds each feature's class.")
    candidates = [(name, values) for name, values in features.attributes if _could_be_classes(name, values)]
    if len(candidates) == 1:
        return candidates[0]
    lines = [f"Say which attribute of {features.file} holds the classes, with 'label_field' (--label-field):"]
    for name, values in (candidates or features.attributes)[:40]:
        distinct = _distinct(values)
        lines.append(f"  {name!r} has {counted(len(distinct), 'value')}: {quoted(distinct, 3)}")
    raise InputError("\n".join(lines))


def _could_be_classes(name: str, values: Sequence[Any]) -> bool:
    """Return false for an attribute that is constant, holds measurements, or numbers the features one by one."""
    distinct = _distinct(values)
    if len(distinct) == len(values) and _IDENTIFIER.fullmatch(name.lower()):
        return False
    is_measure = any(_FRACTION.fullmatch(text) and not _CLASS_NUMBER.fullmatch(text) for text in distinct)
    return len(distinct) > 1 and not is_measure


def _distinct(values: Sequence[Any]) -> list[str]:
    return list(dict.fromkeys(filter(None, _as_texts(values))))


def _named_classes(texts: list[str], present: set[str], source: SceneSource, where: str) -> tuple[LabelClass, ...]:
    """Return the classes of the `present` names.

    A name keeps the number that the job's 'classes' gives it. The others take the free numbers from 1 in alphabetical
    order over the whole file, so that neither the order of its features nor the scene or crop changes them.
    """
    spellings: dict[str, str] = {}
    for text, _ in sorted(Counter(filter(None, texts)).items(), key=lambda entry: (-entry[1], entry[0])):
        spellings.setdefault(name_key(text), text)
    styles = source.classes or {}
    numbers = _numbers_in(styles)
    on_scene = set(map(name_key, present))
    no_classes = _unlabelled_names(spellings, on_scene, set(numbers), source, where)
    unknown, unlisted = set(numbers) - set(spellings), on_scene - set(numbers) - no_classes
    if unknown and unlisted:
        raise InputError(
            f"'classes' names {quoted(sorted(unknown))}, which {where} does not hold, and leaves out "
            f"{quoted(spellings[key] for key in sorted(unlisted))}. It gives numbers and colours to the file's own "
            "names, so spell them as the file does. To rename a class, rename it in the file."
        )
    taken = set(numbers.values())
    free = (number for number in count(1) if number not in taken)
    numbers |= {key: next(free) for key in sorted(set(spellings) - set(numbers)) if not means_no_label(key)}
    classes = []
    for index, key in enumerate(sorted(on_scene - no_classes, key=numbers.__getitem__)):
        style = styles.get(numbers[key], ClassStyle())
        classes.append(LabelClass(numbers[key], style.name or spellings[key], style.colour or default_colour(index)))
    return tuple(classes)


def _numbers_in(styles: Mapping[int, ClassStyle]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, style in styles.items():
        if style.name and numbers.setdefault(name_key(style.name), number) != number:
            raise InputError(f"'classes' has '{style.name}' twice; letter case does not count. Keep one.")
    return numbers


def _unlabelled_names(
    spellings: Mapping[str, str], on_scene: set[str], confirmed: set[str], source: SceneSource, where: str
) -> set[str]:
    """Return the keys of the names that mean no label. One that the job's 'classes' has `confirmed` never does."""
    listed = set()
    for mark in source.unlabelled or ():
        # The job reads a name such as 011 as a number.
        keys = {key for key in spellings if key == name_key(str(mark)) or (key.isdecimal() and int(key) == mark)}
        if not keys and mark != ONLY:
            raise InputError(
                f"'unlabelled' lists {mark!r}, but {where} holds the names {quoted(sorted(spellings.values()))}."
            )
        listed |= keys
    unconfirmed = on_scene - confirmed
    listed |= {key for key in unconfirmed if means_no_label(key)}
    doubtful = sorted(key for key in unconfirmed - listed if means_no_label(key, loosely=True) or key in MISSING)
    if doubtful and source.unlabelled is None:
        name = spellings[doubtful[0]]
        raise InputError(
            f"In {where}, {name!r} could mark features without a label or be a class. Set unlabelled: [{name!r}] "
            f"(--unlabelled {name!r}), or unlabelled: [] (--unlabelled none) to keep it as a class."
        )
    return listed
