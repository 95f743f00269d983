"""Which codes of a label map mark pixels without a label. Where the map does not settle it, the user is asked."""

from collections.abc import Mapping

import numpy as np

from polsweep.data.labels.label_map import BLANK, LabelMap
from polsweep.data.labels.names import means_no_label
from polsweep.errors import InputError

_BLACK, _WHITE = 0x000000, 0xFFFFFF
_IGNORE_NUMBERS = {99, 127, 250, 254, 255, 999, 9999, 99999, 32767, 65535, 2**31 - 1}


def usual_marks(stored: LabelMap, found: list[int]) -> set[int]:
    """Return the codes that mean no label by convention or by the file's own word."""
    if stored.values.ndim == 1:
        return set()  # Patches and features are often numbered from 0.
    if stored.is_colour:
        return {_BLACK, _WHITE} & set(found)

    def is_mark(code: int) -> bool:
        if code <= 0 or code == stored.no_data:
            return True
        return means_no_label(stored.names[code]) if code in stored.names else stored.palette.get(code) == "#000000"

    return set(filter(is_mark, found))


def choose_background(
    stored: LabelMap, pixels: Mapping[int, int], listed: set[int] | None, named: set[int], confirmed: set[int]
) -> set[int]:
    """Return the codes without a label, given the number of `pixels` of each code.

    `listed` are the codes of the job's 'unlabelled', and `named` those of its 'classes'. Of these, the user has
    changed or written the `confirmed` ones, which `init` has not merely listed.
    """
    found = [code for code in pixels if code != BLANK]
    usual = usual_marks(stored, found)
    doubtful = _doubtful_marks(stored, pixels, bool(usual)) - usual
    if listed is not None:
        _check_listed(stored, pixels, listed, usual | doubtful, (usual - named) | (doubtful - confirmed))
        return listed

    usual, doubtful = usual - named, doubtful - confirmed
    marks = sorted(usual | doubtful)
    if len(marks) > 1:
        spelled = [stored.spelled(code) for code in marks]
        raise InputError(
            f"In {stored.file}, {' or '.join(spelled)} could mark unlabelled pixels. Say which with 'unlabelled' "
            f"(--unlabelled), such as unlabelled: [{spelled[-1]}] or [{', '.join(spelled)}]; the rest are classes."
        )
    if doubtful:
        raise _either_error(stored, marks[0], "is often the mark for no label")
    # One who names every other class and leaves this one out has said that it is none.
    is_left_out = confirmed >= set(found) - usual
    if usual and not is_left_out and (reason := _why_a_class(stored, marks[0], BLANK in pixels)):
        raise _either_error(stored, marks[0], f"usually means no label, but {reason}")
    return usual


def _doubtful_marks(stored: LabelMap, pixels: Mapping[int, int], has_usual: bool) -> set[int]:
    """Return the codes that people use for no label, but also for classes."""
    found = [code for code in pixels if code != BLANK]
    marks = {code for code in found if code in stored.names and means_no_label(stored.names[code])}
    for code in found:
        if code not in stored.names and (colour := stored.colour_of(code)):
            shade = bytes.fromhex(colour[1:])
            if colour == "#ffffff" or (not has_usual and (min(shade) >= 245 or max(shade) <= 10)):
                marks.add(code)
    if not stored.is_colour:
        marks |= {code for code in found if code < 0} | (_ignore_numbers(pixels) - set(stored.names))
    return marks


def _ignore_numbers(pixels: Mapping[int, int]) -> set[int]:
    """Return the highest numbers if they stand apart, as 255 does from 0, 1 and 2, but not from 0, 85 and 170."""
    numbers = [code for code in pixels if code >= 0]
    steps = np.diff(numbers)
    if len(numbers) < 2 or steps.max() == 1:
        return set()
    if steps.min() > 1 and steps.max() - steps.min() <= 2:
        # In evenly spaced greys, white is the background if there is no black, or if it fills most of the map.
        is_likely = 0 not in pixels or pixels[numbers[-1]] > 2 * max(pixels[code] for code in numbers[:-1])
        return {numbers[-1]} & {99, 255, 65535} if is_likely else set()
    for count in (3, 2, 1):
        rest, highest = numbers[:-count], numbers[-count:]
        if len(rest) >= 2 and highest[0] > rest[-1] + 1 and set(highest) <= _IGNORE_NUMBERS:
            return set(highest)
    # Any large number after classes that count up from 0 may be the mark, and 0 then a class.
    counts_from_zero = numbers[-2] == len(numbers) - 2 and len(numbers) > 3
    return {numbers[-1]} if counts_from_zero and numbers[-1] >= max(99, 3 * numbers[-2]) else set()


def _why_a_class(stored: LabelMap, code: int, has_blanks: bool) -> str | None:
    """Return what speaks against taking the one usual mark for the background, if anything does."""
    name = stored.names.get(code)
    if code == stored.no_data or code < 0 or (name and means_no_label(name, loosely=True)):
        return None
    if has_blanks:
        return "other pixels are already marked so (NaN, transparent, negative or out of range)"
    if name:
        return "the file names it like a class"
    shade = bytes.fromhex(stored.palette.get(code, "#000000")[1:])
    if max(shade) >= 160 and max(shade) - min(shade) >= 64:
        return f"the palette paints it {stored.palette[code]}, like a class"
    return None


def _check_listed(
    stored: LabelMap, pixels: Mapping[int, int], listed: set[int], marks: set[int], free: set[int]
) -> None:
    """Refuse a list that leaves the background to become a class, as one that is only meant to drop a class does.

    Of the `marks` that could be the background, the job's 'classes' does not claim the `free` ones.
    """
    left = sorted(free - listed, key=lambda code: -pixels[code])
    has_chosen = bool(listed & marks)
    if not listed & set(pixels):
        # The list may be made for several maps, and this one have no unlabelled pixel.
        has_chosen = BLANK in pixels or all(2 * pixels[code] <= stored.values.size for code in left)
    if has_chosen:
        left = [code for code in left if code == stored.no_data or (code < 0 and min(listed, default=0) >= 0)]
    if left:
        given = [stored.spelled(code) for code in sorted(listed) if code in pixels or len(listed) < 8]
        raise InputError(
            f"'unlabelled' replaces the default, so {stored.spelled(left[0])} in {stored.file} would become a class "
            f"of {pixels[left[0]]:,} {_units(stored)}. If it marks no label, set unlabelled: "
            f"[{', '.join([stored.spelled(left[0]), *given])}]. If it is a class, name it in 'classes', or set "
            f"unlabelled: [{', '.join(['only', *given])}]."
        )


def _either_error(stored: LabelMap, code: int, reason: str) -> InputError:
    mark = stored.spelled(code)
    called = f" ({stored.names[code]})" if code in stored.names else ""
    return InputError(
        f"In {stored.file}, {mark}{called} could mark unlabelled {_units(stored)} or be a class: it {reason}. "
        f"Set unlabelled: [{mark}] (--unlabelled {mark}), or unlabelled: [] (--unlabelled none) to keep it as a class."
    )


def _units(stored: LabelMap) -> str:
    return stored.item if stored.values.ndim == 1 else "pixels"
