"""Only the surroundings of labels are held, and nothing that training reads shows it."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import miniatures as m
import sites
from campaigns import make_spec
from polsweep.campaign.specs import SpecFactory
from polsweep.campaign.survey import scene_maps
from polsweep.config.settings import CONTROLS, RunSettings
from polsweep.data.canvas import Canvas
from polsweep.data.held_values import HeldValues, labelled_blocks, widened
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.sampling.patches import HeldTensors, gather_patches
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.polarimetry.filters import boxcar
from polsweep.training.boxcar_means import BoxcarMeans
from polsweep.training.controls import ControlRun
from polsweep.training.loop import Run
from polsweep.training.spec import layout_of


@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=4), st.integers(1, 40))
def test_patches_are_those_of_each_scene_alone(shapes, size):
    canvas, generator = Canvas.of(shapes, "abcd"[: len(shapes)]), np.random.default_rng(size)
    images = [m.random_scattering(shape, number)[..., :2] for number, shape in enumerate(shapes)]
    chosen = [generator.integers(height * width, size=2) for height, width in shapes]
    pixels = [canvas.pixels_at(n, *np.divmod(own, shapes[n][1])) for n, own in enumerate(chosen)]
    labels = np.full(canvas.shape, -1)
    labels.ravel()[np.concatenate(pixels)] = 0
    held = HeldValues.empty(canvas, widened(labelled_blocks(labels), canvas, size // 2), 2)
    for window, image in zip(canvas.windows, images, strict=True):
        held.write(window, image)
    for image, own, on_canvas in zip(images, chosen, pixels, strict=True):
        turns = torch.from_numpy(generator.integers(8, size=2))
        expected = gather_patches(torch.from_numpy(image), torch.from_numpy(own), size, turns)
        assert torch.equal(gather_patches(HeldTensors.of(held), torch.from_numpy(on_canvas), size, turns), expected)


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """The keys of a scene with 12 small fields, two of them in its corners."""
    folder, labels = tmp_path_factory.mktemp("sparse"), np.zeros((300, 420), np.uint8)
    for number, (top, left) in enumerate(zip(np.linspace(0, 292, 12), np.linspace(412, 0, 12), strict=True)):
        labels[int(top) : int(top) + 8, int(left) : int(left) + 8] = 1 + number % 2
    path = sites.quad_pol(folder / "a.tif", sites.speckle(1.0 + labels))
    return {"path": path, "labels": m.npy(folder / "labels.npy", labels)}


@pytest.mark.parametrize(
    "recipe",
    [
        {"model": {"name": "multiview", "width": 2}, "data": {"patch_size": 33}},
        {"model": {"blocks": 1, "layer": "conv"}, "data": {"patch_size": 8, "filter": "boxcar"}},
        {"task": "segmentation", "model": {"width": 2, "depth": 1}, "data": {"patch_size": 20}},
        *({"control": control, "data": {}} for control in CONTROLS),
    ],
    ids=["multiview", "flips", "tiles", *CONTROLS],
)
def test_a_run_on_what_is_held_is_the_run_on_the_whole_scene(sparse, tmp_path, recipe, monkeypatch):
    monkeypatch.setattr("polsweep.training.controls._TREES", 3)
    settings = RunSettings(**recipe | {"data": sparse | recipe["data"]}, split={"kind": "random"}, train={"epochs": 1})
    held, whole = (SpecFactory(tmp_path / str(margin), margin=margin).make(settings) for margin in (0, 512))
    assert held.run_id == whole.run_id and len(held.data.values.blocks) < 0.5 * len(whole.data.values.blocks)
    for spec in (held, whole):
        ControlRun(spec).advance() if settings.control else Run(spec).finish()
    assert held.folder.result().metrics == pytest.approx(whole.folder.result().metrics, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("tile", [None, 12])
def test_boxcar_means_leave_neither_their_scene_nor_their_tile(tmp_path, monkeypatch, tile):
    monkeypatch.setattr("polsweep.training.boxcar_means._WINDOW_SIDE", 20)
    scene = load_labelled_scene(SceneSource(scenes=sites.scenes(tmp_path, {"a": (24, 60), "b": (48, 36)})))
    for number, window in enumerate(scene.canvas.windows):
        image = torch.from_numpy(scene.values[window])
        expected = boxcar(image, 15)
        if tile:
            strips = [[boxcar(each, 15) for each in strip.split(tile, 1)] for strip in image.split(tile)]
            expected = torch.cat([torch.cat(strip, 1) for strip in strips])
        rows, columns = np.indices(image.shape[:2]).reshape(2, -1)[:, ::-7]
        (found,) = BoxcarMeans(scene, [15], tile).at(scene.canvas.pixels_at(number, rows, columns))
        assert torch.equal(found[:, 0], expected[rows.copy(), columns.copy()])


def test_the_sample_from_anywhere_knows_nothing_of_labels_or_of_a_scene_left_out(tmp_path):
    entries = sites.scenes(tmp_path, {"a": (200, 150), "b": (130, 260)})
    corner = np.zeros((200, 150), np.uint8)
    corner[:3, :3] = 1
    fewer = entries | {"a": entries["a"] | {"labels": m.npy(tmp_path / "corner.npy", corner)}}
    first, second = (load_labelled_scene(SceneSource(scenes=each), margin=7, pool=20_000) for each in (entries, fewer))
    pixels = second.sample_anywhere(500, [1])
    assert len(set(pixels)) == 500 and set(second.canvas.scene_of(pixels)) == {0, 1}
    assert np.array_equal(first.sample_anywhere(500, [1]), pixels)
    assert not np.array_equal(second.sample_anywhere(500, [2]), pixels)
    assert set(second.canvas.scene_of(second.sample_anywhere(500, [1], without="b"))) == {0}
    assert 20_000 <= len(second.sample_anywhere(10**9, [1])) < 25_000
    whole = load_labelled_scene(SceneSource(scenes=entries))
    patches = [gather_patches(HeldTensors.of(each.values), torch.from_numpy(pixels), 15) for each in (second, whole)]
    assert torch.equal(*patches)
    assert np.isnan(second.values[second.canvas.windows[0]]).any()


@pytest.mark.parametrize(
    "split",
    [{"kind": "folds", "val": 0.1, "buffer": 14}, {"kind": "blocks", "buffer": 14}, {"kind": "random"}],
    ids=str,
)
def test_splits_controls_and_maps_make_nothing_of_a_large_scenes_size(sparse, tmp_path, monkeypatch, split):
    """The labels of a small scene are laid on a canvas of 25 million pixels."""
    monkeypatch.setattr("polsweep.training.controls._TREES", 2)
    small = load_labelled_scene(SceneSource(**sparse), margin=7)
    canvas, labels = Canvas.of([(5000, 5000)]), np.full((5000, 5000), -1, np.int16)
    values = HeldValues(canvas, small.values.blocks, np.zeros(canvas.scene_of_block.shape, np.int32))
    for start in (0, 4480):
        labels[start : start + 300, start : start + 420] = small.labels
        values.table[start // 16 :, start // 16 :][:19, :27] = small.values.table
    large = replace(small, values=values, labels=labels, picture=replace(small.picture, step=20))
    monkeypatch.setattr("polsweep.campaign.specs.load_labelled_scene", lambda *_: large)
    monkeypatch.setattr("polsweep.campaign.specs.grounds_of", lambda *_: ())  # The file is that of the small scene.
    ControlRun(make_spec(tmp_path / "imports", {"control": "random-forest"})).advance()

    tracemalloc.start()
    factory = SpecFactory(tmp_path)
    for control in CONTROLS:
        fold = 1 if split["kind"] == "folds" else None
        spec = factory.make(RunSettings(data=sparse, split=split, control=control, fold=fold))
        ControlRun(spec).advance()
    maps = factory.survey(spec) and scene_maps(spec, layout_of(spec.settings, large))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Blocks keep one map of regions, of a byte a pixel.
    assert peak < (1.6 if split["kind"] == "blocks" else 0.6) * labels.size
    assert (maps["labels"] >= 0).sum() >= 24


def test_the_guard_counts_what_is_held_and_says_so(sparse, monkeypatch):
    monkeypatch.setattr("polsweep.data.memory_guard.memory_limit", lambda: 2 * 30 * 300 * 420)
    assert load_labelled_scene(SceneSource(**sparse), margin=7).labels.shape == (300, 420)
    with pytest.raises(InputError, match=r"126,000 pixels, of which 768 are labelled, .* \(5\d bytes a pixel\)"):
        load_labelled_scene(SceneSource(**sparse))
