"""GeoJSON, read without GDAL, which would fetch any URL that a file gives as its coordinate system."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from shapely.geometry import shape

from polsweep.data.geometry.georeference import WGS84
from polsweep.data.labels.vectors.features import Features, read_utf8
from polsweep.data.readers.planes import reading
from polsweep.errors import InputError

# Names such as urn:ogc:def:crs:EPSG::32631 and http://www.opengis.net/def/crs/EPSG/0/32631 hold a code.
_CRS_NAME = re.compile(r"(EPSG|ESRI|OGC)(?:[:/][\d.]*)?[:/](\d+|CRS\d\d)$", re.IGNORECASE)
_MOST_ATTRIBUTES = 1000


def read_geojson(file: Path) -> Features:
    """Read a FeatureCollection. Its coordinates are longitude and latitude, unless it names another system."""
    with reading(file, "GeoJSON"):
        document = json.loads(read_utf8(file))
        if not isinstance(document, dict) or document.get("type") != "FeatureCollection":
            raise InputError(f"{file} is not a GeoJSON FeatureCollection. Export the labels as GeoJSON or GeoPackage.")
        features = document.get("features") or []
        geometries = np.array([shape(each["geometry"]) if each.get("geometry") else None for each in features], object)
        rows = [each.get("properties") or {} for each in features]
        names = dict.fromkeys(name for row in rows for name in row)
        if len(names) > _MOST_ATTRIBUTES:
            raise InputError(f"{file} has more than {_MOST_ATTRIBUTES:,} properties. Export it with only the class.")
        return Features(file, geometries, [(name, [row.get(name) for row in rows]) for name in names], _crs(document))


def _crs(document: dict[str, Any]) -> str | None:
    if not document.get("crs"):
        return WGS84
    match = _CRS_NAME.search(str(document["crs"].get("properties", {}).get("name")))
    return f"{match[1]}:{match[2]}" if match else None
