import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import miniatures as m
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.simulator import COVERS, coherency_of, simulate
from polsweep.data.source import SceneSource, Simulation
from polsweep.polarimetry.h_a_alpha import h_a_alpha, zones
from polsweep.polarimetry.matrices import t3_to_c3
from polsweep.polarimetry.wishart import WishartClassifier

MEANS = {cover.name: torch.from_numpy(m.packed(coherency_of(cover))) for cover in COVERS}


def load(**keys):
    return load_labelled_scene(SceneSource(simulate=keys))


def test_covers_fall_in_the_zones_of_their_mechanisms():
    found = {name: int(zones(*h_a_alpha(mean)[::2])) for name, mean in MEANS.items()}
    assert [found[name] for name in ("water", "bare soil", "forest", "town")] == [9, 6, 2, 4]


def test_some_covers_differ_only_in_phase_or_texture():
    cereal, maize = t3_to_c3(MEANS["cereal"]), t3_to_c3(MEANS["maize"])
    torch.testing.assert_close(cereal, maize.conj().resolve_conj())
    assert (cereal[4] / maize[4]).angle().abs() > 1
    torch.testing.assert_close(MEANS["forest"], MEANS["orchard"])


@pytest.mark.parametrize(("basis", "looks"), [("S2", 1), ("T3", 1), ("T3", 4)])
def test_pixels_have_their_covers_mean_and_the_product_models_variance(basis, looks):
    scene = load(basis=basis, looks=looks, classes=8, field_size=8)
    for index, cover in enumerate(COVERS):
        pixels, mean = scene.values[:, :][scene.labels == index], MEANS[cover.name].numpy()
        np.testing.assert_allclose(pixels.mean(0), mean, atol=0.12 * mean[:3].real.sum())
        power, between_fields = pixels[:, 0].real, 1.05
        expected = (1 + 1 / looks) * (1 + 1 / cover.texture_shape) * between_fields
        assert (power**2).mean() / power.mean() ** 2 == pytest.approx(expected, rel=0.15)


def test_the_default_scene_is_hard_pixel_by_pixel_and_has_each_class_in_each_quarter():
    scene = load()
    matrices, labels = torch.from_numpy(scene.values[:, :]), torch.from_numpy(scene.labels)
    right = WishartClassifier.fit(matrices, labels, 6).predict(matrices) == labels
    assert 0.35 < right[labels >= 0].float().mean() < 0.65
    for quarter in scene.labels.reshape(2, 96, 2, 96).swapaxes(1, 2).reshape(4, -1):
        assert np.bincount(quarter + 1).min() > 200


def test_the_seed_decides_the_scene():
    first, again, other = (load(height=32, width=32, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.values[:, :], again.values[:, :])
    assert first.digest == again.digest != other.digest


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(16, 70), st.integers(16, 70), st.integers(2, 8), st.integers(4, 99), st.integers(0, 99))
def test_every_class_occurs_at_any_size(height, width, classes, field_size, seed):
    scene, labels = simulate(Simulation(height=height, width=width, classes=classes, field_size=field_size, seed=seed))
    assert scene.shape == labels.shape == (height, width)
    assert set(labels.ravel()) == set(range(classes + 1))
