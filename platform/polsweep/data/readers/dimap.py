"""SNAP's BEAM-DIMAP: a .dim file of XML, and a .data folder with one ENVI file per band."""

from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element, parse

from polsweep.data.geometry.georeference import WGS84, ControlPoint, Georeference, spread_indices
from polsweep.data.readers.assembly import assemble
from polsweep.data.readers.channels import without_derived
from polsweep.data.readers.envi import Header
from polsweep.data.readers.format import Format
from polsweep.data.readers.planes import Plane, find_file, reading
from polsweep.data.readers.polsarpro import is_element_file
from polsweep.data.readers.snap import bands_of, with_stated_pair
from polsweep.data.scene import Scene
from polsweep.errors import InputError


def open_dimap(path: Path) -> Scene:
    """Open the product whose .dim file or .data folder is `path`."""
    file = _document_of(path) or path
    with reading(file, "a BEAM-DIMAP document"):
        document = parse(file).getroot()
        shape = (
            int(document.findtext("Raster_Dimensions/NROWS", "")),
            int(document.findtext("Raster_Dimensions/NCOLS", "")),
        )
        links = _links(document, "Data_Access/Data_File", "BAND_INDEX", "DATA_FILE_PATH")
        stored = [band for band in bands_of(document) if band.index in links]
        planes = [
            (channel, _linked_plane(file, links[band.index]).without(band.no_data))
            for channel, band in without_derived([(band.channel, band) for band in stored if band.channel])
        ]
    if not planes:
        raise InputError(
            f"{file} has no complex bands (i_HH, q_HH), matrix elements (C11, T11) or intensities (Sigma0_VV). "
            "In SNAP, calibrate with complex output, or generate a polarimetric matrix."
        )
    scene = assemble(planes, file, "BEAM-DIMAP", lambda: _georeference(document, file))
    if scene.shape != shape:
        raise InputError(f"{file} describes {shape} pixels, but its bands have {scene.shape}. Save the product again.")
    return with_stated_pair(scene, document)


def _links(document: Element, entries: str, index: str, path: str) -> dict[str | None, str]:
    return {
        entry.findtext(index): link.attrib["href"]
        for entry in document.iterfind(entries)
        for link in entry.iterfind(path)
    }


def _linked_plane(document_file: Path, link: str) -> Plane:
    # Within the product's own .data folder: a renamed product still links to its old name.
    header = document_file.with_suffix(".data").joinpath(*link.replace("\\", "/").split("/")[1:])
    return Header.read(find_file(header)).plane(find_file(header.with_suffix(".img")))


def _georeference(document: Element, file: Path) -> Georeference | None:
    """Return the position in the .dim file. SNAP's ENVI headers can give the pixel's width as its height too."""
    with reading(file, "a BEAM-DIMAP document"):
        if matrix := document.findtext("Geoposition/IMAGE_TO_MODEL_TRANSFORM"):
            a, d, b, e, c, f = map(float, matrix.split(","))  # Java lists an affine transform column by column.
            crs = " ".join(document.findtext("Coordinate_Reference_System/WKT", "").split())
            return Georeference(crs or None, (a, b, c, d, e, f))
        return _tie_points(document, file)


def _tie_points(document: Element, file: Path) -> Georeference | None:
    links = _links(document, "Data_Access/Tie_Point_Grid_File", "TIE_POINT_GRID_INDEX", "TIE_POINT_GRID_FILE_PATH")
    grids = {
        grid.findtext("TIE_POINT_GRID_NAME"): grid for grid in document.iterfind("Tie_Point_Grids/Tie_Point_Grid_Info")
    }
    if "latitude" not in grids or "longitude" not in grids:
        return None
    planes = (
        _linked_plane(file, links[grids[name].findtext("TIE_POINT_GRID_INDEX")]) for name in ("longitude", "latitude")
    )
    x, y = (plane.read(slice(None), slice(None)) for plane in planes)
    left, top, across, down = (
        float(grids["latitude"].findtext(key, "")) for key in ("OFFSET_X", "OFFSET_Y", "STEP_X", "STEP_Y")
    )
    points = [
        ControlPoint(top + row * down, left + column * across, float(x[row, column]), float(y[row, column]))
        for row, column in product(*map(spread_indices, x.shape))
    ]
    return Georeference(WGS84, points=tuple(points))


def _document_of(path: Path) -> Path | None:
    """Return the .dim file that belongs to a .data folder, or to a band or header in such a folder."""
    if path.is_file() and not (is_element_file(path) or path.suffix.lower() == ".hdr"):
        return None
    folder = path if path.is_dir() else path.parent
    if folder.suffix == ".data" and folder.with_suffix(".dim").is_file():
        return folder.with_suffix(".dim")
    return None


DIMAP = Format(name="BEAM-DIMAP", open=open_dimap, suffixes=(".dim",), recognises=lambda path: bool(_document_of(path)))
