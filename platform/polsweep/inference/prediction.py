"""A trained model's output for a whole scene."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from polsweep.data.impossible import mark_impossible
from polsweep.data.labels import LabelClass
from polsweep.data.normalization import in_scene_units
from polsweep.data.products.maps import MapLayout, Progress, write_map, writing_raster
from polsweep.data.scene import NO_DATA, Scene, Window
from polsweep.errors import InputError
from polsweep.inference.adaptation import Corrections, as_trained_on, scene_of_array
from polsweep.inference.ensemble import Ensemble
from polsweep.inference.experience import familiarity
from polsweep.inference.experience.footprints import SceneLookup
from polsweep.inference.logits import probabilities
from polsweep.inference.members import Member, Network
from polsweep.inference.predictor import Predictor
from polsweep.inference.scene_window import SceneWindow

# A CPU's windows are small for the pixel task, where a network takes long over each pixel and progress goes by windows.
_PIXEL_WINDOW, _TILED_WINDOW, _GPU_WINDOW = (128, 256), (512, 1024), (1024, 1024)
_NO_PROBABILITY = 255


@dataclass(frozen=True)
class WindowOutput:
    """This is the output at the N pixels that the bool (h, w) `is_mapped` marks.

    Attributes:
        values: The float32 (N, classes) calibrated probabilities, or the complex64 (N, C) reconstruction.
        indices: The (N,) index of each pixel's class.
        unfamiliarity: The (N,) grades from 1 to 100, if the model can tell them.
    """

    is_mapped: np.ndarray
    values: np.ndarray
    indices: np.ndarray
    unfamiliarity: np.ndarray | None

    def bands(self, columns: np.ndarray, dtype: str, no_data: complex) -> np.ndarray:
        """Return (N, bands) values as (bands, h, w)."""
        bands = np.full((columns.shape[1], *self.is_mapped.shape), no_data, dtype)
        bands[:, self.is_mapped] = columns.T
        return bands


class SceneMapper:
    """Applies a model to a scene, which is converted and preprocessed as the training scene was.

    No pixel depends on the window that it falls in. `scene` is on the grid of the output.
    """

    def __init__(self, model: Ensemble, stored: Scene, corrections: Corrections, device: str = "cpu") -> None:
        self.model, self._device = model, device
        self.scene = as_trained_on(model.layers, stored, corrections, device)
        self.lookup = SceneLookup(stored, model.multilook)
        self.window_shape = _PIXEL_WINDOW if model.members[0].config["task"] == "pixel" else _TILED_WINDOW
        if torch.device(device).type != "cpu":
            self.window_shape = _GPU_WINDOW
        self._margin = max(familiarity.WINDOW // 2, *(member.margin for member in model.members))

    def compute(self, place: Window, wanted: np.ndarray | None = None) -> WindowOutput:
        """Return the output in a window, at the pixels with data or only at those that a bool (h, w) mask marks."""
        model = self.model
        window = SceneWindow(self.scene, place, self._margin, wanted, model.layers, self.lookup, self._device)
        if not len(window.pixels):
            none = np.zeros(0, np.int64)
            values = np.zeros((0, len(model.classes or model.channels)), np.float32)
            return WindowOutput(window.is_mapped, values, none, none if model.familiarity else None)
        mean = torch.as_tensor(sum(self._outputs(member, window) for member in model.members)) / len(model.members)
        if not model.classes:
            lacks_data = window.values.flatten(0, 1)[window.pixels].isnan().cpu()
            return WindowOutput(window.is_mapped, np.where(lacks_data, NO_DATA, mean), np.zeros(0, np.int64), None)
        grades = model.familiarity.grades(window.means(familiarity.WINDOW)).numpy() if model.familiarity else None
        return WindowOutput(window.is_mapped, model.calibrated(mean).numpy(), mean.argmax(1).numpy(), grades)

    def _outputs(self, member: Member, window: SceneWindow) -> Tensor:
        found = member.outputs(window)
        if not found.isfinite().all():
            raise InputError("The model's outputs are not finite on this scene. Is it calibrated like the run's?")
        if isinstance(member, Network) and not member.classes:
            return in_scene_units(member.predictor.normalization, found)
        return found


def predict_map(
    model: Ensemble | Predictor,
    scene: Scene,
    path: Path,
    device: str = "cpu",
    corrections: Corrections | None = None,
    progress: Progress = iter,
    probabilities_path: Path | None = None,
) -> Path:
    """Write the model's output for a whole scene as a GeoTIFF, and return the path of the PNG beside it.

    A classifier gives the class, its probability and the pixel's unfamiliarity; an autoencoder, its reconstruction.

    Args:
        model: The trained model.
        scene: Any scene that can be brought into the form of the training scene.
        path: The GeoTIFF to write.
        device: Where the model computes.
        corrections: What the user says of the scene's channels and calibration.
        progress: Wraps the list of windows, to show progress.
        probabilities_path: A second GeoTIFF to write, with a band for each class's probability in percent.
    """
    model = _as_ensemble(model)
    if probabilities_path and not model.classes:
        raise InputError("An autoencoder gives no probabilities. Remove --probabilities.")
    if probabilities_path and probabilities_path.resolve() == path.resolve():
        raise InputError("--probabilities is a second file. Give it another name than --out.")
    mapper, layout = SceneMapper(model, scene, corrections or Corrections(), device), map_layout(model)
    with ExitStack() as stack:
        if probabilities_path:
            names = tuple(entry.name for entry in model.classes)
            of_classes = MapLayout(names, "uint8", _NO_PROBABILITY, tags=layout.tags, is_cloud_optimised=True)
            write_probabilities = stack.enter_context(writing_raster(probabilities_path, mapper.scene, of_classes))

        def compute(*window: slice) -> np.ndarray:
            output = mapper.compute((window[0], window[1]))
            if probabilities_path:
                percent = output.bands(np.rint(100 * output.values), "uint8", _NO_PROBABILITY)
                write_probabilities((window[0], window[1]), percent)
            return _bands(output, layout)

        return write_map(path, mapper.scene, layout, compute, progress, mapper.window_shape)


def predict_array(model: Ensemble | Predictor, values: np.ndarray) -> np.ndarray:
    """Return the model's output for an array with the training scene's channels.

    Complex (H, W, C) `values` give the (H, W) classes of `predict_map`, or the (H, W, C) reconstruction. For the image
    task, (N, size, size, C) patches give (N,) classes.
    """
    model = _as_ensemble(model)
    if _takes_patches(model):
        return np.array([entry.value for entry in model.classes])[probabilities_of_array(model, values).argmax(1)]
    bands = _bands(_output_for_array(model, values), map_layout(model))
    return bands[0] if model.classes else bands.transpose(1, 2, 0)


def probabilities_of_array(model: Ensemble, values: np.ndarray) -> np.ndarray:
    """Return the float32 (H, W, classes) or (N, classes) probabilities for what `predict_array` takes."""
    if not model.classes:
        raise InputError("An autoencoder gives no probabilities.")
    if not _takes_patches(model):
        output = _output_for_array(model, values)
        return output.bands(output.values, "float32", np.nan).transpose(1, 2, 0)
    predictors = [member.predictor for member in model.members if isinstance(member, Network)]
    size = predictors[0].patch_size
    _check_array(model, values, values.shape[1:-1] == (size, size), f"(N, {size}, {size}, C)")
    patches, found = torch.from_numpy(mark_impossible(values.astype(np.complex64), model.channels)), []
    with torch.no_grad():
        for each in predictors:
            network = each.model.cpu().eval()
            found.append(torch.cat([probabilities(network(each.prepare(some))) for some in each.batches(patches)]))
    return model.calibrated(torch.stack(found).mean(0)).numpy()


def map_layout(model: Ensemble) -> MapLayout:
    """Return the map's layout. It keeps the user's class numbers if a colour table can hold them: from 0 to 65535."""
    tags = {"MODEL": model.runs.title}
    if not (classes := model.classes):
        basis = model.layers[0].basis if len(model.layers) == 1 else "stack"
        return MapLayout(model.channels, "complex64", basis=basis, tags=tags, is_cloud_optimised=True)
    tags["CALIBRATED"] = "no" if model.temperature is None else "yes"
    values = {entry.value for entry in classes}
    if min(values) < 0 or max(values) >= 2**16 - 1:
        tags |= {f"LABEL_OF_CLASS_{number}": str(entry.value) for number, entry in enumerate(classes, start=1)}
        classes = tuple(LabelClass(number, entry.name, entry.colour) for number, entry in enumerate(classes, start=1))
        values = {entry.value for entry in classes}
    # All bands share one no-data value, so it must be neither a class nor a percentage of 1 to 100.
    no_data = next(
        value for value in (0, 2**8 - 1, 2**16 - 1) if value not in values and (value == 0 or value > max(values))
    )
    dtype = np.min_scalar_type(max(no_data, *values)).name
    bands = ("class", "confidence (percent)", "unfamiliarity (percentile)")[: 3 if model.familiarity else 2]
    return MapLayout(bands, dtype, no_data, classes, tags=tags, is_cloud_optimised=True)


def _as_ensemble(model: Ensemble | Predictor) -> Ensemble:
    return model if isinstance(model, Ensemble) else Ensemble([Network.of(model)])


def _takes_patches(model: Ensemble) -> bool:
    return model.members[0].config["task"] == "image"


def _check_array(model: Ensemble, values: np.ndarray, has_its_size: bool, shape: str) -> None:
    has_phase = any(layer.basis != "intensity" for layer in model.layers)
    if not has_its_size or values.shape[-1] != len(model.channels) or (has_phase and not np.iscomplexobj(values)):
        raise InputError(
            f"The model takes a complex {shape} array with channels {' '.join(model.channels)}; "
            f"got {values.dtype} {values.shape}."
        )


def _output_for_array(model: Ensemble, values: np.ndarray) -> WindowOutput:
    _check_array(model, values, values.ndim == 3, "(H, W, C)")
    mapper = SceneMapper(model, scene_of_array(model.layers, values.astype(np.complex64)), Corrections())
    height, width = mapper.scene.shape
    return mapper.compute((slice(0, height), slice(0, width)))


def _bands(output: WindowOutput, layout: MapLayout) -> np.ndarray:
    """Return the map's (bands, h, w) values for one window."""
    if not layout.classes:
        return output.bands(output.values, layout.dtype, complex(NO_DATA))
    numbers = np.array([entry.value for entry in layout.classes])
    columns = [numbers[output.indices], np.maximum(np.rint(100 * output.values.max(1)), 1)]
    if output.unfamiliarity is not None:
        columns.append(output.unfamiliarity)
    return output.bands(np.column_stack(columns), layout.dtype, layout.no_data)
