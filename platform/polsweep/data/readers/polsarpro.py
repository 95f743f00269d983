"""PolSARpro folders: one raw file per matrix element, described by config.txt, ENVI headers, or both."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from polsweep.data.geometry.grids import require_one_grid
from polsweep.data.readers.assembly import assemble
from polsweep.data.readers.channels import Channel, recognise
from polsweep.data.readers.envi import Header
from polsweep.data.readers.format import Format
from polsweep.data.readers.planes import Plane, files_in, raw_plane
from polsweep.data.readers.text import Fields, read_text
from polsweep.data.scene import Scene, no_georeference
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS, Pair

# The whole name must match: PolSARpro leaves products such as T11_db.bin and T12_pha.bin in the same folder.
_ELEMENT_FILE = re.compile(r"(s[12][12]|[hv][hv]|[tc][1-6][1-6])(_real|_imag)?\.(bin|img|dat)", re.IGNORECASE)
_MASK_FILE = "mask_valid_pixels.bin"
_SAMPLED_ROWS = 32
_POLAR_TYPES = {"pp1": ("HH", "HV"), "pp2": ("VV", "VH"), "pp3": ("HH", "VV")}


def is_element_file(path: Path) -> bool:
    return _ELEMENT_FILE.fullmatch(path.name) is not None


def is_polsarpro_folder(folder: Path) -> bool:
    return any(map(is_element_file, files_in(folder)))


def _belongs_to_a_scene(path: Path) -> bool:
    if path.is_dir():
        return is_polsarpro_folder(path)
    is_header = path.suffix.lower() == ".hdr" or path.name.lower() == "config.txt"
    return (is_element_file(path) or is_header) and is_polsarpro_folder(path.parent)


def open_polsarpro(given: Path) -> Scene:
    """Open a PolSARpro folder, given the folder or one of its files."""
    folder = given if given.is_dir() else given.parent
    files = {path.name.lower(): path for path in files_in(folder)}
    stored = [
        (channel, path) for path in files_in(folder) if is_element_file(path) and (channel := recognise(path.stem))
    ]
    stored.sort(key=lambda entry: entry[0])
    headers = {path: Header.read(found) for path in files.values() if (found := _header_file(path, files))}
    config = _read_config(files["config.txt"]) if "config.txt" in files else None
    described = [headers[path] for _, path in stored if path in headers]
    shape, described_by = _agreed_shape(folder, config, described)
    _refuse_lone_headers(files)
    _refuse_missing_channels(folder, config, {channel.element for channel, _ in stored})

    def planes_in(order: str) -> list[tuple[Channel, Plane]]:
        planes = []
        for channel, path in stored:
            dtype = np.dtype(order + ("f4" if channel.part or channel.is_power else "c8"))
            plane = headers[path].plane(path) if path in headers else raw_plane(path, shape, dtype, described_by)
            planes.append((channel, plane))
        return planes

    order = "<"
    if len(described) < len(stored):
        order = min("<>", key=lambda order: _exponent_spread(planes_in(order)))
    mask = None
    if path := files.get(_MASK_FILE):
        mask = (
            headers[path].plane(path)
            if path in headers
            else raw_plane(path, shape, np.dtype(order + "f4"), described_by)
        )
    mapped = next((header for header in described if "map info" in header.fields), described[0] if described else None)
    georeference = mapped.georeference if mapped else no_georeference
    _check_grids(list(headers.values()), shape)
    return assemble(planes_in(order), folder, "PolSARpro", georeference, mask, _stated_pair(config, described))


def _check_grids(headers: list[Header], shape: tuple[int, int]) -> None:
    """Refuse elements and a mask that lie on different grids. Headers that spell it alike need not be parsed."""
    spellings = {header.map_entries(): header for header in reversed(headers) if "map info" in header.fields}
    if len(spellings) > 1:
        places = {header.fields.file: place for header in spellings.values() if (place := header.georeference())}
        require_one_grid(dict(sorted(places.items())), shape)


def _header_file(path: Path, files: dict[str, Path]) -> Path | None:
    if is_element_file(path) or path.name.lower() == _MASK_FILE:
        return files.get(f"{path.name.lower()}.hdr") or files.get(f"{path.stem.lower()}.hdr")
    return None


def _read_config(file: Path) -> Fields:
    """Read config.txt, where a value follows its name. Taking all pairs of neighbours skips rules and titles."""
    return Fields(file, pairwise(re.findall(r"[^\s=:]+", read_text(file))))


def _stated_pair(config: Fields | None, headers: list[Header]) -> Pair | None:
    """Return the polarisations that PolarType stands for.

    polsartools writes pp1 whatever they are. Its headers are GDAL's, whose description is the file's own name.
    """
    polar_type = config.text("PolarType").lower() if config and "PolarType" in config else ""
    descriptions = [header.fields.text("description") for header in headers if "description" in header.fields]
    if polar_type == "pp1" and any(text.strip("{} ").lower().endswith(".bin") for text in descriptions):
        return None
    return _POLAR_TYPES.get(polar_type)


def _agreed_shape(folder: Path, config: Fields | None, headers: list[Header]) -> tuple[tuple[int, int], str]:
    claims = [((config.integer("Nrow"), config.integer("Ncol")), config.file.name)] if config else []
    claims += [(header.shape, header.fields.file.name) for header in headers]
    if not claims:
        raise InputError(
            f"{folder} has neither config.txt nor ENVI headers, so the scene's size is unknown. "
            "Add a config.txt of four lines: Nrow, the number of rows, Ncol, the number of columns."
        )
    shape, first = claims[0]
    for other_shape, other in claims:
        if other_shape != shape:
            raise InputError(
                f"In {folder}, {first} gives {shape[0]} rows and {shape[1]} columns, but {other} gives "
                f"{other_shape[0]} and {other_shape[1]}. Correct the one that is wrong."
            )
    return claims[0]


def _refuse_lone_headers(files: dict[str, Path]) -> None:
    present = {path.stem.lower() for path in files.values() if is_element_file(path)}
    for header in files.values():
        data_file = header.with_name(header.name.split(".")[0] + ".bin")
        if header.suffix.lower() == ".hdr" and is_element_file(data_file) and data_file.stem.lower() not in present:
            raise InputError(f"{header.parent} lacks {data_file.name}, whose header is there. Copy the scene again.")


def _refuse_missing_channels(folder: Path, config: Fields | None, elements: set[str]) -> None:
    """Refuse a quad-pol folder that lost files. An S2 would pass for dual-pol or reciprocal, and a T3 for T2."""
    missing = sorted(set(CHANNELS["S2"]) - elements)
    is_full = config is not None and "PolarType" in config and config.text("PolarType").lower() == "full"
    if is_full and 0 < len(missing) < 4:
        names = ", ".join("s" + name.replace("H", "1").replace("V", "2") + ".bin" for name in missing)
        raise InputError(f"{folder} lacks {names}, though its config.txt says 'full'. Copy the scene again.")
    if is_full and elements == {"T11", "T12", "T22"}:
        raise InputError(
            f"{folder} lacks T13, T23 and T33, though its config.txt says 'full'. Copy the scene again; "
            "if it is the T2 of HH and VV, set PolarType to pp3."
        )


def _exponent_spread(planes: list[tuple[Channel, Plane]]) -> float:
    """Return how extreme the floats' exponents are, which tells the byte order of files without a header."""
    exponents = []
    for _, plane in planes:
        height, width = plane.shape
        for row in range(0, height, max(1, height // _SAMPLED_ROWS)):
            samples = plane.read(slice(row, row + 1), slice(0, width)).real.astype(np.float32)
            bits = samples.view(np.uint32)
            exponents.append(((bits[bits << 1 != 0] >> 23) & 0xFF).astype(np.int32) - 127)
    # Clipped, so that a NaN weighs the same in either order, however much of the scene it fills.
    return float(np.square(np.concatenate(exponents).clip(max=127)).sum())


POLSARPRO = Format(name="PolSARpro folders", open=open_polsarpro, recognises=_belongs_to_a_scene)
