import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from polsweep.data.normalization import Normalization
from polsweep.data.sampling.patches import gather_patches, scramble


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 17))
def test_patches_are_windows_of_the_reflected_scene(height, width, size):
    image = np.random.default_rng(0).random((height, width, 2))
    padded = np.pad(image, [(size // 2, size)] * 2 + [(0, 0)], mode="reflect")
    expected = [padded[r : r + size, c : c + size] for r in range(height) for c in range(width)]
    assert np.array_equal(gather_patches(torch.from_numpy(image), torch.arange(height * width), size), expected)


def matrices(count=500):
    k = torch.randn(count, 4, 3, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    return (k[..., [0, 1, 2, 0, 0, 1]] * k[..., [0, 1, 2, 1, 2, 2]].conj()).mean(1)


def test_zscore_is_equation_9():
    t = matrices().numpy()
    expected = (t - t.mean(0)) / np.sqrt((abs(t - t.mean(0)) ** 2).mean(0))
    np.testing.assert_allclose(Normalization.fit("zscore", matrices())(matrices()), expected, atol=1e-5)


def test_log_features_are_log_powers_and_coherences():
    t = matrices().numpy()
    powers = t[:, :3].real
    features = np.hstack([np.log(powers), t[:, 3:] / np.sqrt(powers[:, [0, 0, 1]] * powers[:, [1, 2, 2]])])
    expected = (features - features.mean(0)) / features.std(0)
    np.testing.assert_allclose(Normalization.fit("log", matrices())(matrices()), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["log", "zscore"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_calibration_does_not_matter_and_bad_pixels_stay_finite(kind, scale):
    t = matrices()
    t[0, 1], t[1, 3], t[2, :3] = -0.1, 50, 0
    probe = torch.cat([t, torch.full((1, 6), complex("nan+nanj"))])
    out = Normalization.fit(kind, scale * t)(scale * probe)
    torch.testing.assert_close(out, Normalization.fit(kind, t)(probe), atol=1e-4, rtol=1e-4)
    assert out.isfinite().all()
    assert not out[-1].any()


@pytest.mark.parametrize("size", [4, 5])
def test_turns_are_the_eight_symmetries_about_the_pixel(size):
    image = torch.arange(81).view(9, 9, 1)
    turned = gather_patches(image, torch.full((8,), 40), size, torch.arange(8))[..., 0]
    scenes = [scene.rot90(quarter) for scene in (image[..., 0], image[..., 0].T) for quarter in range(4)]
    assert sorted(turned.tolist()) == sorted(scene[2 : 2 + size, 2 : 2 + size].tolist() for scene in scenes)


def test_scrambling_is_even_for_regular_items_and_changes_with_the_key():
    first, second = (scramble(64 * torch.arange(8000), key) % 8 for key in (0, 1))
    assert torch.bincount(8 * first + second, minlength=64).min() > 80
