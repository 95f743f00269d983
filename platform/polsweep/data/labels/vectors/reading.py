"""From a file of polygons or points to labels on a scene's grid."""

from pathlib import Path

import numpy as np
import shapely

from polsweep.data.labels.fields import near_edges, renumber_fields, strips
from polsweep.data.labels.label_map import UNLABELLED
from polsweep.data.labels.result import FeatureCounts, Labels
from polsweep.data.labels.vectors.attributes import classify_features
from polsweep.data.labels.vectors.features import Features
from polsweep.data.labels.vectors.geojson import read_geojson
from polsweep.data.labels.vectors.ogr import read_geopackage, read_shapefile
from polsweep.data.labels.vectors.placing import place_features
from polsweep.data.labels.vectors.rasterising import rasterise
from polsweep.data.labels.vectors.table import read_table
from polsweep.data.readers.planes import require_file
from polsweep.data.scene import Scene
from polsweep.data.source import SceneSource, vector_format


def read_vector_labels(file: Path, source: SceneSource, grid: Scene) -> Labels:
    """Return the labels in `file` on the `grid`, which is the source's scene after its crop and multilook."""
    features = _read_features(file, source)
    shapes = place_features(features, grid, source)
    is_on_scene = np.bincount(shapes.features, minlength=len(features.geometries)) > 0
    found = classify_features(features, is_on_scene, source)

    # A feature of a class that is left unlabelled still contests the pixels of others. One without a class does not.
    has_value = found.has_value[shapes.features]
    geometries, owners = shapes.geometries[has_value], shapes.features[has_value]
    classes = np.append(found.indices[owners], np.int16(UNLABELLED))  # Index -1 reaches the spare last entry.
    is_point = np.append(shapely.get_dimensions(geometries) == 0, False)
    fields, contested = rasterise(geometries, classes[:-1], grid.shape)
    is_edge = near_edges(fields, source.label_trim) if source.label_trim else None
    indices = np.empty(grid.shape, np.int16)
    for rows in strips(grid.shape):
        strip = fields[rows]
        if is_edge is not None:
            strip[is_edge[rows] & ~is_point[strip]] = UNLABELLED
        indices[rows] = classes[strip]
        strip[indices[rows] == UNLABELLED] = UNLABELLED
    kept = renumber_fields(fields)

    has_position = ~(shapely.is_missing(features.geometries) | shapely.is_empty(features.geometries))
    has_class, used = is_on_scene & (found.indices != UNLABELLED), len(np.unique(owners[kept]))
    counts = FeatureCounts(
        total=len(has_position),
        without_position=int((~has_position).sum()),
        outside=int((has_position & ~is_on_scene).sum()),
        without_class=int((is_on_scene & ~has_class).sum()),
        without_pixels=int(has_class.sum()) - used,
        used=used,
        contested_pixels=contested,
    )
    are_points = bool(is_point[kept].all()) and used > 0
    return Labels(indices, found.classes, fields, are_points, found.are_named, found.field, counts)


def _read_features(file: Path, source: SceneSource) -> Features:
    require_file(file)
    match vector_format(file):
        case "GeoPackage":
            return read_geopackage(file, source.label_layer)
        case "Shapefile":
            return read_shapefile(file)
        case "GeoJSON":
            return read_geojson(file)
        case _:
            return read_table(file, source.label_xy, source.label_crs is not None)
