"""Which polsweep is installed. The version number alone cannot tell two commits apart."""

import hashlib
from functools import cache
from pathlib import Path

_SOURCE_SUFFIXES = (".py", ".html")
# A wheel carries these examples inside the package, and a checkout keeps them beside it.
_EXAMPLE_FOLDERS = ("jobs", "search_spaces")


@cache
def source_digest() -> str:
    """Return the SHA-256 of the package's own source files, as 64 hexadecimal digits.

    A checkout and a wheel of one commit give the same digest, wherever they lie and whatever their line ends.
    """
    package = Path(__file__).parent
    names = [file.relative_to(package) for file in package.rglob("*") if file.is_file()]
    digest = hashlib.sha256()
    for name in sorted(name.as_posix() for name in names if _is_source(name)):
        text = (package / name).read_text(encoding="utf-8")  # Reading as text turns every line end into "\n".
        digest.update(f"{name}\0{text}\0".encode())
    return digest.hexdigest()


def _is_source(name: Path) -> bool:
    # Editors, Jupyter and macOS leave hidden copies of source files beside them.
    is_hidden = any(part.startswith(".") for part in name.parts)
    return name.suffix in _SOURCE_SUFFIXES and name.parts[0] not in _EXAMPLE_FOLDERS and not is_hidden
