"""Class maps of whole scenes."""

from pathlib import Path

import numpy as np
import torch

from polsweep.data.labels import LabelClass
from polsweep.data.maps import MapLayout, Progress, write_map
from polsweep.data.preprocessing import matrix_basis, preprocess
from polsweep.data.scene import Scene, has_data
from polsweep.data.source import Preprocessing
from polsweep.errors import InputError
from polsweep.polarimetry.bases import DualPol
from polsweep.training.checkpoint import Classifier

# Small, because a network takes long over each pixel and progress is shown by the tile.
_TILE_SHAPE = (64, 256)


def predict_map(
    classifier: Classifier,
    scene: Scene,
    path: Path,
    device: str = "cpu",
    dual_pol: DualPol | None = None,
    progress: Progress = iter,
) -> Path:
    """Writes the class, and its probability in percent, to the GeoTIFF `path`. Returns the path of the PNG beside it.

    The scene is converted and preprocessed as the training scene was. Each pixel sees the same patch as in training,
    whichever tile it falls in.
    """
    scene = _as_trained_on(classifier, scene, dual_pol, device)
    layout = _layout(classifier.classes)
    numbers = np.array([entry.value for entry in layout.classes])
    classifier.model.to(device)

    def compute(rows: slice, columns: slice) -> np.ndarray:
        matrices, inner = scene.read_with_margin(rows, columns, classifier.patch_size // 2)
        valid = has_data(matrices)[inner]
        bands = np.full((2, *valid.shape), layout.no_data, layout.dtype)
        if valid.any():
            pixels = np.arange(matrices[..., 0].size).reshape(matrices.shape[:2])[inner][valid]
            found = classifier.probabilities(torch.from_numpy(matrices).to(device), torch.from_numpy(pixels).to(device))
            confidence, indices = (part.cpu().numpy() for part in found.max(1))
            if not np.isfinite(confidence).all():
                raise InputError("The model's outputs are not finite on this scene. Is it calibrated like the run's?")
            bands[:, valid] = numbers[indices], np.maximum(np.rint(100 * confidence), 1)
        return bands

    return write_map(path, scene, layout, compute, progress, _TILE_SHAPE)


def _as_trained_on(classifier: Classifier, scene: Scene, dual_pol: DualPol | None, device: str) -> Scene:
    settings = Preprocessing.model_validate(classifier.preprocessing)
    if dual_pol and (classifier.basis == "T3" or settings.dual_pol not in (None, dual_pol)):
        raise InputError(f"The model was trained on {settings.dual_pol or 'quad-pol'} data. Remove --dual-pol.")
    settings = settings.model_copy(update={"dual_pol": settings.dual_pol or dual_pol})
    bases = matrix_basis(scene), classifier.basis
    if bases == ("C2", "T3"):
        raise InputError(
            f"The model was trained on quad-pol data, and this scene is {scene.kind}: the missing polarisations "
            "cannot be recovered. Train a model for it, with 'dual_pol' (such as HH-HV) in the job's 'data' section."
        )
    if bases == ("T3", "C2") and not settings.dual_pol:
        raise InputError(
            f"The model was trained on dual-pol data, and this scene is {scene.kind}. "
            "Say which two polarisations the model knows with --dual-pol HH-HV, VV-VH or HH-VV."
        )
    return preprocess(scene, settings, device)


def _layout(classes: tuple[LabelClass, ...]) -> MapLayout:
    """Keeps the user's class numbers if a colour table can hold them, which is from 0 to 65535."""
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
