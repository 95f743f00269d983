"""A trained model's output for a whole scene."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from polsweep.data.impossible import mark_impossible
from polsweep.data.labels import LabelClass
from polsweep.data.normalization import in_scene_units
from polsweep.data.products.maps import MapLayout, Progress, write_map
from polsweep.data.scene import NO_DATA, Scene, has_data
from polsweep.errors import InputError
from polsweep.inference.adaptation import Corrections, as_trained_on, scene_of_array
from polsweep.inference.dense import probabilities_at
from polsweep.inference.logits import probabilities
from polsweep.inference.predictor import Predictor
from polsweep.inference.tiling import blend_tiles

# Windows are small for the pixel task, where a network takes long over each pixel and progress goes by windows.
_PIXEL_WINDOW, _TILED_WINDOW = (128, 256), (512, 1024)


def predict_map(
    predictor: Predictor,
    scene: Scene,
    path: Path,
    device: str = "cpu",
    corrections: Corrections | None = None,
    progress: Progress = iter,
) -> Path:
    """Write the model's output for a whole scene as a GeoTIFF, and return the path of the PNG beside it.

    A classifier gives the class and its probability in percent; an autoencoder, the reconstructed channels. The scene
    is converted and preprocessed as the training scene was, and no pixel depends on the window that it falls in.

    Args:
        predictor: The trained model.
        scene: Any scene that can be brought into the form of the training scene.
        path: The GeoTIFF to write.
        device: Where the model computes.
        corrections: What the user says of the scene's channels and calibration.
        progress: Wraps the list of windows, to show progress.
    """
    scene = as_trained_on(predictor, scene, corrections or Corrections(), device)
    predictor.model.to(device)
    compute = partial(_bands, predictor, scene, device)
    return write_map(path, scene, _layout(predictor), compute, progress, _window(predictor))


def predict_array(predictor: Predictor, values: np.ndarray) -> np.ndarray:
    """Return the model's output for an array with the training scene's channels.

    Complex (H, W, C) `values` give the (H, W) classes of `predict_map`, or the (H, W, C) reconstruction. For the image
    task, (N, size, size, C) patches give (N,) classes.
    """
    is_image, size = predictor.config["task"] == "image", predictor.patch_size
    channels = len(predictor.channels)
    fits = values.shape[1:] == (size, size, channels) if is_image else values.shape[2:] == (channels,)
    has_phase = any(layer.basis != "intensity" for layer in predictor.each_layer)
    if not fits or (has_phase and not np.iscomplexobj(values)):
        shape = f"(N, {size}, {size}, C)" if is_image else "(H, W, C)"
        raise InputError(
            f"The model takes a complex {shape} array with channels {' '.join(predictor.channels)}; "
            f"got {values.dtype} {values.shape}."
        )
    values = values.astype(np.complex64)
    if is_image:
        values = mark_impossible(values, predictor.channels)
        with torch.no_grad():
            batches = predictor.batches(torch.from_numpy(values))
            found = torch.cat([probabilities(predictor.model.eval()(predictor.prepare(some))) for some in batches])
        return np.array([entry.value for entry in predictor.classes])[found.argmax(1).numpy()]
    scene = as_trained_on(predictor, scene_of_array(predictor, values), Corrections())
    bands = _bands(predictor, scene, "cpu", *(slice(0, length) for length in scene.shape))
    return bands[0] if predictor.classes else bands.transpose(1, 2, 0)


def _window(predictor: Predictor) -> tuple[int, int]:
    return _PIXEL_WINDOW if predictor.config["task"] == "pixel" else _TILED_WINDOW


def _bands(predictor: Predictor, scene: Scene, device: str, rows: slice, columns: slice) -> np.ndarray:
    """Return the (bands, h, w) output for one window of the scene."""
    layout, is_pixel = _layout(predictor), predictor.config["task"] == "pixel"
    margin = predictor.patch_size // 2 if is_pixel else predictor.patch_size
    values, inner = scene.read_with_margin(rows, columns, margin)
    valid, tensor = has_data(values)[inner], torch.from_numpy(values).to(device)
    bands = np.full((len(layout.bands), *valid.shape), layout.no_data if layout.classes else NO_DATA, layout.dtype)
    if not valid.any():
        return bands
    if is_pixel:
        pixels = np.arange(values[..., 0].size).reshape(values.shape[:2])[inner][valid]
        found = probabilities_at(predictor, tensor, torch.from_numpy(pixels).to(device)).T.cpu()
    else:
        found = blend_tiles(predictor, tensor, inner, (rows.start, columns.start)).cpu()[:, torch.from_numpy(valid)]
    if not found.isfinite().all():
        raise InputError("The model's outputs are not finite on this scene. Is it calibrated like the run's?")
    if layout.classes:
        confidence, indices = (part.numpy() for part in found.max(0))
        numbers = np.array([entry.value for entry in layout.classes])
        bands[:, valid] = numbers[indices], np.maximum(np.rint(100 * confidence), 1)
    else:
        restored = in_scene_units(predictor.normalization, found.T).numpy()
        bands[:, valid] = np.where(np.isnan(values[inner][valid]), NO_DATA, restored).T
    return bands


def _layout(predictor: Predictor) -> MapLayout:
    """Return the map's layout. It keeps the user's class numbers if a colour table can hold them: from 0 to 65535."""
    if not (classes := predictor.classes):
        return MapLayout(predictor.channels, "complex64", basis=predictor.basis)
    values, tags = {entry.value for entry in classes}, {}
    if min(values) < 0 or max(values) >= 2**16 - 1:
        tags = {f"LABEL_OF_CLASS_{number}": str(entry.value) for number, entry in enumerate(classes, start=1)}
        classes = tuple(LabelClass(number, entry.name, entry.colour) for number, entry in enumerate(classes, start=1))
        values = {entry.value for entry in classes}
    # Both bands share one no-data value, so it must be neither a class nor a confidence of 1 to 100.
    no_data = next(
        value for value in (0, 2**8 - 1, 2**16 - 1) if value not in values and (value == 0 or value > max(values))
    )
    dtype = np.min_scalar_type(max(no_data, *values)).name
    return MapLayout(("class", "confidence (percent)"), dtype, no_data, classes, tags=tags)
