"""The error rates that docs/verdicts.md states, from simulated campaigns with a known truth.

`pytest -s -m slow` prints them from ten times as many campaigns.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from polsweep.reporting.analysis.statistics import Estimate, Scores, all_pairs_level, shared_base_level

# Shares of the variance of a seed's paired difference: from errors that a fold's fields share, from the fields that
# the scene happens to have, and from each field's own luck in each training.
MIXES = {"folds": (1, 0, 0), "luck": (0, 0, 1), "mixed": (0.3, 0.3, 0.4), "fields": (0.1, 0.8, 0.1)}
# Seeds, folds and fields.
DESIGNS = [(3, 5, 87), (5, 5, 87), (3, 5, 10), (1, 5, 87), (3, 1, 16), (5, 1, 16)]
CAMPAIGNS = [300, pytest.param(3000, marks=pytest.mark.slow)]


def simulate(generator, design, mix, effects):
    """Each effect's estimate, and its truth on this scene. A seed's paired difference has a standard deviation of 1."""
    seeds, folds, fields = design
    sizes = np.ceil(1000 * generator.lognormal(0, 1, fields))
    layout = np.stack([generator.permutation(fields) % folds for _ in range(seeds)])
    of_field = sizes.sum() / np.linalg.norm(sizes)
    by_fold, by_field, by_luck = np.sqrt(np.array(MIXES[mix]) / 2) * [np.sqrt(folds), of_field, of_field]
    shared = 80 + 8 * generator.normal(size=fields)

    def heavy(*shape):  # A field is often wholly right or wholly wrong.
        return generator.standard_t(4, shape) / np.sqrt(2)

    def arm(effect):
        lasting = effect + by_field * heavy(fields)
        errors = by_fold * np.take_along_axis(generator.normal(size=(seeds, folds)), layout, 1)
        scores = shared + lasting + errors + by_luck * heavy(seeds, fields)
        return Scores(scores * sizes, np.tile(sizes, (seeds, 1)), layout), np.average(lasting, weights=sizes)

    base, of_base = arm(0)
    return [(Estimate.of(scores, base), truth - of_base) for scores, truth in map(arm, effects)]


def margins(found):
    estimates = [estimate for estimate, _ in found]
    on_scene, elsewhere = (shared_base_level(estimates, on_new_ground) for on_new_ground in (False, True))
    return np.array([(each.scene_margin(on_scene), each.margin(elsewhere)) for each in estimates])


@pytest.mark.parametrize("campaigns", CAMPAIGNS)
@pytest.mark.parametrize("arms", [1, pytest.param(6, marks=pytest.mark.slow)])
@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_few_campaigns_have_an_interval_that_misses_the_truth(design, arms, campaigns):
    generator, rates = np.random.default_rng(0), {}
    for mix in MIXES:
        misses = []
        for _ in range(campaigns // (2 if arms > 1 else 1)):
            found = simulate(generator, design, mix, [0] * arms)
            errors = np.abs([(estimate.value - on_scene, estimate.value) for estimate, on_scene in found])
            misses.append((errors > margins(found)).any(0))
        rates[mix] = np.mean(misses, axis=0)
        assert rates[mix].max() <= 0.05 + 2.5 * np.sqrt(0.05 * 0.95 / len(misses))
    print(design, arms, {mix: (100 * rate).round(1).tolist() for mix, rate in rates.items()})


@pytest.mark.parametrize("campaigns", CAMPAIGNS)
@pytest.mark.parametrize("arms", [1, 6])
def test_an_effect_of_three_standard_deviations_is_found(arms, campaigns):
    generator, rates = np.random.default_rng(0), {}
    for mix in MIXES:
        found = [simulate(generator, DESIGNS[0], mix, [3] + [0] * (arms - 1)) for _ in range(campaigns // 3)]
        rates[mix] = np.mean([each[0][0].value > margins(each)[0] for each in found], axis=0)
        # Where the fields dominate, even a test that knew the variance would miss a third of them among six arms.
        assert rates[mix][0] >= 0.7 and rates[mix][1] >= 0.45
    print(arms, {mix: (100 * rate).round().tolist() for mix, rate in rates.items()})


def test_without_folds_it_is_the_paired_t_interval_on_this_scene():
    ours, theirs, ones = np.array([[91.0], [93], [92.5], [90]]), np.array([[90.0], [90], [91], [90.5]]), np.ones((4, 9))
    estimate = Estimate.of(Scores(ours * ones, ones, ones), Scores(theirs * ones, ones, ones))
    interval = stats.ttest_rel(ours[:, 0], theirs[:, 0]).confidence_interval()
    assert estimate.value + estimate.scene_margin() * np.array([-1, 1]) == pytest.approx(interval)
    assert estimate.margin() == pytest.approx(estimate.scene_margin())


def test_without_luck_it_is_the_t_interval_over_fields_however_many_pixels():
    fields, pixels = np.random.default_rng(0).normal(0.1, 1, 12), np.full((3, 12), 1e6)
    estimate = Estimate.of(Scores(fields * pixels, pixels, np.indices((3, 12)).sum(0) % 4))
    assert estimate.value + estimate.margin() == pytest.approx(stats.ttest_1samp(fields, 0).confidence_interval().high)
    assert estimate.scene_margin() == pytest.approx(0)


@pytest.mark.parametrize("arms", [3, 10, 26])
def test_the_level_of_all_pairs_is_that_of_the_studentized_range(arms):
    limit = stats.studentized_range.ppf(0.95, arms, np.inf) / np.sqrt(2)
    assert stats.norm.ppf((1 + all_pairs_level(arms)) / 2) == pytest.approx(limit, abs=2e-3)


def test_comparisons_with_one_base_get_dunnetts_level():
    # Five arms and a base with equal, independent errors. Dunnett's table has 2.51 for them.
    base, *arms = np.random.default_rng(0).normal(size=(6, 100_000))
    estimates = [Estimate(0, 1, 1e9, 0, 1, arm - base, arm - base) for arm in arms]
    assert stats.norm.ppf((1 + shared_base_level(estimates, True)) / 2) == pytest.approx(2.51, abs=0.01)


def test_real_networks_on_flevoland_are_told_apart_to_within_a_few_points(real_data):
    def scores(rows):
        right, pixels, folds = (
            rows.pivot(index="seed", columns="field", values=c) for c in ("right", "pixels", "fold")
        )
        return Scores(100 * right.to_numpy(float), pixels.to_numpy(float), folds.to_numpy())

    arms = {name: scores(rows) for name, rows in pd.read_csv(real_data / "flevoland/field-scores.csv").groupby("arm")}
    networks = [
        Estimate.of(arms[name], arms["cv-cpkan"]) for name in arms.keys() - {"cv-cpkan", "wishart", "nearest-label"}
    ]
    on_scene, elsewhere = np.median([(each.scene_margin(), each.margin()) for each in networks], axis=0)
    print(f"median half-widths: {on_scene:.2f} on this scene, {elsewhere:.2f} on new ground")
    assert len(networks) == 8 and on_scene <= 4 and elsewhere <= 6
