"""Uses an exported model as a colleague would: with ONNX Runtime and the file's metadata alone."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import rasterio

import polsweep
from polsweep.data.opening import open_source
from polsweep.data.preprocessing import as_matrices
from polsweep.job.scene_argument import source_of


def run_onnx(file, channels):
    """Return the file's outputs by name, and its metadata. `channels` has a complex (H, W) array for each name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    facts = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    planes = [
        channels[name.removesuffix("_imag")].imag
        if name.endswith("_imag")
        else channels[name.removesuffix("_real")].real
        for name in facts["planes"]
    ]
    outputs = session.run(None, {"planes": np.array(planes, np.float32)})
    return dict(zip([each.name for each in session.get_outputs()], outputs, strict=True)), facts


def assert_export_equals_predict(source, scene, folder, **options):
    """Export a run or a campaign, and hold its output for a scene to the files of `predict`. Return its metadata."""
    with warnings.catch_warnings(action="ignore"):
        model = polsweep.load_model(source, **options)
    onnx.checker.check_model(polsweep.export(model, folder / "model.onnx"), full_check=True)
    channels = {}
    for layer in open_source(source_of([str(scene)], {})).scene.each_layer:
        for form in [layer, *([as_matrices(layer)] if layer.polarisations > 1 else [])]:
            names = [f"{layer.name}:{name}" if layer.name else name for name in form.channels]
            channels |= dict(zip(names, np.moveaxis(form.read(), -1, 0), strict=True))
    found, facts = run_onnx(folder / "model.onnx", channels)
    each = folder / "each.tif" if model.classes else None
    with rasterio.open(polsweep.predict(model, scene, folder / "map.tif", probabilities=each, force=True)) as raster:
        bands = raster.read()
    if not model.classes:
        parts = [(bands[model.channels.index(name.split("_")[0])], name) for name in facts["planes"]]
        expected = np.array([band.imag if name.endswith("_imag") else band.real for band, name in parts])
        np.testing.assert_allclose(found["reconstruction"], expected, rtol=1e-2, atol=1e-4 * np.nanmax(expected))
        return facts
    with rasterio.open(each) as raster:
        percent = raster.read(masked=True).astype(float).filled(np.nan)
    np.testing.assert_allclose(100 * found["probabilities"], percent, atol=0.52)
    # Where two classes tie, rounding decides between them. So it does between the phases of a polyphase network.
    second, first = np.sort(found["probabilities"], 0)[-2:]
    is_tied = first - second < (1e-5 if model.ensemble.members[0].config["task"] == "pixel" else 2e-3)
    np.testing.assert_array_equal(found["classes"][~is_tied], bands[0][~is_tied])
    assert np.mean(found["classes"] == bands[0]) > 0.99
    return facts
