from dataclasses import replace

import numpy as np
import pytest
import torch

from campaigns import TILES, start_run
from polsweep.data.held_values import HeldValues
from polsweep.training.loop import Run
from polsweep.training.spec import layout_of


class Fixed(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def measured(tmp_path, task, function, changes=()):
    run = start_run(tmp_path, {"task": task, "data.patch_size": 24, **dict(changes)}, TILES)
    run.task.model = Fixed(function)
    return run.task.evaluate(run.spec.split.train, thorough=True).metrics


def test_a_perfect_reconstruction(tmp_path):
    metrics = measured(tmp_path, "reconstruction", lambda z: z)
    for name in ("mse", "amplitude_error", "phase_error", "circular_error", "cropped_error"):
        assert metrics[name] == pytest.approx(0, abs=1e-3), name
    assert min(metrics[f"{name}_oa"] for name in ("h_alpha", "cameron")) > 99.9
    assert metrics["latent_ratio"] == 16 / 4 / 4**2


def test_a_common_phase_is_an_error_that_polarimetry_does_not_see(tmp_path):
    metrics = measured(tmp_path, "reconstruction", lambda z: z * np.exp(1j * np.pi / 6))
    assert metrics["phase_error"] == pytest.approx(30, abs=0.01)
    assert min(metrics["h_alpha_oa"], metrics["cameron_oa"]) > 99.9
    flipped = measured(tmp_path, "reconstruction", lambda z: z * torch.tensor([1, 1, 1, -1])[:, None, None])
    assert max(flipped["h_alpha_oa"], flipped["cameron_oa"]) < 70


def test_amplitude_error_is_in_decibels(tmp_path):
    changes = {"data.amplitude_range": [1e-6, 1e4]}
    metrics = measured(tmp_path, "reconstruction", lambda z: z + 0.01 * z.sgn(), changes)
    assert metrics["amplitude_error"] == pytest.approx(0.01 * 200, abs=0.01)
    assert metrics["mse"] == pytest.approx(1e-4, rel=1e-2)


def test_consistency_tells_equivariant_from_wrapping_from_strided(tmp_path):
    def consistency(function):
        metrics = measured(tmp_path, "segmentation", lambda z: function(z.real[:, :3]))
        return metrics["circular_consistency"], metrics["cropped_consistency"]

    assert consistency(lambda x: x) == (100, 100)
    circular, cropped = consistency(lambda x: x.roll(3, 2))
    assert circular == 100 > cropped
    assert consistency(lambda x: x[..., ::2, :].repeat_interleave(2, 2))[0] < 95


@pytest.mark.parametrize("task", ["segmentation", "reconstruction"])
def test_no_data_stays_out_of_training_and_metrics(tmp_path, task):
    run = start_run(tmp_path, {"task": task}, TILES)
    scene = run.spec.data
    values, labels = scene.values[:, :], scene.labels.copy()
    values[:, ::3], labels[:, ::3] = np.nan, -1
    scene = replace(scene, values=HeldValues.from_array(values), labels=labels)
    holed = Run(replace(run.spec, data=scene, geography=layout_of(run.settings, scene).geography(run.spec.split)))
    result = holed.finish()
    assert result.status == "finished"
    assert np.isfinite(list(result.metrics.values())).all()
    units = holed.task.units(holed.task.tensor(run.spec.split.test))
    assert sum(result.by_cell["count"]) == (labels.ravel()[units] >= 0).sum()
