"""Real trainings on Flevoland, set against themselves with other weights and batches. `pytest -s` prints rates."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.records.run_folder import RunFolder
from polsweep.reporting.analysis.statistics import Estimate, Scores
from polsweep.training.loop import Run

LAYOUTS, TWINS, FOLDS = 12, 4, 5
MODELS = {"mlp": {"name": "mlp"}, "cnn": {"name": "cv-cpkan", "layer": "conv", "block": "plain", "blocks": 1}}


def train_twins(folder, model):
    """The (3, twins, layouts, fields) sums, counts and folds of runs that differ in their training seed alone."""
    factory, found = SpecFactory(folder), np.zeros((3, TWINS, LAYOUTS, 87))
    job = {"data": {"name": "flevoland", "patch_size": 7}, "split": {"train": 0.01, "test": 0.1, "buffer": 30}}
    job |= {"model": model, "train": {"epochs": 6, "batch_size": 64}}
    for twin, layout, fold in np.ndindex(TWINS, LAYOUTS, FOLDS):
        spec = factory.make(RunSettings(**job, seed=layout, fold=fold + 1))
        settings = spec.settings.model_copy(update={"seed": 100 * twin + layout})
        run = Run(replace(spec, settings=settings, folder=RunFolder(folder / f"{twin}-{layout}-{fold}")))
        tally = run.finish().by_cell
        found[:, twin, layout, tally["group"]] = [tally["sum"], tally["count"], [fold] * len(tally["sum"])]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_an_arm_seldom_differs_from_itself(tmp_path, real_data, name):
    found, generator, wrong = train_twins(tmp_path, MODELS[name]), np.random.default_rng(0), []
    for layouts in map(list, combinations(range(LAYOUTS), 3)):
        for _ in range(10):
            twins = np.array([generator.choice(TWINS, 2, replace=False) for _ in layouts])
            estimate = Estimate.of(*(Scores(*found[:, side, layouts]) for side in twins.T))
            wrong.append([abs(estimate.value) > margin for margin in (estimate.scene_margin(), estimate.margin())])
    on_scene, elsewhere = np.mean(wrong, axis=0)
    print(f"{name}: false verdicts {on_scene:.1%} on this scene, {elsewhere:.1%} on new ground")
    assert max(on_scene, elsewhere) <= 0.06
