"""Raw single-band files and their ENVI headers.

GDAL reads these too, but fills a truncated file with zeros and says nothing; it is asked only for the map grid.
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.data.readers.planes import Plane, raw_plane
from polsweep.data.readers.text import Fields, read_text
from polsweep.errors import InputError

_DATA_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 6: "c8", 9: "c16", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_ENTRY = re.compile(r"^([^=;\n]+)=[^\S\n]*(\{[^}]*\}|.*)", re.MULTILINE)
_MAP_KEYS = ("map info", "projection info", "coordinate system string", "geo points")
_POLSARPRO_DUMMY_GRID = (1.0, 0.0, 0.0, 0.0, -1.0, 0.0)


@dataclass(frozen=True)
class Header:
    fields: Fields

    @classmethod
    def read(cls, file: Path) -> "Header":
        return cls(Fields(file, _ENTRY.findall(read_text(file))))

    @property
    def shape(self) -> tuple[int, int]:
        return self.fields.integer("lines"), self.fields.integer("samples")

    def plane(self, data_file: Path) -> Plane:
        """Return the image with its gain and offset applied, and with NaN for its no-data value."""
        number = self.fields.number
        plane = self.stored_plane(data_file).without(number("data ignore value", 0.0))
        return plane.scaled(number("data gain values", 1.0), number("data offset values", 0.0))

    def stored_plane(self, data_file: Path) -> Plane:
        fields = self.fields
        data_type, order = fields.integer("data type"), fields.integer("byte order", 0)
        for key, is_known in [
            ("data type", data_type in _DATA_TYPES),
            ("byte order", order in (0, 1)),
            ("bands", fields.integer("bands", 1) == 1),
            ("header offset", fields.integer("header offset", 0) >= 0),
        ]:
            if not is_known:
                raise InputError(
                    f"{fields.file} has '{key} = {fields.text(key)}'. polsweep reads ENVI files with one band of "
                    "numbers each, in byte order 0 or 1; convert others to GeoTIFF."
                )
        dtype = np.dtype((">" if order == 1 else "<") + _DATA_TYPES[data_type])
        return raw_plane(data_file, self.shape, dtype, fields.file.name, fields.integer("header offset", 0))

    def map_entries(self) -> tuple[str, ...]:
        """Return the header's lines that say where the image lies."""
        return tuple(f"{key} = {self.fields.text(key)}" for key in _MAP_KEYS if key in self.fields)

    def georeference(self) -> Georeference | None:
        entries = self.map_entries()
        if not entries:
            return None
        from polsweep.data.readers.geotiff import georeference_of, open_raster

        # A clean one-pixel copy, since GDAL is stricter about a header's name and spelling than we are.
        with tempfile.TemporaryDirectory() as folder:
            pixel = Path(folder, "pixel.bin")
            pixel.write_bytes(bytes(4))
            lines = ["ENVI", "samples = 1", "lines = 1", "bands = 1", "data type = 4", *entries, ""]
            pixel.with_suffix(".hdr").write_text("\n".join(lines), encoding="utf-8")
            with open_raster(pixel, "ENVI") as raster:
                place, is_flat = georeference_of(raster), raster.transform.is_degenerate
        if is_flat:
            raise InputError(f"{self.fields.file} gives its pixels no size in 'map info'. Correct or remove that line.")
        return None if place and place.transform == _POLSARPRO_DUMMY_GRID else place
