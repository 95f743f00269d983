"""What `polsweep inspect` reports of a scene or a collection of patches, as JSON-able facts."""

from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from polsweep.data.collections.folders import PatchCollection, is_collection, open_collection, open_named_collection
from polsweep.data.geometry.crs import parse_crs
from polsweep.data.geometry.georeference import Georeference
from polsweep.data.labels import UNLABELLED, LabelClass, Labels
from polsweep.data.named.datasets import DATASETS
from polsweep.data.opening import OpenedSource, open_source
from polsweep.data.preprocessing import as_matrices, multilooked
from polsweep.data.products.maps import Progress
from polsweep.data.products.outputs import check_replaceable
from polsweep.data.products.quicklook import Composite
from polsweep.data.readers.geotiff import bounded_cache
from polsweep.data.scene import Scene, has_data
from polsweep.data.source import SceneSource
from polsweep.data.stacking import stacked
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS
from polsweep.support.phrases import counted

_UNITS = {"linear": "linear powers", "db": "decibels", "amplitude": "amplitudes"}


def summarise(source: SceneSource, quicklook: Path | None = None, progress: Progress = iter) -> dict[str, Any]:
    """Return the facts of whatever `source` names. Only a scene gets a quick-look.

    Of several scenes, each gets one whose name ends in its own.
    """
    if source.scenes:
        scenes = {}
        for name, each in source.each_scene().items():
            picture = quicklook and quicklook.with_stem(f"{quicklook.stem}-{quote(name, safe='')}")
            scenes[name] = summarise(each, picture, progress)
        return {"kind": "scenes", "scenes": scenes}
    if source.name and DATASETS[source.name].is_collection:
        return _summarise_collection(open_named_collection(source.name, source.unlabelled))
    if source.path and is_collection(source.path):
        return _summarise_collection(open_collection(source.path, unlabelled=source.unlabelled))
    return _summarise_scene(open_source(source), quicklook, progress)


def _summarise_scene(opened: OpenedSource, quicklook: Path | None, progress: Progress) -> dict[str, Any]:
    """Read every pixel once, and return the sizes and counts after the crop and multilooking."""
    source, scene = opened.source, opened.scene
    if source.multilook != (1, 1):
        scene = stacked([multilooked(as_matrices(layer), *source.multilook) for layer in scene.each_layer])
    if quicklook:
        if quicklook.suffix.lower() != ".png":
            raise InputError(f"The quick-look is a PNG, so {quicklook} must end in .png.")
        check_replaceable(quicklook, [*scene.files, *filter(None, [source.labels])])
    labels = opened.labels()
    classes = labels.classes if labels else ()
    picture, valid_pixels, counts = Composite(scene.shape), 0, np.zeros(len(classes) + 1, np.int64)
    valid_in_layers = [0] * len(scene.each_layer)
    with bounded_cache():
        for window in progress(list(scene.tiles())):
            valid = np.zeros([span.stop - span.start for span in window], bool)
            for index, layer in enumerate(scene.each_layer):
                values = layer.read_window(*window)
                valid_in_layers[index] += int((own := has_data(values)).sum())
                valid |= own
                if index == 0 and quicklook and own.any():
                    picture.add(window, _display_powers(layer, values))
            valid_pixels += int(valid.sum())
            if labels is not None:
                counts += np.bincount(labels.indices[window][valid] - UNLABELLED, minlength=len(counts))
    if quicklook:
        picture.save(quicklook, labels)
    return {
        "kind": "scene",
        "format": scene.format,
        "height": scene.shape[0],
        "width": scene.shape[1],
        "basis": scene.basis,
        "polarisations": scene.polarisations,
        "channels": list(scene.channels),
        "pair": scene.pair and list(scene.pair),
        "units": scene.units,
        "layers": list(map(_describe_layer, scene.layers, valid_in_layers)),
        "valid_pixels": valid_pixels,
        "no_data_pixels": scene.shape[0] * scene.shape[1] - valid_pixels,
        "georeference": _describe_place(scene.georeference()),
        "classes": _describe_classes(classes, counts[1:]),
        "features": _describe_features(labels),
        "notes": list(scene.notes),
        "quicklook": str(quicklook) if quicklook else None,
    }


def _describe_layer(layer: Scene, valid_pixels: int) -> dict[str, Any]:
    return {
        "name": layer.name,
        "basis": layer.basis,
        "channels": list(layer.channels),
        "pair": layer.pair and list(layer.pair),
        "units": layer.units,
        "no_data_pixels": layer.shape[0] * layer.shape[1] - valid_pixels,
    }


def _summarise_collection(collection: PatchCollection) -> dict[str, Any]:
    return {
        "kind": "patches",
        "format": collection.format,
        "patches": len(collection),
        "height": collection.shape[0],
        "width": collection.shape[1],
        "basis": "S2" if set(collection.channels) <= set(CHANNELS["S2"]) else None,
        "channels": list(collection.channels),
        "classes": _describe_classes(collection.classes, np.bincount(collection.labels - UNLABELLED)[1:]),
    }


def format_summary(facts: dict[str, Any]) -> str:
    """Return the facts of a scene or a collection as text for a terminal."""
    if facts["kind"] == "scenes":
        return "\n\n".join(f"{'Scene':<12}{name}\n{format_summary(each)}" for name, each in facts["scenes"].items())
    size = f"{facts['height']} rows × {facts['width']} columns"
    rows = {
        "Format": facts["format"],
        "Size": size,
    }
    if not facts.get("layers"):
        rows["Basis"] = _basis_text(facts)
    for number, layer in enumerate(facts.get("layers", ()), 1):
        rows[f"Layer {number}"] = f"{layer['name']}: {_basis_text(layer)}; {layer['no_data_pixels']:,} without data"
    if facts["kind"] == "patches":
        rows["Size"] = f"{facts['patches']:,} patches of {size}"
    else:
        if facts["polarisations"] == 2 and not facts["layers"]:
            rows["Pair"] = ", then ".join(facts["pair"]) if facts["pair"] else "not stated by the product"
        share, place = facts["no_data_pixels"] / (facts["height"] * facts["width"]), facts["georeference"]
        rows["No data"] = f"{facts['no_data_pixels']:,} pixels ({share:.1%})"
        if facts["layers"]:
            rows["No data"] += " in every layer"
        rows["Position"] = "not georeferenced"
        if place:
            kind = "map grid" if place["transform"] else f"{place['control_points']} control points"
            rows["Position"] = f"{kind} in {place['crs'] or 'an unknown coordinate system'}"
        if facts["notes"]:
            rows["Note"] = " ".join(facts["notes"])
        if facts["quicklook"]:
            rows["Quick-look"] = facts["quicklook"]
        if facts["features"]:
            rows |= _feature_rows(facts["features"])
    if classes := facts["classes"]:
        unit = "patches" if facts["kind"] == "patches" else "labelled pixels with data"
        rows["Classes"] = f"{len(classes)}, on {sum(entry['count'] for entry in classes):,} {unit}"
    lines = [f"{name:<12}{text}" for name, text in rows.items()]
    lines += [f"{entry['value']:>10}  {entry['colour']} {entry['count']:>12,}  {entry['name']}" for entry in classes]
    return "\n".join(lines)


def _basis_text(facts: dict[str, Any]) -> str:
    text = f"{facts['basis'] or 'unknown'} ({' '.join(facts['channels'])})"
    return f"{text}, stored as {_UNITS[facts['units']]}" if facts.get("units") else text


def _feature_rows(features: dict[str, Any]) -> dict[str, str]:
    kind = "point" if features["are_points"] else "field"
    rows = {
        "Features": f"{features['total']:,}, of which {features['outside']:,} fell outside the scene",
        "Labels": f"{counted(features['fields'], kind)} from {counted(features['used'], 'feature')}, "
        f"classed by '{features['label_field']}'",
    }
    reasons = {
        "without_position": "without a position",
        "without_class": "without a class",
        "without_pixels": "too small, covered by others or trimmed away",
    }
    if unused := [f"{features[key]:,} {words}" for key, words in reasons.items() if features[key]]:
        rows["Not used"] = "; ".join(unused)
    if features["contested_pixels"]:
        rows["Overlaps"] = f"{counted(features['contested_pixels'], 'pixel')} that two classes claim, left unlabelled"
    return rows


def _describe_features(labels: Labels | None) -> dict[str, Any] | None:
    if labels is None or labels.counts is None or labels.fields is None:
        return None
    facts = {"label_field": labels.label_field, "are_named": labels.are_named, "are_points": labels.are_points}
    return facts | {"fields": int(labels.fields.max()) + 1} | asdict(labels.counts)


def _display_powers(scene: Scene, values: np.ndarray) -> np.ndarray:
    """Return red, green and blue: Pauli's T22, T33, T11 for quad-pol, and else co-, cross- and co-polar power."""
    if scene.polarisations == 4:
        return as_matrices(Scene.from_array(values, scene.basis)).read()[..., [1, 2, 0]].real
    shown = values[..., [0, scene.polarisations - 1, 0]]
    return np.abs(shown) ** 2 if scene.basis == "S2" else shown.real


def _describe_place(place: Georeference | None) -> dict[str, Any] | None:
    if place is None:
        return None
    crs = parse_crs(place.crs)
    return {"crs": crs.to_string() if crs else None, "transform": place.transform, "control_points": len(place.points)}


def _describe_classes(classes: tuple[LabelClass, ...], counts: np.ndarray) -> list[dict[str, Any]]:
    return [asdict(entry) | {"count": count} for entry, count in zip(classes, counts.tolist(), strict=True)]
