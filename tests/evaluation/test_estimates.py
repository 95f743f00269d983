"""Areas, area-adjusted estimates and intervals, against a published example, closed forms and simulations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from polsweep.data.geometry.georeference import ControlPoint, Georeference
from polsweep.data.scene import Scene
from polsweep.evaluation.adjusted import adjust
from polsweep.evaluation.areas import pixel_hectares
from polsweep.evaluation.intervals import score_intervals
from polsweep.records.metrics import confusion_matrix, scores

RADIUS, ECCENTRICITY = 6378137.0, 0.0818191908426


def test_the_worked_example_of_olofsson_et_al():
    by_map_class = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    found = adjust(by_map_class.T, 0.09 * np.array([200_000, 150_000, 3_200_000, 6_450_000]))
    assert found.areas.round().tolist() == [[21_158, 11_686, 285_770, 581_386], [6_158, 3_756, 15_510, 16_282]]
    assert found.users.round().tolist() == [[88, 73, 93, 96], [7, 10, 4, 2]]
    assert found.producers[0].round().tolist() == [75, 85, 93, 96]
    assert found.overall.round().tolist() == [95, 2]
    # These margins are those of its Eq. 7, as other implementations compute them.
    assert found.producers[1].round(1).tolist() == [21.3, 25.4, 3.4, 1.8]


def test_a_class_with_one_point_or_none_is_never_called_certain():
    found = adjust(np.array([[9, 0, 0], [1, 1, 0], [0, 0, 0]]), np.array([60.0, 30, 10]))
    assert found.areas[0].tolist() == [54, 36, 0] and found.overall[0] == pytest.approx(100 * 84 / 90)
    assert found.users[1, 1] == pytest.approx(98) and np.isnan(found.users[:, 2]).all()


def hectares_between(south, north, degrees):
    """The area of a zone of the ellipsoid that is so many degrees wide."""
    sines = np.sin(np.radians([south, north]))
    q = sines / (1 - (ECCENTRICITY * sines) ** 2) + np.arctanh(ECCENTRICITY * sines) / ECCENTRICITY
    return RADIUS**2 * (1 - ECCENTRICITY**2) * np.radians(degrees) * (q[1] - q[0]) / 2e4


def areas(place, shape=(200, 300)):
    scene = replace(Scene.from_array(np.ones((*shape, 3)), "C2"), georeference=lambda: place)
    found = pixel_hectares(scene)
    return found and found(slice(0, shape[0]), slice(0, shape[1]))


@pytest.mark.parametrize(("west", "north"), [(5, 62), (179, -30), (-100, 89)])
def test_pixels_in_degrees_have_their_area_on_the_ellipsoid(west, north):
    found = areas(Georeference("EPSG:4326", (0.01, 0, west, 0, -0.01, north)))
    assert found.sum() == pytest.approx(hectares_between(north - 2, north, 3), rel=1e-6)
    assert found[0].sum() == pytest.approx(hectares_between(north - 0.01, north, 3), rel=1e-6)


def test_projected_pixels_have_their_true_area_and_not_their_nominal_one():
    assert areas(Georeference("EPSG:32631", (10, 0, 499_000, 0, -10, 58e5))) == pytest.approx(
        0.01 / 0.9996**2, rel=1e-6
    )
    top = RADIUS * np.arcsinh(np.tan(np.radians(60)))
    assert areas(Georeference("EPSG:3857", (10, 0, 0, 0, -10, top)), (1, 1)) == pytest.approx(0.0025, rel=0.005)
    points = [ControlPoint(row, column, 5 + column / 1e4, 52 - row / 1e4) for row in (0, 200) for column in (0, 300)]
    in_radar_geometry = areas(Georeference("EPSG:4326", points=tuple(points)))
    assert in_radar_geometry.sum() == pytest.approx(hectares_between(51.98, 52, 0.03), rel=1e-4)
    assert areas(None) is None and areas(Georeference(None, (1, 0, 0, 0, -1, 0))) is None


@pytest.mark.parametrize(("right", "points"), [(45, 50), (50, 50), (160, 200)])
def test_single_points_get_about_jeffreys_interval(right, points):
    truth = np.arange(points) % 2
    low, high = score_intervals(truth, np.where(np.arange(points) < right, truth, 1 - truth), np.arange(points), 2)[
        "oa"
    ]
    expected = 100 * stats.beta.ppf([0.025, 0.975], right + 0.5, points - right + 0.5)
    assert (low, high) == pytest.approx(expected, abs=0.8)


def draw(generator, count):
    """Fields of unequal sizes, of which a twentieth are mostly wrong."""
    fields = np.repeat(np.arange(count), np.ceil(generator.lognormal(2, 0.8, count)).astype(int))
    accuracy = np.where(generator.random(count) < 0.05, generator.beta(1, 3, count), generator.beta(30, 1, count))
    truth = fields % 3
    return truth, np.where(generator.random(len(truth)) < accuracy[fields], truth, (truth + 1) % 3), fields


def test_intervals_cover_the_score_on_all_fields():
    generator = np.random.default_rng(0)
    of_all = scores(confusion_matrix(*draw(generator, 50_000)[:2], 3))
    intervals = [score_intervals(*draw(generator, 30), 3) for _ in range(100)]
    for name, score in of_all.items():
        low, high = np.array([each[name] for each in intervals]).T
        assert np.mean((low <= score) & (score <= high)) >= 0.93 and np.mean(high - low) < 25
    assert score_intervals(np.zeros(9, int), np.zeros(9, int), np.zeros(9, int), 2) == {}
