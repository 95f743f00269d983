"""What is said of overlap holds for every arm."""

import numpy as np
import pytest

from campaigns import run_job, write_job
from polsweep.campaign.outline import outline
from polsweep.campaign.runner import Campaign
from polsweep.data.labelled import load_labelled_scene
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.records.results import Results
from polsweep.reporting.render.conclusion import findings

# Columns of validation, test and training, with test 2 and 9 pixels from the others.
REGIONS = np.tile(np.repeat([2, 0, 3, 0, 1], [16, 1, 20, 8, 27]), (72, 1))


@pytest.fixture
def job(tmp_path):
    np.save(tmp_path / "regions.npy", REGIONS)
    split = {"kind": "mask", "path": "regions.npy", "val": 1}
    arms = {"wide": {"data.patch_size": 13}, "same": {"train.lr": 1e-6}}
    return {"split": split, "data.patch_size": 7, "train.epochs": 1, "seeds": [0, 1], "ablate.arms": arms}


def overlap_by_counting(labels, region, side):
    test, other = (np.argwhere((number == REGIONS) & (labels >= 0)) for number in (3, region))
    return 100 * np.mean([(np.abs(other - pixel).max(1) < side).any() for pixel in test])


def test_an_arm_with_a_wider_patch_is_named_and_gets_no_verdict(tmp_path, job):
    tables, _ = run_job(tmp_path, job)
    labels = load_labelled_scene(load_job(tmp_path / "job.yaml").data).labels
    leakage = tables["leakage"].set_index("arm")
    for arm, side in (("base", 7), ("wide", 13)):
        expected = [overlap_by_counting(labels, region, side) for region in (1, 2)]
        assert leakage.loc[arm, ["overlap", "val_overlap"]].tolist() == pytest.approx(expected)

    effects, text = tables["effects"].set_index("arm"), " ".join(findings(Results.read(tmp_path / "out"), tables))
    assert (effects["verdict"] == "no verdict").to_dict() == {arm: arm == "wide" for arm in effects.index}
    assert tables["summary"].set_index("arm")["rank"].isna().to_dict() == {arm: arm == "wide" for arm in leakage.index}
    assert "No test patch overlaps" not in text
    assert f"training patch in wide ({leakage.at['wide', 'overlap']:.1f}%)" in text
    assert f"{leakage.at['wide', 'val_overlap']:.1f}% of an arm's test patches overlap a validation patch" in text


def test_the_plan_names_each_arm_and_search_that_overlaps_more(tmp_path, job):
    def described(changes):
        return "\n".join(outline(Campaign(Plan(load_job(write_job(tmp_path, job | changes))), tmp_path / "out")))

    text = described({})
    assert "in the base, 0.0% of test patches" in text and "a validation patch" in text
    assert "  wide: " in text and "  same: " not in text
    assert "base, if the search picks its widest patch: " in described({"search.space": {"data.patch_size": [5, 15]}})
