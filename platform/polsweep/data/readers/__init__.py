"""Finds the format of a file or folder, and opens it as a `Scene`. A format's library loads only when it is needed."""

from collections.abc import Sequence
from pathlib import Path

from polsweep.data.readers.arrays import open_arrays
from polsweep.data.readers.ceos import CEOS_FILE, open_ceos
from polsweep.data.readers.channels import recognise
from polsweep.data.readers.dimap import open_dimap
from polsweep.data.readers.per_channel import TIFF_SUFFIXES, channel_files, open_channel_folder, open_with_siblings
from polsweep.data.readers.planes import files_in, folders_in
from polsweep.data.readers.polsarpro import is_element_file, open_polsarpro
from polsweep.data.readers.uavsar import open_uavsar
from polsweep.data.scene import Scene
from polsweep.errors import InputError

_FORMATS = (
    "polsweep reads PolSARpro folders, BEAM-DIMAP (.dim), GeoTIFF, .mat, .npy, NISAR (.h5), UAVSAR (.ann) and "
    "ALOS-2 CEOS; unpack archives first."
)
_HDF5_SUFFIXES = (".h5", ".hdf5")
_PRODUCT_SUFFIXES = ((".dim",), (".ann",), _HDF5_SUFFIXES, (".mat", ".npy", *TIFF_SUFFIXES))


def read_scene(path: Path | str, bands: Sequence[str] | None = None, variable: str | None = None) -> Scene:
    """Opens a scene, reading only its headers and a small sample of its pixels.

    `bands` names the bands of a GeoTIFF or array, and `variable` a MATLAB variable or a NISAR frequency.
    """
    path = Path(path).absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        path = _product_in(path)
    suffix = path.suffix.lower() if path.is_file() else ""
    if bands and suffix not in (".mat", ".npy", *TIFF_SUFFIXES):
        raise InputError(f"'bands' applies to one GeoTIFF, .mat or .npy file, and {path} names its own. Remove it.")
    if variable and suffix not in (".mat", *_HDF5_SUFFIXES):
        raise InputError(f"'variable' applies to .mat and NISAR files, not to {path}. Remove it.")

    if path.is_dir():
        return open_polsarpro(path) if _is_polsarpro(path) else open_channel_folder(path)
    if suffix in TIFF_SUFFIXES or (suffix == ".npy" and recognise(path.stem) and not bands):
        return open_with_siblings(path, bands)
    if suffix in (".mat", ".npy"):
        return open_arrays(path, bands, variable)
    if suffix == ".dim":
        return open_dimap(path)
    if suffix in (".ann", ".mlc", ".grd"):
        return open_uavsar(path)
    if suffix in _HDF5_SUFFIXES:
        from polsweep.data.readers.nisar import open_nisar

        return open_nisar(path, variable)
    if CEOS_FILE.fullmatch(path.name):
        return open_ceos(path)
    if (is_element_file(path) or suffix == ".hdr" or path.name.lower() == "config.txt") and _is_polsarpro(path.parent):
        return read_scene(path.parent)
    raise InputError(f"The format of {path} is not known. {_FORMATS}")


def _is_polsarpro(folder: Path) -> bool:
    return any(map(is_element_file, files_in(folder)))


def holds_channels(folder: Path) -> bool:
    """Whether the folder is a scene with a file per channel."""
    return _is_polsarpro(folder) or bool(channel_files(folder))


def _holds_matrix(folder: Path) -> bool:
    """Whether the folder has files of S2, T or C elements. Those of cross products may be a product's exports."""
    return _is_polsarpro(folder) or any(channel.family != "products" for channel in channel_files(folder).values())


def _product_in(folder: Path) -> Path:
    """The folder itself if it holds a file per channel, or else the one product in it."""
    if folder.suffix == ".data" and folder.with_suffix(".dim").is_file():
        return folder.with_suffix(".dim")
    if _holds_matrix(folder):
        return folder
    files = files_in(folder)
    ceos = {
        match["product"].upper(): path
        for path in files
        if (match := CEOS_FILE.fullmatch(path.name)) and match["polarisation"]
    }
    *described, bare = ([path for path in files if path.suffix.lower() in suffixes] for suffixes in _PRODUCT_SUFFIXES)
    # Bare arrays come last: beside a T3 folder, they are more likely its labels.
    found = (
        list(ceos.values())
        or next((paths for paths in described if paths), [])
        or list(filter(_holds_matrix, folders_in(folder)))
        or ([folder] if holds_channels(folder) else list(filter(holds_channels, folders_in(folder))))
        or bare
    )
    if len(found) > 1:
        raise InputError(f"{folder} holds several scenes ({', '.join(path.name for path in found[:8])}). Give one.")
    if not found:
        has_headers = any(path.suffix.lower() == ".hdr" or path.name.lower() == "config.txt" for path in files)
        what = "headers, but no pixel files such as T11.bin or s11.bin" if has_headers else "no scene"
        raise InputError(f"{folder} holds {what}. {_FORMATS}")
    return found[0]
