from itertools import product

import numpy as np
import pytest
import torch

import miniatures as m
from polsweep.polarimetry.filters import boxcar, refined_lee
from polsweep.polarimetry.matrices import c3_to_t3, span, t3_to_c3, unpack
from polsweep.polarimetry.wishart import WishartClassifier

MATRIX = torch.tensor([3, 2, 1, 1 + 0.5j, 0.2j, -0.3])


def speckled(shape=(14, 12), seed=0):
    matrices = m.packed(m.coherency(m.random_scattering(shape, seed) / 900))
    matrices[:, shape[1] // 2 :] *= 20
    matrices[3:5, 4] = np.nan
    return matrices


def neighbours(image, row, column, radius):
    """The valid values around a pixel, by their offsets."""
    offsets = product(range(-radius, radius + 1), repeat=2)
    inside = [(i, j) for i, j in offsets if 0 <= row + i < image.shape[0] and 0 <= column + j < image.shape[1]]
    return {(i, j): image[row + i, column + j] for i, j in inside if np.isfinite(image[row + i, column + j]).all()}


def literal_refined_lee(image, row, column, window, looks):
    side, step = {5: (3, 1), 7: (3, 2), 9: (5, 2), 11: (5, 3)}[window]
    total = image[..., :3].real.sum(-1)
    cells = [
        [list(neighbours(total, row + i * step, column + j * step, side // 2).values()) for j in (-1, 0, 1)]
        for i in (-1, 0, 1)
    ]
    grid = np.array([[np.mean(cell or cells[1][1]) for cell in line] for line in cells])
    edges = [
        ([[-1, 0, 1], [-1, 0, 1], [-1, 0, 1]], {(1, 2): lambda i, j: j >= 0, (1, 0): lambda i, j: j <= 0}),
        ([[-1, -1, -1], [0, 0, 0], [1, 1, 1]], {(2, 1): lambda i, j: i >= 0, (0, 1): lambda i, j: i <= 0}),
        ([[-1, -1, 0], [-1, 0, 1], [0, 1, 1]], {(2, 2): lambda i, j: i >= -j, (0, 0): lambda i, j: i <= -j}),
        ([[0, -1, -1], [1, 0, -1], [1, 1, 0]], {(2, 0): lambda i, j: i >= j, (0, 2): lambda i, j: i <= j}),
    ]
    _, halves = max(edges, key=lambda edge: abs((grid * edge[0]).sum()))
    centre = 0.999 * grid[1, 1] + 0.001 * total[row, column]
    keeps = halves[min(halves, key=lambda cell: abs(grid[cell] - centre))]
    half = np.array([value for at, value in neighbours(image, row, column, window // 2).items() if keeps(*at)])
    spans = half[:, :3].real.sum(-1)
    weight = max(0, (spans.var() - spans.mean() ** 2 / looks) / (spans.var() * (1 + 1 / looks) + 1e-30))
    return half.mean(0) + weight * (image[row, column] - half.mean(0))


def literal_boxcar(image, row, column, window):
    return np.mean(list(neighbours(image, row, column, window // 2).values()), axis=0)


@pytest.mark.parametrize(
    ("fast", "literal", "arguments"),
    [(boxcar, literal_boxcar, (window,)) for window in (1, 3, 7, 31)]
    + [(refined_lee, literal_refined_lee, (window, 3.0)) for window in (5, 7, 9, 11)],
)
def test_filters_match_a_pixel_by_pixel_version_at_borders_and_beside_no_data(fast, literal, arguments):
    image = speckled()
    expected = np.full_like(image, complex(np.nan, np.nan))
    for row, column in np.argwhere(np.isfinite(image[..., 0])):
        expected[row, column] = literal(image, row, column, *arguments)
    np.testing.assert_allclose(fast(torch.from_numpy(image), *arguments), expected, rtol=1e-9)


@pytest.mark.parametrize("smooth", [boxcar, refined_lee])
def test_constant_images_survive(smooth):
    image = MATRIX.expand(2, 9, 8, 6)
    torch.testing.assert_close(smooth(image, 7), image)


@pytest.mark.parametrize("smooth", [boxcar, refined_lee])
def test_filters_commute_with_a_change_of_basis_and_keep_matrices_positive(smooth):
    image = torch.from_numpy(speckled())[5:]
    torch.testing.assert_close(c3_to_t3(smooth(t3_to_c3(image), 7)), smooth(image, 7))
    assert torch.linalg.eigvalsh(unpack(smooth(image, 7))).min() > -1e-12


@pytest.mark.parametrize("window", [5, 7, 9, 11])
@pytest.mark.parametrize("transposed", [False, True])
def test_refined_lee_keeps_both_sides_of_a_clean_edge(window, transposed):
    image = MATRIX.repeat(24, 24, 1)
    image[:, 12:] *= 10
    image = image.transpose(0, 1) if transposed else image
    torch.testing.assert_close(refined_lee(image, window)[6:-6, 6:-6], image[6:-6, 6:-6])


def test_refined_lee_smooths_speckle_and_keeps_a_point_target():
    image = torch.from_numpy(m.packed(m.coherency(m.random_scattering((40, 40)))))
    image[30, 30] *= 1e4
    before, after = span(image), span(refined_lee(image, 7, looks=4))
    assert after[:20].std() < before[:20].std() / 3
    assert after[30, 30] > 0.75 * before[30, 30]


def test_wishart_matches_its_formula_in_either_basis():
    image = torch.from_numpy(speckled())
    labels = (torch.arange(12) // 4).expand(14, 12).clone()
    labels[0] = -1
    valid = image.isfinite().all(-1)
    centres = torch.stack([unpack(image[(labels == index) & valid].mean(0)) for index in range(3)])
    expected = centres.det().real.log() + torch.einsum("kij,hwji->hwk", centres.inverse(), unpack(image)).real
    classifier = WishartClassifier.fit(image, labels, 3)
    torch.testing.assert_close(classifier.distances(image)[valid], expected[valid])
    assert torch.equal(classifier.predict(image), torch.where(valid, expected.argmin(-1), -1))
    assert torch.equal(
        WishartClassifier.fit(t3_to_c3(image), labels, 3).predict(t3_to_c3(image)), classifier.predict(image)
    )


def test_wishart_copes_with_a_singular_centre_and_a_class_without_pixels():
    pure = torch.tensor([[2, 0, 0, 0, 0, 0], [0, 2, 0, 0, 0, 0]], dtype=torch.complex64)
    assert WishartClassifier.fit(pure, torch.tensor([2, 0]), 3).predict(pure).tolist() == [2, 0]
