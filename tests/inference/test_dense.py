import numpy as np
import pytest
import torch

from polsweep.data.labelled import LabelClass
from polsweep.data.normalization import Normalization
from polsweep.inference import dense
from polsweep.inference.dense import logits_at
from polsweep.inference.predictor import Predictor
from polsweep.models.cpkan.dense import DenseCpkan
from polsweep.models.multiview.dense import DenseMultiview

VARIANTS = [
    (16, {}),
    (8, {"kernel_size": 1}),
    (13, {"kernel_size": 5, "grid_size": 3}),
    (7, {"blocks": 1, "kernel_size": 9, "width": 3, "expansion": 1}),
    (19, {"blocks": 3, "width": 2, "expansion": 3}),
    (4, {"grid_size": 30}),
    (10, {"domain": "real"}),
    (9, {"layer": "conv"}),
    (8, {"block": "plain"}),
    (11, {"layer": "conv", "domain": "real", "block": "plain", "kernel_size": 5}),
]


def make(size, shape, name="cv-cpkan", **options):
    """A predictor whose every weight and statistic matters, and a scene with a pixel of no data."""
    torch.manual_seed(0)
    values = torch.randn(*shape, 6, dtype=torch.complex64)
    normalization = Normalization.fit("zscore", torch.randn(50, 6, dtype=torch.complex64) + 0.3)
    values[shape[0] // 2, shape[1] // 2] = float("nan")
    classes = tuple(LabelClass(n, str(n), (0, 0, 0)) for n in range(4))
    predictor = Predictor({"model": {"name": name, **options}}, "T3", tuple("abcdef"), size, {}, classes, normalization)
    with torch.no_grad():
        for parameter in predictor.model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        predictor.model(torch.randn(4, 6, size, size, dtype=torch.complex64))
    return predictor, values


def assert_matches_single_patches(predictor, values, pixels, tolerance=1e-5):
    size, found = predictor.patch_size, logits_at(predictor, values, pixels)
    padded = np.pad(values.numpy(), [(size // 2, size), (size // 2, size), (0, 0)], mode="reflect")
    corners = [divmod(pixel, values.shape[1]) for pixel in pixels.tolist()]
    patches = np.stack([padded[row : row + size, column : column + size] for row, column in corners])
    with torch.no_grad():
        expected = predictor.model.eval()(predictor.prepare(torch.from_numpy(patches)))
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()


@pytest.fixture
def dense_pixels(monkeypatch):
    """The number of pixels in each region that is evaluated densely."""
    counts, logits = [], DenseCpkan.logits
    monkeypatch.setattr(DenseCpkan, "logits", lambda *args: counts.append(len(args[2])) or logits(*args))
    return counts


@pytest.mark.parametrize(("size", "options"), VARIANTS, ids=str)
def test_dense_logits_are_those_of_single_patches(both_paths, monkeypatch, dense_pixels, size, options):
    monkeypatch.setattr(DenseCpkan, "cost", lambda *_: 0)
    monkeypatch.setattr(dense, "_SIDES", (8,))
    predictor, values = make(size, (5, 11), **options)
    assert_matches_single_patches(predictor, values, torch.randperm(55)[:40].repeat(2)[:45])
    assert len(dense_pixels) == 2
    assert sum(dense_pixels) == 45


@pytest.mark.parametrize(
    ("size", "options"),
    [(31, {}), (49, {}), (4, {}), (12, {"pooling": [3, 4], "convolution": [1, 3]}), (20, {"layout": [1]})],
    ids=str,
)
def test_dense_multiview_logits_are_those_of_single_patches(monkeypatch, size, options):
    regions = []
    monkeypatch.setattr(DenseMultiview, "cost", lambda _, *extent: regions.append(extent) or 0)
    monkeypatch.setattr(dense, "_SIDES", (8,))
    predictor, values = make(size, (5, 11), "multiview", **options)
    values[..., :3] += 3  # Powers, of which a few stay negative.
    assert_matches_single_patches(predictor, values, torch.randperm(55)[:40].repeat(2)[:45], tolerance=1e-3)
    assert len(regions) == 3


def test_only_crowded_regions_are_evaluated_densely(dense_pixels):
    predictor, values = make(16, (20, 600))
    numbers = torch.arange(20 * 600).view(20, 600)
    pixels = torch.cat([numbers[3:17, :12].flatten(), numbers[::9, 200::70].flatten()])
    assert_matches_single_patches(predictor, values, pixels[torch.randperm(len(pixels))])
    assert dense_pixels == [14 * 12]


def test_a_model_too_large_for_any_region_goes_patch_by_patch(monkeypatch, dense_pixels):
    monkeypatch.setattr(dense, "_CPU_NUMBERS", 1000)
    assert_matches_single_patches(*make(8, (12, 12)), torch.arange(144))
    assert dense_pixels == []


def test_a_model_without_a_dense_form_goes_patch_by_patch():
    assert_matches_single_patches(*make(13, (3, 4), "cfat"), torch.randperm(12))


def test_no_pixels_give_no_logits():
    predictor, values = make(8, (3, 3))
    assert logits_at(predictor, values, torch.zeros(0, dtype=torch.int64)).shape == (0, 4)
