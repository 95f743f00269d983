"""Which two polarisations a dual-pol scene holds."""

from dataclasses import replace

import numpy as np
import pytest

import miniatures as m
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.preprocessing import as_dual_pol, preprocess
from polsweep.data.products.summary import format_summary, summarise
from polsweep.data.readers import read_scene
from polsweep.data.scene import Scene
from polsweep.data.source import Preprocessing, SceneSource
from polsweep.errors import InputError

S = m.random_scattering()
HH, HV, VH, VV = m.by_name(S).values()
C2 = m.real_elements(m.outer(VV, VH), "C")


def written_by_gdal(folder):
    for header in m.polsarpro(folder, C2, polar_type="pp1").glob("*.hdr"):
        header.write_text(header.read_text().replace("lines = many", f"/data/C2/{header.stem}"))
    return folder


@pytest.mark.parametrize(
    ("writer", "pair"),
    [
        (lambda d: m.geotiffs(d, {"VH": VH, "VV": VV}), ("VV", "VH")),
        (lambda d: m.geotiffs(d, {"HH": HH, "VV": VV}), ("HH", "VV")),
        (lambda d: m.polsarpro(d, {"s11": HH, "s21": HV}, polar_type="pp1"), ("HH", "HV")),
        (lambda d: m.polsarpro(d, {"s22": VV, "s12": VH}, polar_type="pp2"), ("VV", "VH")),
        (lambda d: m.polsarpro(d, C2, polar_type="pp1"), ("HH", "HV")),
        (lambda d: m.polsarpro(d, C2, polar_type="PP2"), ("VV", "VH")),
        (lambda d: m.polsarpro(d, C2, polar_type="pp3"), ("HH", "VV")),
        (lambda d: m.nisar_gcov(d / "a.h5", m.products(m.by_name(S), ["VHVH", "VHVV", "VVVV"])), ("VV", "VH")),
        (written_by_gdal, None),
        (lambda d: m.polsarpro(d, C2, config=False), None),
        (lambda d: m.t3_folder(d, S, polar_type="pp1"), None),
        (lambda d: m.s2_folder(d, S), None),
    ],
)
def test_the_pair_is_read_and_survives_preprocessing(writer, pair, tmp_path):
    scene = read_scene(writer(tmp_path))
    processed = preprocess(scene.cropped(slice(1, 9), slice(0, 8)), Preprocessing(multilook=2, filter="boxcar"))
    assert (scene.pair, processed.pair) == (pair, pair)


def test_a_c2_in_the_other_order_is_swapped():
    scene = replace(Scene.from_array(m.packed(m.outer(VH, VV)), "C2"), pair=("VH", "VV"))
    converted = as_dual_pol(scene, "VV-VH")
    np.testing.assert_allclose(converted.read(), m.packed(m.outer(VV, VH)), rtol=1e-6)
    assert converted.pair == ("VV", "VH")


def test_another_pair_is_refused_and_an_unknown_one_believed(tmp_path):
    with pytest.raises(InputError, match=r"HH-HV is needed, and this scene has only VV and VH.*PolarType"):
        as_dual_pol(read_scene(m.polsarpro(tmp_path / "a", C2, polar_type="pp2")), "HH-HV")
    assert as_dual_pol(read_scene(m.polsarpro(tmp_path / "b", C2, config=False)), "HH-HV").pair == ("HH", "HV")


def test_either_name_of_the_cross_polar_channel_serves(tmp_path):
    scene = as_dual_pol(read_scene(m.polsarpro(tmp_path, {"s11": HH, "s21": HV}, polar_type="pp1")), "HH-HV")
    np.testing.assert_allclose(scene.read(), m.packed(m.outer(HH, HV)), rtol=1e-6)


def test_training_data_and_inspect_know_the_pair(tmp_path):
    source = SceneSource(path=m.s2_folder(tmp_path / "S2", S), dual_pol="HH-VV")
    assert load_labelled_scene(source, with_labels=False).pair == ("HH", "VV")
    facts = summarise(SceneSource(path=m.polsarpro(tmp_path / "C2", C2, polar_type="pp2")))
    assert facts["pair"] == ["VV", "VH"]
    assert "Pair        VV, then VH" in format_summary(facts)
