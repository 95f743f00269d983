"""ALOS-2 level 1.1 in CEOS format: an IMG- file per polarisation, and a LED- file with the calibration factor."""

import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from polsweep.data.geometry.georeference import WGS84, ControlPoint, Georeference, spread_indices
from polsweep.data.readers.assembly import assemble
from polsweep.data.readers.channels import Channel
from polsweep.data.readers.format import Format
from polsweep.data.readers.planes import Plane, files_in, find_file, raw_plane, reading
from polsweep.data.scene import Scene
from polsweep.errors import InputError

CEOS_FILE = re.compile(r"(?:IMG-(?P<polarisation>[HV]{2})|LED|VOL|TRL)-(?P<product>ALOS2.+)", re.IGNORECASE)

# A ScanSAR product has images for each beam, processed at full aperture (F) or burst by burst (B), and one leader.
_BEAM = re.compile(r"-[FB]\d$")
_DESCRIPTOR_BYTES = 720
_ROWS, _COLUMNS, _ROW_PREFIX, _SAMPLE_FORMAT = slice(180, 186), slice(248, 256), slice(276, 280), slice(428, 432)
_RECORD_HEAD = struct.Struct(">4x4sI")  # Sequence number, type codes, length.
_RADIOMETRIC_RECORD = bytes([18, 50, 18, 20])
_CALIBRATION_FACTOR = slice(20, 36)
_ROW_POSITIONS = struct.Struct(">192x6i")  # Latitudes, then longitudes, of a row's first, middle and last pixel.
_MAX_LEADER_RECORDS = 64


def open_ceos(file: Path) -> Scene:
    """Open the product to which `file` belongs."""
    product, images = _images_of(file)
    planes = {name: _image_plane(path) for name, path in images.items()}
    if re.search(r"-\w\wQ[LR]1\.1", product) and (missing := sorted({"HH", "HV", "VH", "VV"} - set(images))):
        raise InputError(f"{file.parent} lacks IMG-{missing[0]}-{product} of this quad-pol product. Unpack it again.")
    leader = file.with_name(f"LED-{product}")
    if not leader.exists():
        leader = find_file(file.with_name(f"LED-{_BEAM.sub('', product)}"))
    gain = 10 ** ((calibration_factor(leader) - 32) / 20)
    # Files are named transmit first, and the matrix receive first: the file VH holds s12.
    channels = [
        (Channel(name[::-1] if len(planes) == 4 else name), plane.scaled(gain)) for name, plane in planes.items()
    ]
    scene = assemble(channels, file.parent, "ALOS-2 CEOS", lambda: _control_points(next(iter(planes.values()))))
    if re.search(r"-B\d$", product):
        return replace(scene, notes=("The bursts are read as stored: they overlap on the ground. Crop to one burst.",))
    return scene


def _images_of(file: Path) -> tuple[str, dict[str, Path]]:
    """Return the name of the product or beam that `file` stands for, and its image files by polarisation."""
    wanted = _product_of(file)
    beams: dict[str, dict[str, Path]] = {}
    for path in files_in(file.parent):
        if (match := CEOS_FILE.fullmatch(path.name)) and match["polarisation"]:
            name = match["product"].upper()
            if wanted in (name, _BEAM.sub("", name)):
                beams.setdefault(name, {})[match["polarisation"].upper()] = path
    if not beams:
        raise InputError(f"{file.parent} has no IMG-HH-{wanted} or the like. Unpack the whole product.")
    if len(beams) > 1:
        raise InputError(f"{file} belongs to several beams ({', '.join(beams)}). Give an IMG- file of one of them.")
    return beams.popitem()


def calibration_factor(leader: Path) -> float:
    """Return the calibration factor in dB. The records before it vary by product, so they are walked."""
    with reading(leader, "a CEOS leader file"), leader.open("rb") as stream:
        start = 0
        for _ in range(_MAX_LEADER_RECORDS):
            stream.seek(start)
            record = stream.read(_CALIBRATION_FACTOR.stop)
            codes, length = _RECORD_HEAD.unpack_from(record)
            if codes == _RADIOMETRIC_RECORD and len(record) == _CALIBRATION_FACTOR.stop:
                return float(record[_CALIBRATION_FACTOR])
            start += length
    raise InputError(f"{leader} has no radiometric record, so the scene cannot be calibrated. Unpack it again.")


def _product_of(file: Path) -> str:
    match = CEOS_FILE.fullmatch(file.name)
    if match is None:
        raise InputError(f"{file} is not named like a file of an ALOS-2 product (IMG-HH-ALOS2...).")
    return match["product"].upper()


def _image_plane(file: Path) -> Plane:
    with reading(file, "a CEOS image file"), file.open("rb") as stream:
        descriptor = stream.read(_DESCRIPTOR_BYTES)
        height, width, row_prefix = (int(descriptor[field]) for field in (_ROWS, _COLUMNS, _ROW_PREFIX))
    if (sample_format := descriptor[_SAMPLE_FORMAT].decode(errors="replace").strip()) != "C*8":
        raise InputError(
            f"{file} holds {height} × {width} samples of type {sample_format}, not complex ones. "
            "Only level 1.1 keeps the phase: order the scene at that level."
        )
    return raw_plane(file, (height, width), np.dtype(">c8"), "its descriptor", _DESCRIPTOR_BYTES, row_prefix)


def _control_points(plane: Plane) -> Georeference | None:
    height, width = plane.shape
    row_bytes = (plane.file.stat().st_size - _DESCRIPTOR_BYTES) // height
    points = []
    with reading(plane.file, "a CEOS image file"), plane.file.open("rb") as stream:
        for row in spread_indices(height):
            stream.seek(_DESCRIPTOR_BYTES + row * row_bytes)
            degrees = [millionths / 1e6 for millionths in _ROW_POSITIONS.unpack(stream.read(_ROW_POSITIONS.size))]
            for column, y, x in zip((0.5, width / 2, width - 0.5), degrees[:3], degrees[3:], strict=True):
                points.append(ControlPoint(row + 0.5, column, x, y))
    points = [point for point in points if point.x or point.y]
    return Georeference(WGS84, points=tuple(points)) if points else None


def _products_in(folder: Path) -> list[Path]:
    """Return one image file of each product or beam."""
    matches = {path: match for path in files_in(folder) if (match := CEOS_FILE.fullmatch(path.name))}
    images = {match["product"].upper(): path for path, match in matches.items() if match["polarisation"]}
    return list(images.values())


CEOS = Format(
    name="ALOS-2 CEOS",
    open=open_ceos,
    recognises=lambda path: path.is_file() and bool(CEOS_FILE.fullmatch(path.name)),
    find=_products_in,
)
