"""What a reader tells the registry about its file format. docs/readers.md shows how to add one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from polsweep.data.readers.planes import files_in
from polsweep.data.scene import Scene


@dataclass(frozen=True, kw_only=True)
class Format:
    """A format says how its files are recognised and opened.

    Attributes:
        name: What messages call the format.
        open: A function that takes the path, and each of `keys` by name, and returns the scene.
        suffixes: The endings of its files, in lower case and with the dot.
        recognises: A test for the files or folders that no suffix gives away.
        keys: Which of a job's `bands` and `variable` apply to it. The other is refused.
        find: A function that lists one path for each scene in a folder. By default each file with one of the
            `suffixes` is a scene.
        is_general: Whether such files often hold other things, as GeoTIFFs hold labels. In a folder they are
            then taken for the scene only if nothing else is one.
    """

    name: str
    open: Callable[..., Scene]
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[Path], bool] = lambda path: False
    keys: tuple[str, ...] = ()
    find: Callable[[Path], list[Path]] | None = None
    is_general: bool = False

    def scenes_in(self, folder: Path) -> list[Path]:
        """Return one path for each scene of this format that lies directly in `folder`."""
        if self.find:
            return self.find(folder)
        return [path for path in files_in(folder) if path.suffix.lower() in self.suffixes]
