"""The names that a stack's layers have unless the job gives others."""

from collections.abc import Sequence
from pathlib import PurePath

_LONGEST_SUFFIX = len(".tiff")


def default_names(paths: Sequence[PurePath]) -> list[str]:
    """Name each layer by the last folder or file name in which the paths all differ, or else by its number.

    Example:
        >>> default_names([PurePath("site/may/T3"), PurePath("site/june/T3")])
        ['may', 'june']
        >>> default_names([PurePath("a.h5"), PurePath("a.h5")])
        ['1', '2']
    """
    # Counted from the end, so that moving one of the files does not rename the others.
    for names in zip(*(reversed(_without_suffix(path).parts) for path in paths), strict=False):
        if len(set(names)) == len(paths) > 1:
            return list(names)
    return [str(number) for number in range(1, len(paths) + 1)]


def _without_suffix(path: PurePath) -> PurePath:
    is_suffix = len(path.suffix) <= _LONGEST_SUFFIX and path.suffix[1:2].isalpha()
    return path.with_suffix("") if is_suffix else path
