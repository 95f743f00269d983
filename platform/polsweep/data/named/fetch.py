"""Downloads a named data set, for `polsweep fetch`. Opening a data set never downloads it."""

from collections.abc import Callable

import pooch

from polsweep.data.named.datasets import Dataset
from polsweep.errors import InputError

_TIMEOUT_SECONDS = 60


def fetch(dataset: Dataset, announce: Callable[[str], None] = print) -> None:
    """Download the files that are missing, checking each one. A file that is already there is never replaced."""
    for file, url in dataset.urls.items():
        target = dataset.folder / file
        if target.exists():
            continue
        announce(f"Downloading {url}")
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(
                url,
                f"sha256:{dataset.checksums[file]}",
                target.name,
                target.parent,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
            )
        except ValueError as error:
            raise InputError(f"{url} is not the expected file (its checksum differs), so it was discarded.") from error
        except OSError as error:
            raise InputError(
                f"Cannot download {url} to {target}: {error}. Run the command again, or put the file there yourself."
            ) from error
    config = dataset.folder / dataset.scene / "config.txt"
    if dataset.shape and not config.exists():
        entries = {"Nrow": dataset.shape[0], "Ncol": dataset.shape[1], "PolarCase": "monostatic", "PolarType": "full"}
        config.write_text("---------\n".join(f"{key}\n{value}\n" for key, value in entries.items()), encoding="ascii")
    dataset.verify()
