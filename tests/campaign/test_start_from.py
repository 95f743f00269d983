"""`train.start_from`: which weights a run starts with, what its name depends on, and that nothing leaks."""

import pickle
import shutil

import pytest
import torch

import farms
import miniatures as m
import polsweep as api
from campaigns import TILES, make_spec, run_job, start_run, write_patches
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor
from polsweep.job.loading import load_job
from polsweep.records.results import Results
from polsweep.support.dotted import assign
from polsweep.training.loop import Run

JOB = {key: value for key, value in farms.JOB.items() if key != "seeds"} | {"fold": 1}
SMALL_TILES = assign(
    TILES, {"data.simulate.height": 48, "data.patch_size": 8, "train.epochs": 1, "split.kind": "random"}
)


def base_runs(campaign):
    results = Results.read(campaign)
    return [run.folder.path for run in results.runs(results.manifest.arms[0])]


def kept_weights(run, source):
    """The names of the run's weights that are the source's."""
    theirs = load_predictor(source).model.state_dict()
    return {
        name for name, value in run.model.state_dict().items() if name in theirs and torch.equal(value, theirs[name])
    }


@pytest.fixture(scope="module")
def neighbour(tmp_path_factory):
    return farms.farm(tmp_path_factory.mktemp("neighbour"), seed=2, corner=(80, 0))


def test_a_run_starts_with_the_sources_model_and_remembers_where_that_trained(farm_campaign, neighbour, tmp_path):
    campaign, home = farm_campaign
    changes = {
        "data": neighbour.data,
        "train.start_from": str(campaign),
        "fold": 2,
        "train.lr": 1e-9,
        "train.epochs": 1,
    }
    run, source = start_run(tmp_path, changes, JOB), base_runs(campaign)[1]
    assert kept_weights(run, source) == set(run.model.state_dict())
    assert torch.equal(run.task.predictor.normalization.std, load_predictor(source).normalization.std)
    afresh = start_run(tmp_path, changes | {"train.start_from": None}, JOB)
    assert run.finish().metrics["test_oa"] > afresh.finish().metrics["test_oa"] + 15
    at_home = api.evaluate(run.folder.path, home.scene, home.labels, areas=False)
    assert at_home.overlap == api.evaluate(source, home.scene, home.labels, areas=False).overlap


def test_other_classes_get_a_new_head_and_another_calibration_its_own_normalisation(farm_campaign, tmp_path):
    source = base_runs(farm_campaign[0])[0]
    # As many classes as the source has, but not the same ones.
    site = farms.farm(tmp_path, seed=3, covers=["oats", "water", "wheat"], corner=(500, 0))
    loud = str(m.t3_folder(tmp_path / "T3", 1000 * site.scattering))
    labels = str(
        m.npy(tmp_path / "gt.npy", sum(n * (site.truth == name) for n, name in enumerate(sorted(set(site.truth.flat)))))
    )
    run = start_run(tmp_path, {"data": site.data, "train.start_from": str(source)}, JOB)
    assert set(run.model.state_dict()) - kept_weights(run, source) == {"head.weight", "head.bias"}
    run = start_run(
        tmp_path, {"data": {"path": loud, "labels": labels, "patch_size": 3}, "train.start_from": str(source)}, JOB
    )
    assert run.task.predictor.normalization.std[0] > 1e5 * load_predictor(source).normalization.std[0]


def test_the_name_follows_the_weights_and_the_worker_needs_no_file(farm_campaign, neighbour, tmp_path):
    first, second = base_runs(farm_campaign[0])[:2]
    copy = shutil.copy(first / "model.pt", tmp_path / "moved.pt")
    specs = [
        make_spec(tmp_path, {"data": neighbour.data, "train.start_from": source and str(source)}, JOB)
        for source in (first, copy, second, None)
    ]
    assert specs[0].run_id == specs[1].run_id and len({spec.run_id for spec in specs}) == 3
    copy.unlink()
    run = Run(pickle.loads(pickle.dumps(specs[1])))
    assert kept_weights(run, first) == set(run.model.state_dict())


def test_an_interrupted_run_goes_on_from_its_own_weights(farm_campaign, neighbour, tmp_path):
    changes = {"data": neighbour.data, "train.start_from": str(farm_campaign[0]), "train.epochs": 2}
    start_run(tmp_path / "stopped", changes, JOB).advance()
    resumed, whole = (start_run(tmp_path / name, changes, JOB).finish() for name in ("stopped", "whole"))
    assert resumed.metrics == whole.metrics


def test_under_the_same_split_each_fold_goes_on_from_its_own(farm_campaign, tmp_path):
    campaign, home = farm_campaign
    changes = {"data": home.data, "train.start_from": str(campaign), "seed": 1, "fold": 3, "split.buffer": 6}
    assert kept_weights(run := start_run(tmp_path, changes, JOB), base_runs(campaign)[5]) == set(run.model.state_dict())
    for other in ({"seed": 2}, {"split.folds": 4}, {"train.start_from": str(base_runs(campaign)[3])}):
        with pytest.raises(InputError, match="was trained on, or beside"):
            make_spec(tmp_path, changes | other, JOB)


def test_a_filtered_crop_of_a_copy_is_refused_and_another_date_unless_it_is_wanted(farm_campaign, tmp_path):
    campaign, home = farm_campaign
    numbers = sum(number * (home.truth == name) for number, name in enumerate(farms.CROPS, 1))
    copy = {
        "path": str(m.t3_folder(tmp_path / "T3", home.scattering[5:])),
        "labels": str(m.npy(tmp_path / "gt.npy", numbers[5:])),
    }
    changes = {
        "train.start_from": str(campaign),
        "split": {"kind": "random"},
        "fold": None,
        "train.start_on_same_ground": True,
    }
    with pytest.raises(InputError, match="was trained on, or beside"):
        make_spec(tmp_path, changes | {"data": copy | {"multilook": [2, 2], "filter": "boxcar"}}, JOB)
    changes["data"] = farms.farm(tmp_path / "next", seed=5).data
    assert make_spec(tmp_path, changes, JOB).start is not None
    with pytest.raises(InputError, match="in another image"):
        make_spec(tmp_path, changes | {"train.start_on_same_ground": False}, JOB)


def test_an_autoencoders_encoder_starts_a_unet_and_a_resnet(tmp_path):
    source = start_run(tmp_path, {"task": "reconstruction"}, SMALL_TILES)
    source.finish()
    changes = {"task": "segmentation", "train.start_from": str(source.folder.path)}
    with pytest.raises(InputError, match=r"Set data\.normalize to log-amplitude"):
        start_run(tmp_path, changes, SMALL_TILES)
    unet = start_run(tmp_path, changes | {"data.normalize": "log-amplitude"}, SMALL_TILES)
    encoder = {name for name in unet.model.state_dict() if name.startswith("encoder.")}
    assert kept_weights(unet, source.folder.path) == encoder

    hh = source.spec.data.values[:, :][..., 0]
    source = start_run(
        tmp_path,
        {"task": "reconstruction", "data": {"path": str(m.npy(tmp_path / "HH.npy", hh)), "patch_size": 8}},
        SMALL_TILES,
    )
    source.finish()
    images = {"task": "image", "data": {"path": str(write_patches(tmp_path / "patches", 8, 8))}}
    resnet = start_run(tmp_path, images | {"train.start_from": str(source.folder.path)}, SMALL_TILES)
    assert kept_weights(resnet, source.folder.path) == encoder
    resnet.finish()
    with pytest.raises(InputError, match="patches that this job tests"):
        make_spec(tmp_path, images | {"train.start_from": str(resnet.folder.path), "split.seed": 1}, SMALL_TILES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.width": 8}, r"trained with model\.width: 16"),
        ({"model": {"name": "multiview"}}, "cannot start a multiview"),
        ({"data.dual_pol": "HH-HV"}, "It takes T3"),
        ({"model": {"name": "svm"}}, "fitted afresh"),
        ({"train.start_from": "nowhere"}, "train.start_from: There is no model at .*nowhere"),
        ({"train.start_from": "out"}, "names this campaign"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_before_anything_is_written(
    farm_campaign, neighbour, tmp_path, changes, message
):
    with pytest.raises(InputError, match=message):
        run_job(
            tmp_path,
            {"data": neighbour.data, "train.start_from": str(farm_campaign[0]), "seeds": [0]} | changes,
            farms.JOB,
        )
    assert not (tmp_path / "out").exists()


def test_a_url_is_not_taken_for_a_path():
    job = load_job({"data": {"simulate": {}}, "train": {"start_from": "s3://bucket/site"}})
    assert job.train.start_from == "s3://bucket/site"
