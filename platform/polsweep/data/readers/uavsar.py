"""UAVSAR's multilooked (MLC) and ground-projected (GRD) products: six raw files and an annotation file."""

import re
from pathlib import Path

import numpy as np

from polsweep.data.geometry.georeference import WGS84, Georeference
from polsweep.data.readers.assembly import assemble
from polsweep.data.readers.channels import Channel
from polsweep.data.readers.format import Format
from polsweep.data.readers.planes import files_in, find_file, raw_plane
from polsweep.data.readers.text import Fields, read_text
from polsweep.data.scene import Scene
from polsweep.errors import InputError

_TERMS = {"HHHH": "f4", "HVHV": "f4", "VVVV": "f4", "HHHV": "c8", "HHVV": "c8", "HVVV": "c8"}
# key (unit) = value ; comment
_ENTRY = re.compile(r"^([^=;(\n]+)(?:\([^=\n]*)?=([^;\n]*)", re.MULTILINE)


def open_uavsar(file: Path) -> Scene:
    """Open a product, given its .ann file or one of the .mlc or .grd files that it lists."""
    if file.suffix.lower() == ".ann":
        fields = _read_annotation(file)
        product = _product_at_hand(fields)
    else:
        product = file.suffix.lower()[1:]
        fields = _annotation_of(file, product)
    shape = fields.integer(f"{product}_pwr.set_rows"), fields.integer(f"{product}_pwr.set_cols")
    order = ">" if "val_endi" in fields and "BIG" in fields.text("val_endi").upper() else "<"
    terms = {
        Channel(term): raw_plane(
            find_file(file.parent / fields.text(product + term)), shape, np.dtype(order + kind), fields.file.name
        )
        for term, kind in _TERMS.items()
    }
    place = _map_grid(fields) if product == "grd" else None
    return assemble(terms.items(), file, f"UAVSAR {product.upper()}", lambda: place)


def _read_annotation(file: Path) -> Fields:
    return Fields(file, _ENTRY.findall(read_text(file)))


def _listed_files(fields: Fields, product: str) -> set[str]:
    return {fields.text(product + term).lower() for term in _TERMS if product + term in fields}


def _product_at_hand(fields: Fields) -> str:
    beside = {path.name.lower() for path in files_in(fields.file.parent)}
    products = [product for product in ("mlc", "grd") if _listed_files(fields, product) & beside]
    if len(products) == 2:
        raise InputError(f"{fields.file} has both MLC and GRD files beside it. Give one .mlc or .grd file to choose.")
    if not products:
        raise InputError(
            f"None of the .mlc or .grd files that {fields.file} lists (as mlcHHHH, grdHHHH, ...) lies beside it. "
            "Put the six files of one product in its folder, under their own names."
        )
    return products[0]


def _annotation_of(file: Path, product: str) -> Fields:
    for path in _annotations_in(file.parent):
        fields = _read_annotation(path)
        if file.name.lower() in _listed_files(fields, product):
            return fields
    raise InputError(f"No .ann file beside {file} lists it. Put the product's annotation file in the same folder.")


def _map_grid(fields: Fields) -> Georeference:
    """Return the grid of a GRD product, whose annotation gives the centre of the first pixel."""
    north, west, down, across = (
        fields.number(f"grd_pwr.{key}") for key in ("row_addr", "col_addr", "row_mult", "col_mult")
    )
    return Georeference(WGS84, (across, 0.0, west - across / 2, 0.0, down, north - down / 2))


def _annotations_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() == ".ann"]


UAVSAR = Format(name="UAVSAR", open=open_uavsar, suffixes=(".ann", ".mlc", ".grd"), find=_annotations_in)
