"""A card's map is the CPU's, though it works on larger windows, regions and batches."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from card_runs import spec_of
from polsweep.training.loop import Run


@pytest.mark.parametrize(
    "job", ["cv-cpkan", *(pytest.param(job, marks=pytest.mark.slow) for job in ("multiview", "mlp", "unet"))]
)
def test_a_card_gives_the_probabilities_of_a_cpu(tmp_path, on_card, job):
    pytest.importorskip("rasterio")
    from polsweep.inference.adaptation import Corrections, scene_of_array
    from polsweep.inference.ensemble import load_ensemble
    from polsweep.inference.prediction import SceneMapper

    spec = spec_of(tmp_path, job, {"train.epochs": 1, "train.precision": "full-float32"})
    Run(spec).finish()
    model, seen = load_ensemble(spec.folder.path), set()
    values = np.tile(spec.data.values[:24, :24], (6, 1, 1))  # It is taller than a CPU's region.
    scene = scene_of_array(model.layers, values)

    def probabilities(device):
        return SceneMapper(model, scene, Corrections(force=True), device).compute(np.s_[0:144, 0:24]).values

    expected = probabilities("cpu")
    for layer in model.members[0].predictor.model.modules():
        layer.register_forward_pre_hook(lambda *_: seen.add(torch.backends.cudnn.allow_tf32))
    with on_card() as device:
        np.testing.assert_allclose(probabilities(device), expected, atol=2e-4)
    assert True not in seen and expected.std(0).max() > 1e-3


@pytest.mark.parametrize(("gibibytes", "patches"), [(16, 1024), (39.5, 2048), (79.1, 4096)])
def test_a_larger_card_gets_larger_batches(tmp_path, monkeypatch, gibibytes, patches):
    predictor = Run(spec_of(tmp_path, "haar-cnn")).task.predictor
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gibibytes * 2**30))
    items = SimpleNamespace(is_cpu=False, device=torch.device("cuda"), split=lambda size: size)
    assert predictor.batches(items) == patches
