"""From the codes of a label map to numbered, named and coloured classes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from colorsys import hsv_to_rgb
from dataclasses import dataclass

import numpy as np

from polsweep.data.labels.background import choose_background, usual_marks
from polsweep.data.labels.fields import relabel, strips
from polsweep.data.labels.label_map import BLANK, MAX_CLASSES, UNLABELLED, LabelMap
from polsweep.data.labels.names import check_listed_names, check_no_label_names
from polsweep.data.labels.smoothing import check_crisp
from polsweep.data.source import ONLY, ClassStyle, is_colour
from polsweep.errors import InputError

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class LabelClass:
    """A class has the user's own number as its `value`, a name, and a `colour` written '#rrggbb'."""

    value: int
    name: str
    colour: str


def index_classes(
    stored: LabelMap, unlabelled: Iterable[int | str] | None = None, styles: Mapping[int, ClassStyle] | None = None
) -> tuple[np.ndarray, tuple[LabelClass, ...]]:
    """Return each pixel's class index, int16 with -1 for unlabelled, and the classes in order of their numbers.

    `unlabelled` and `styles` are a job's 'unlabelled' and 'classes'. A map that they leave ambiguous is refused.
    """
    styles, marks = styles or {}, None if unlabelled is None else list(unlabelled)
    is_final = marks is not None and ONLY in marks
    listed = {code for mark in marks or () if mark != ONLY for code in _codes_of(mark, stored, styles)}
    pixels = _count_codes(stored.values)
    found = [code for code in pixels if code != BLANK]
    _check_count(stored, len(found), len(listed) + 1)
    places, present = np.empty(stored.values.shape, np.int16), np.array(list(pixels))
    for rows in strips(places.shape):
        places[rows] = np.searchsorted(present, stored.values[rows])
    style_of = _styles_by_code(stored, styles)

    ignored = listed
    if not is_final:
        confirmed = {code for code, style in style_of.items() if not _is_placeholder(style)}
        no_classes = {BLANK, *listed, *usual_marks(stored, found)}
        check_crisp(stored, list(pixels), places, no_classes, confirmed | set(stored.names))
        if marks != []:
            ignored = choose_background(stored, pixels, None if marks is None else listed, set(style_of), confirmed)
    codes = [code for code in found if code not in ignored]
    _check_count(stored, len(codes), 0)
    if not stored.is_colour:
        check_listed_names(stored, found, codes, styles)
    if marks != [] and not is_final:
        check_no_label_names(stored, {code: style_of[code] for code in codes if code in style_of})
    numbers = _number_colours(stored, codes, styles) if stored.is_colour else {code: code for code in codes}
    codes.sort(key=numbers.__getitem__)

    classes = []
    has_colours = stored.is_colour or any(colour[1:] != colour[1:3] * 3 for colour in stored.palette.values())
    for index, code in enumerate(codes):
        style = styles.get(numbers[code], ClassStyle())
        name = style.name or stored.names.get(code) or f"class {numbers[code]}"
        own_colour = stored.colour_of(code) if has_colours else None
        classes.append(LabelClass(numbers[code], name, style.colour or own_colour or default_colour(index)))
    indices = np.array([codes.index(code) if code in codes else UNLABELLED for code in pixels], np.int16)
    relabel(places, indices)
    return places, tuple(classes)


def _count_codes(values: np.ndarray) -> dict[int, int]:
    """Return the number of pixels of each code, in the order of the codes."""
    pixels: Counter[int] = Counter()
    for rows in strips(values.shape):
        codes, counts = np.unique(values[rows], return_counts=True)
        pixels.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
    return dict(sorted(pixels.items()))


def default_colour(index: int) -> str:
    """Return the colour of the class at `index`. Hues lie a golden angle apart, so that many stay distinct."""
    shade = hsv_to_rgb((0.6 + index * _GOLDEN_RATIO) % 1, (0.75, 0.5, 0.9)[index % 3], (0.85, 0.95, 0.6)[index % 3])
    return "#" + bytes(round(255 * part) for part in shade).hex()


def _check_count(stored: LabelMap, count: int, spare: int) -> None:
    if count > MAX_CLASSES + spare:
        raise InputError(
            f"{stored.file} holds {count:,} different {'values' if spare else 'classes'}, but at most {MAX_CLASSES} "
            "classes are read. If it was smoothed, resized or once a JPEG, export it again from its source, without "
            "anti-aliasing and with nearest-neighbour resampling. Otherwise list some values under 'unlabelled'."
        )


def _styles_by_code(stored: LabelMap, styles: Mapping[int, ClassStyle]) -> dict[int, ClassStyle]:
    if stored.is_colour:
        return {int(style.colour[1:], 16): style for style in styles.values() if style.colour}
    return dict(styles)


def _is_placeholder(style: ClassStyle) -> bool:
    """Return whether a style is still as `init` wrote it, which does not show that anyone means the class."""
    return bool(style.colour and style.name and style.name.removeprefix("class ").lstrip("-").isdigit())


def _codes_of(mark: int | str, stored: LabelMap, styles: Mapping[int, ClassStyle]) -> list[int]:
    if isinstance(mark, str) and not is_colour(mark):
        raise InputError(f"The classes in {stored.file} are numbers, so 'unlabelled' cannot name '{mark}'.")
    if isinstance(mark, str):
        painted = [code for code, colour in stored.palette.items() if colour == mark]
        # A black and white RGB image is read as grey.
        grey = [int(mark[1:3], 16)] if not stored.palette and mark[1:] == mark[1:3] * 3 else []
        return [int(mark[1:], 16)] if stored.is_colour else painted + grey
    if not stored.is_colour or mark == 0:
        return [mark]
    if mark in styles and (colour := styles[mark].colour):
        return [int(colour[1:], 16)]
    raise InputError(f"{stored.file} is a colour image, so give 'unlabelled' as colours such as '#ffffff', not {mark}.")


def _number_colours(stored: LabelMap, codes: list[int], styles: Mapping[int, ClassStyle]) -> dict[int, int]:
    """Return each colour's class number, as `styles` gives it. Without styles, colours are numbered from 1."""
    if not styles:
        return {code: number for number, code in enumerate(codes, start=1)}
    numbers = {int(style.colour[1:], 16): number for number, style in styles.items() if style.colour}
    if unknown := [f"#{code:06x}" for code in codes if code not in numbers]:
        raise InputError(
            f"{stored.file} is a colour image, and no class has the colour {', '.join(unknown[:8])}. Give each class "
            f"its colour, as in classes: {{1: {{name: water, colour: '{unknown[0]}'}}}}, or list it under 'unlabelled'."
        )
    return numbers
