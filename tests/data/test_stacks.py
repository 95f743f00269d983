"""From `data.stack` to the layers that training gets."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import miniatures as m
import sites
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.normalization import Normalization, fit_normalization
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.polarimetry.bases import channels_by_layer
from polsweep.polarimetry.stacks import join_layers, split_layers


def load(keys, **more):
    return load_labelled_scene(SceneSource(**keys | more))


def layers_of(scene):
    return split_layers(torch.from_numpy(scene.values[:, :]), scene.layer_sizes)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return sites.three_dates(tmp_path_factory.mktemp("site"))


@given(st.lists(st.sampled_from([1, 2, 3, 6]), min_size=1, max_size=5))
def test_the_two_ways_to_take_a_stack_apart_agree(sizes):
    stack = torch.arange(sum(sizes))[None, :, None]
    layers = split_layers(stack, sizes, 1)
    assert [layer.flatten().tolist() for layer in layers] == channels_by_layer(sizes)
    assert torch.equal(join_layers(layers, 1), stack)


def test_each_layer_is_what_it_would_be_alone_with_its_own_filter(site):
    (may, june, july), labels = site[0]["stack"], site[0]["labels"]
    own = [{"path": may}, {"path": june, "filter": {"kind": "refined-lee", "window": 11}}, july]
    shared = {"labels": labels, "filter": {"window": 3}, "multilook": [1, 2], "crop": {"rows": [3, 38]}}
    stack = load(shared, stack=own)
    assert [(layer.name, layer.basis) for layer in stack.layers] == [
        ("may", "T3"),
        ("june", "C2"),
        ("july", "intensity"),
    ]
    assert stack.channels[2:8] == ("may:T33", "june:C11", "june:C22", "july:VV", "july:VH", "may:T12")
    for found, keys in zip(layers_of(stack), own, strict=True):
        np.testing.assert_array_equal(found, load(shared | keys).values[:, :])
    assert SceneSource(stack=own, filter={"window": 3}).filter_radius == 5


def test_a_pixel_keeps_its_label_while_any_layer_has_data_whatever_layers_are_kept(site, tmp_path):
    keys, numbers = site
    rows = np.indices(numbers.shape)[0]
    cloud = {"path": keys["stack"][0], "mask": m.npy(tmp_path / "cloud.npy", rows >= 5)}
    keys = keys | {"stack": [cloud, keys["stack"][1]]}
    whole, june, second = load(keys), load(keys, layers="june"), load(keys, layers=[2])
    for scene in (whole, june):
        np.testing.assert_array_equal(scene.labels, np.where(rows >= 5, numbers.astype(int) - 1, -1))
    assert (june.basis, june.pair, june.digest) == ("C2", ("HH", "HV"), second.digest)
    np.testing.assert_array_equal(june.values[:, :], layers_of(whole)[1])
    assert len({whole.digest, june.digest, load(keys, layers="may").digest}) == 3


def test_the_digest_follows_the_layers_order_and_not_their_names(site):
    may, june, _ = site[0]["stack"]
    digest = load(site[0], stack=[may, june]).digest
    assert load(site[0], stack=[{"name": 2016, "path": may}, {"name": "b", "path": june}]).digest == digest
    assert load(site[0], stack=[june, may]).digest != digest
    assert load(site[0], stack=[may, {"path": june, "filter": "boxcar"}]).digest != digest


def test_one_file_of_repeated_channels_is_the_stack_of_its_parts(site, tmp_path):
    dates = [sites.speckle(1.0 + site[1], seed) for seed in (1, 2)]
    images = [image for date in dates for image in m.by_name(date).values()]
    one = load(site[0], stack=m.geotiff(tmp_path / "all.tif", images), bands=m.POLARISATIONS * 2)
    apart = load(site[0], stack=[sites.quad_pol(tmp_path / f"{n}.tif", date) for n, date in enumerate(dates)])
    assert (one.digest, [layer.name for layer in one.layers]) == (apart.digest, ["1", "2"])


@pytest.mark.parametrize("kind", ["log", "zscore", "raw"])
def test_each_layer_is_normalised_on_its_own_pixels(site, kind):
    scene = load(site[0])
    stack = torch.from_numpy(scene.values[:, :]).flatten(0, 1)
    found = split_layers(fit_normalization(kind, stack, scene.layer_sizes, "abc")(stack), scene.layer_sizes)
    for inputs, layer in zip(found, split_layers(stack, scene.layer_sizes), strict=True):
        has_data = ~layer[:, 0].isnan()
        assert torch.equal(inputs[has_data], Normalization.fit(kind, layer[has_data])(layer[has_data]))
        assert not inputs[~has_data].any()
    with pytest.raises(InputError, match="no data in the layer 'b'"):
        fit_normalization(kind, stack[:100], scene.layer_sizes, "abc")


def test_layers_that_do_not_fit_are_refused_by_name(site, tmp_path):
    may, scattering = site[0]["stack"][0], sites.speckle(1.0 + site[1])
    for changes, message in [
        ({"stack": [may, sites.quad_pol(tmp_path / "b.tif", scattering[1:])]}, "'b' has 39 × 48 pixels, and 'may'"),
        (
            {"stack": [may, sites.quad_pol(tmp_path / "c.tif", scattering, transform=sites.grid_at(0, 3))]},
            "'c' lies off",
        ),
        ({"layers": ["juli"]}, "no layer 'juli'. Did you mean 'july'"),
        ({"stack": None, "path": may, "layers": 1}, "this is none"),
        ({"dual_pol": "HH-HV"}, "HH-HV is needed, and this scene has only VV and VH"),
    ]:
        with pytest.raises(InputError, match=message):
            load(site[0] | changes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stack": []}, "at least 1"),
        ({"stack": {"may": "a"}}, "list the layers"),
        ({"stack": ["a", {"name": "a", "path": "b"}]}, "two layers are named 'a'"),
        ({"stack": ["a"], "path": "b"}, "got path and stack"),
        ({"stack": [{"path": "a", "multilook": 2}]}, "unknown key 'multilook'"),
    ],
)
def test_impossible_stacks_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        SceneSource(**keys)


def test_smapvex16_has_five_dates_of_ten_fields(real_data):
    scene = load_labelled_scene(SceneSource(name="smapvex16"), margin=7)
    assert (scene.layer_sizes, scene.layers[2].name, (scene.labels >= 0).sum()) == ((6,) * 5, "2016-07-03", 22_720)
