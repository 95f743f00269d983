"""The error rates that docs/results.md states, from simulated campaigns with a known truth. `pytest -s` prints them."""

import numpy as np
import pytest
from scipy import stats

from polsweep.reporting.analysis.statistics import Scores, paired_effect

CAMPAIGNS, CELLS = 1000, 16
# Shares of the variance of a seed's paired difference: from the seed, from the cells tested, and from both together.
MIXES = {"seeds": (1, 0, 0), "noise": (0, 0, 1), "mixed": (0.45, 0.2, 0.35), "cells": (0.1, 0.8, 0.1)}


def simulate(generator, seeds, mix, effects):
    """An `Effect` for each true effect. The paired difference has a standard deviation of 1; cells differ in size."""
    sizes = np.round(3000 * generator.lognormal(0, 0.6, CELLS))
    per_cell = sizes.sum() / np.linalg.norm(sizes)
    scales = np.sqrt(np.array(MIXES[mix]) / 2) * [1, per_cell, per_cell]
    shared = 80 + 8 * generator.normal(size=CELLS) + 2 * generator.normal(size=(seeds, 1))

    def arm(effect):
        # Cells have heavy tails: a field is often wholly right or wholly wrong.
        cells = generator.laplace(scale=0.5**0.5, size=CELLS)
        parts = generator.normal(size=(seeds, 1)), cells, generator.normal(size=(seeds, CELLS))
        scores = shared + effect + sum(scale * part for scale, part in zip(scales, parts, strict=True))
        return Scores(scores * sizes, np.tile(sizes, (seeds, 1)))

    base = arm(0)
    return [paired_effect(arm(effect), base, len(effects)) for effect in effects]


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize(("seeds", "arms"), [(3, 1), (3, 4), (5, 1), (5, 4)])
def test_few_campaigns_declare_an_effect_that_is_not_there(seeds, arms, mix):
    generator = np.random.default_rng(0)
    false = np.mean([any(e.resolved for e in simulate(generator, seeds, mix, [0] * arms)) for _ in range(CAMPAIGNS)])
    print(f"false verdicts, {seeds} seeds, {arms} arms, {mix}: {false:.1%}")
    assert false <= 0.06


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("arms", [1, 4])
def test_an_effect_of_three_standard_deviations_is_found_and_covered(arms, mix):
    generator = np.random.default_rng(0)
    effects = [simulate(generator, 5, mix, [3] + [0] * (arms - 1))[0] for _ in range(CAMPAIGNS)]
    found, covered = np.mean([(e.resolved, abs(e.estimate - 3) <= e.margin) for e in effects], axis=0)
    print(f"5 seeds, {arms} arms, {mix}: found {found:.1%}, covered {covered:.1%}")
    assert covered >= 0.93
    # Where the cells dominate, seeds do not help: among four arms, even a test that knew the variance would find 78%.
    assert found >= (0.6 if (mix, arms) == ("cells", 4) else 0.8)


def test_without_cell_effects_it_is_the_paired_t_interval():
    ours, theirs, ones = np.array([[91.0], [93], [92.5], [90]]), np.array([[90.0], [90], [91], [90.5]]), np.ones((4, 9))
    effect = paired_effect(Scores(ours * ones, ones), Scores(theirs * ones, ones))
    interval = stats.ttest_rel(ours[:, 0], theirs[:, 0]).confidence_interval()
    assert [effect.estimate - effect.margin, effect.estimate + effect.margin] == pytest.approx(interval)
    margins = {n: stats.t.ppf(0.975, n - 1) * np.std(ours - theirs, ddof=1) / n**0.5 for n in range(4, 30)}
    assert effect.seeds_needed == min(n for n, margin in margins.items() if margin < effect.estimate) > 4


def test_without_seed_effects_it_is_the_t_interval_over_cells_however_many_pixels():
    cells, pixels = np.random.default_rng(0).normal(0.1, 1, 12), np.full((3, 12), 1e6)
    effect = paired_effect(Scores(cells * pixels, pixels), Scores(0 * pixels, pixels))
    assert effect.estimate + effect.margin == pytest.approx(stats.ttest_1samp(cells, 0).confidence_interval().high)
    assert effect.seeds_needed is None
