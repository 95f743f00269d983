"""The small text files that describe binary ones: config.txt, ENVI headers and annotations."""

import re
from collections.abc import Iterable
from math import isinf
from pathlib import Path

from polsweep.errors import InputError

MAX_TEXT_BYTES = 4 * 2**20


def read_text(file: Path) -> str:
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{file} is over {MAX_TEXT_BYTES // 2**20} MiB, too large for a header. Check the file.")
    # Only ASCII keys and numbers matter; descriptions come in any encoding.
    return file.read_text(encoding="utf-8-sig", errors="replace")


class Fields:
    """These are a header's values by key, whatever the key's letter case and spacing."""

    def __init__(self, file: Path, entries: Iterable[tuple[str, str]]) -> None:
        self.file = file
        self._values: dict[str, list[str]] = {}
        for key, value in entries:
            self._values.setdefault(" ".join(key.lower().split()), []).append(re.sub(r"\s", " ", value).strip())

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._values

    def text(self, key: str) -> str:
        if key not in self:
            raise InputError(f"{self.file} does not give '{key}'. Restore the file, as plain ASCII or UTF-8 text.")
        first, *others = self._values[key.lower()]
        if any(other != first for other in others):
            raise InputError(f"{self.file} gives '{key}' more than once, with different values. Keep the right one.")
        return first

    def number(self, key: str, default: float | None = None) -> float:
        if default is not None and key not in self:
            return default
        text = self.text(key)
        try:
            return float(text.strip("{}"))
        except ValueError:
            raise InputError(f"{self.file} gives '{key}' as '{text}', which is not a number. Correct it.") from None

    def integer(self, key: str, default: int | None = None) -> int:
        value = self.number(key, default)
        if isinf(value) or value % 1 != 0:
            raise InputError(f"{self.file} gives '{key}' as {value}, which is not a whole number. Correct it.")
        return int(value)
