"""Writes polygons and points over the miniature scenes, in each format that labels come in."""

import json

import numpy as np
import shapely
from pyogrio.raw import write
from rasterio.warp import transform

import miniatures as m

UTM = "EPSG:32631"


def on_ground(shapes, crs=UTM):
    """The shapes, which are in pixels (column, row) of `miniatures.GRID`, in a coordinate system."""

    def move(pixels):
        return np.array(transform(UTM, crs, *(m.GRID @ pixels.T))).T

    return shapely.transform(np.array(shapes, object), move)


def vectors(file, shapes, crs=UTM, stated=True, layer=None, **attributes):
    """Write shapes that are already in `crs`. Without `stated`, the file does not name the system."""
    if file.suffix == ".geojson":
        rows = [dict(zip(attributes, row, strict=True)) for row in zip(*attributes.values(), strict=True)]
        features = [
            {"type": "Feature", "properties": row, "geometry": None if shape is None else shape.__geo_interface__}
            for row, shape in zip(rows, shapes, strict=True)
        ]
        document = {"type": "FeatureCollection", "features": features}
        if stated and crs != "EPSG:4326":
            document["crs"] = {"type": "name", "properties": {"name": "urn:ogc:def:crs:" + crs.replace(":", "::")}}
        file.write_text(json.dumps(document))
        return file
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in attributes.values()]
    options = {"geometry_type": "Unknown", "crs": crs if stated else None, "layer": layer, "encoding": "UTF-8"}
    write(file, shapely.to_wkb(shapes), columns, list(attributes), **options)
    return file


def scene(folder, shape=(24, 20), **profile):
    """A quad-pol GeoTIFF, by default on `miniatures.GRID`."""
    images = m.by_name(m.random_scattering(shape)).values()
    return m.geotiff(folder / "scene.tif", images, m.POLARISATIONS, **profile)
