import numpy as np
import pytest
from scipy.io import savemat

import miniatures as m
from polsweep.data.collections.folders import is_collection, open_collection, open_named_collection
from polsweep.errors import InputError

PATCHES = m.random_scattering((5, 8, 6))[..., :2]


def class_folders(root, change=lambda patch: patch):
    for index, patch in enumerate(PATCHES):
        m.npy(root / ("forest" if index < 2 else "water") / f"{index}.npy", change(patch))
    return root


def cities(root):
    for city, part, suffix in [("Chicago", slice(0, 2), ""), ("Sao Paulo", slice(2, 5), "_Complex_Patches")]:
        for index, name in enumerate(("HH", "HV")):
            m.npy(root / city / f"{name}{suffix}.npy", PATCHES[part, ..., index])
        m.npy(root / city / "Labels.npy", np.array([[7.0], [2], [2], [1], [7]])[part])
    return root


@pytest.mark.parametrize("change", [lambda patch: patch, lambda patch: patch.transpose(2, 0, 1)])
def test_class_folders_with_channels_first_or_last(change, tmp_path):
    class_folders(tmp_path, change).joinpath("water/4.npy").unlink()
    savemat(tmp_path / "water/4.mat", {"patch": change(PATCHES[4])})
    patches = open_collection(tmp_path)
    np.testing.assert_array_equal(patches.read([4, 0, 3]), PATCHES[[4, 0, 3]])
    assert [patches.classes[index].name for index in patches.labels] == ["forest"] * 2 + ["water"] * 3
    assert patches.positions is None


def test_file_names_give_scenes_and_positions(tmp_path):
    m.npy(tmp_path / "a/a_4312_HH_10_60.npy", PATCHES[0, ..., 0])
    m.npy(tmp_path / "b/b_BBE7_HH_70_20.npy", PATCHES[1, ..., 0])
    patches = open_collection(tmp_path)
    assert (patches.channels, list(patches.scenes)) == (("HH",), ["4312", "BBE7"])
    assert patches.positions.tolist() == [[10, 60], [70, 20]]


def test_s1slc_cvdl_under_either_file_name(tmp_path, monkeypatch):
    monkeypatch.setenv("POLSWEEP_DATA", str(cities(tmp_path / "s1slc-cvdl").parent))
    patches = open_named_collection("S1SLC_CVDL")
    np.testing.assert_array_equal(patches.read(range(5)), PATCHES)
    assert [patches.classes[index].name for index in patches.labels] == [
        "water",
        "forest",
        "forest",
        "agriculture",
        "water",
    ]
    assert (patches.channels, list(patches.scenes[1:3])) == (("HH", "HV"), ["Chicago", "Sao Paulo"])


@pytest.mark.parametrize(
    ("layout", "file", "content", "message"),
    [
        (class_folders, "water/3.npy", PATCHES[0, 1:], r"3.npy has shape \(7, 6, 2\)"),
        (class_folders, "water/3.npy", abs(PATCHES[0]), "3.npy holds real values"),
        (cities, "Chicago/Labels.npy", [1, 2, 3], r"HH.npy has shape \(2, 8, 6\).*Labels.npy"),
        (cities, "Chicago/Labels.npy", np.eye(2), "one whole number per patch"),
        (cities, "Chicago/VV.npy", PATCHES[:2, ..., 0], "Sao Paulo lacks VV.npy"),
    ],
)
def test_an_inconsistent_collection_is_refused_by_name(layout, file, content, message, tmp_path):
    m.npy(layout(tmp_path) / file, content)
    with pytest.raises(InputError, match=message):
        open_collection(tmp_path)


def test_scenes_kept_as_arrays_are_no_collection(tmp_path):
    for date in ("may", "june"):
        m.npy(tmp_path / date / "HH.npy", PATCHES[0, ..., 0])
    assert not is_collection(tmp_path)
    assert not is_collection(tmp_path / "may")
