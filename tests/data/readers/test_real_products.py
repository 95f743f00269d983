"""Real products, checked against values that other software or the physics gives."""

import zipfile

import numpy as np
import pytest
import rasterio
import torch

import miniatures as m
from polsweep.data.collections.folders import open_collection
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.labels import index_classes, read_label_map
from polsweep.data.preprocessing import as_matrices
from polsweep.data.readers import read_scene
from polsweep.data.readers.ceos import calibration_factor
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.polarimetry.coherent import CameronClass, cameron
from polsweep.polarimetry.filters import boxcar
from polsweep.polarimetry.h_a_alpha import h_a_alpha
from polsweep.polarimetry.matrices import pauli_vector, s2_to_t3, span, unpack

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def pixels(path):
    return torch.from_numpy(read_scene(path).read())


def bands(path):
    with rasterio.open(path) as raster:
        return np.moveaxis(raster.read(), 0, -1)


def sparse(file, size):
    with file.open("wb") as stream:
        stream.truncate(size)


def test_flevoland(real_data):
    scene = load_labelled_scene(SceneSource(name="flevoland"))
    assert scene.values.shape == (750, 1024, 6)
    assert ((scene.labels >= 0).sum(), len(scene.classes), scene.classes[-1].name) == (207_832, 15, "buildings")
    assert (scene.values[:, :][..., :3].real < 0).any(-1).sum() == 33
    assert read_scene(real_data / "flevoland").georeference() is None


def test_dropping_flevolands_buildings_does_not_train_on_its_background(real_data):
    with pytest.raises(InputError, match="a class of 560,168 pixels"):
        load_labelled_scene(SceneSource(name="flevoland", unlabelled=[15]))


def test_flevolands_h_a_alpha_agrees_with_lapack_though_not_all_matrices_are_positive(real_data):
    matrices = pixels(real_data / "flevoland")[::3, ::3]
    values, vectors = np.linalg.eigh(unpack(matrices).numpy().astype(np.complex128))
    assert (values[..., 0] < 0).mean() == pytest.approx(0.066, abs=0.003)
    weights = values.clip(0) / values.clip(0).sum(-1, keepdims=True)
    alpha = (weights * np.degrees(np.arccos(np.abs(vectors[..., 0, :]).clip(max=1)))).sum(-1)
    np.testing.assert_allclose(h_a_alpha(matrices).alpha, alpha, atol=1e-3)


def test_san_franciscos_grey_and_colour_labels_agree(real_data):
    grey = load_labelled_scene(SceneSource(name="san-francisco"))
    styles = {entry.value: {"colour": entry.colour} for entry in grey.classes}
    labels = real_data / "san-francisco/SF-AIRSAR-label3d.png"
    assert (grey.labels.shape, (grey.labels >= 0).sum()) == ((900, 1024), 802_302)
    assert load_labelled_scene(SceneSource(name="san-francisco", labels=labels, classes=styles)).digest == grey.digest


@pytest.mark.parametrize(
    ("file", "shape", "count"), [("Label_Germany.mat", (1300, 1200), 3), ("SF-ALOS2-label2d.png", (5056, 2784), 6)]
)
def test_label_maps_without_imagery(real_data, file, shape, count):
    labels, classes = index_classes(read_label_map(real_data / "labels-only" / file))
    assert (labels.shape, [entry.value for entry in classes]) == (shape, list(range(1, count + 1)))


def test_radarsat_2_agrees_with_orfeo_toolbox(real_data):
    folder = real_data / "rs2-quadpol"
    scattering = pixels(folder)
    assert not torch.equal(scattering[..., 1], scattering[..., 2])
    reciprocal = scattering[..., [0, 1, 1, 3]]
    pauli = bands(folder / "expected/pauli.tif")
    np.testing.assert_allclose(pauli_vector(reciprocal), pauli, atol=1e-6 * np.abs(pauli).max())
    matrices, upper = s2_to_t3(reciprocal), bands(folder / "expected/coherency.tif")
    np.testing.assert_allclose(matrices[10:40, 10:40, [0, 3, 4, 1, 5, 2]], upper, atol=1e-6 * np.abs(upper).max())
    replicated = torch.from_numpy(np.pad(matrices, ((5, 5), (5, 5), (0, 0)), mode="edge"))
    entropy, anisotropy, _ = h_a_alpha(boxcar(replicated, 11)[5:-5, 5:-5])
    expected = bands(folder / "expected/h_alpha_a.tif")
    np.testing.assert_allclose(entropy, expected[..., 0], atol=1e-4)
    np.testing.assert_allclose(anisotropy, expected[..., 2], atol=1e-4)


def test_the_corner_reflector_in_the_nisar_file_is_a_trihedral(real_data):
    scattering = pixels(real_data / "alos1-nisar")
    matrices = s2_to_t3(scattering)
    assert scattering.shape == (100, 50, 4)
    assert divmod(int(span(matrices).nan_to_num().argmax()), 50) == (50, 25)
    assert h_a_alpha(matrices[50, 25]).alpha < 20
    assert cameron(scattering).classes[50, 25] == CameronClass.TRIHEDRAL


def test_manitobas_c3_converts_to_its_t3(real_data):
    t3, c3, c2 = (read_scene(real_data / "manitoba" / name) for name in ("T3", "C3", "C2"))
    assert np.abs(as_matrices(c3).read() - t3.read()).max() < 5e-8
    assert (c2.basis, c2.read().shape) == ("C2", (201, 101, 3))
    assert t3.georeference().transform == pytest.approx((1e-4, 0, -98.1456, 0, -1e-4, 49.7552))


def test_pisar_is_rank_one(real_data):
    scene = read_scene(real_data / "pisar/tsukuba_c3.npy")
    entropy, anisotropy, _ = h_a_alpha(torch.from_numpy(as_matrices(scene).read()))
    assert (scene.basis, scene.shape) == ("C3", (256, 256))
    assert entropy.max() < 1e-4
    assert anisotropy.max() == 0


def test_snaps_dimap(real_data):
    scene = read_scene(real_data / "formats/snap-dimap-c2/slc.dim")
    values, stored = scene.read(), bands(real_data / "formats/snap-dimap-c2/slc.data/C12_imag.img")[..., 0]
    assert scene.pair == ("VH", "VV")
    assert np.isnan(values[..., 0]).mean() == pytest.approx(0.73, abs=0.005)
    np.testing.assert_array_equal(np.nan_to_num(values[..., 2].imag), stored)
    assert scene.georeference().transform == pytest.approx((0.00978256, 0, -10.8709666, 0, -0.00981632, 59.4949624))


def test_matlabs_t6(real_data):
    matrices = pixels(real_data / "formats/matlab/T6HomoArea.mat")
    assert matrices.shape == (47, 47, 6)
    assert torch.linalg.eigvalsh(unpack(matrices.mean((0, 1)))).min() > 0


def test_a_window_of_a_huge_cint16_tiff(real_data):
    scene = read_scene(real_data / "formats/geotiff-cint16")
    assert (scene.shape, scene.channels) == ((13563, 23055), ("VV",))
    assert np.isnan(scene.read(slice(13500, None), slice(23000, None))).sum() == 63 * 55


@pytest.mark.parametrize(
    ("name", "basis", "shape"),
    [
        ("S2-radarsat2", "S2", (1231, 891)),
        ("T6-oberpfaffenhofen", "T3", (1300, 1200)),
        ("Envi-mixed-case", "T3", (256, 256)),
    ],
)
def test_polsarpros_headers(real_data, tmp_path, name, basis, shape):
    for file in (real_data / "formats/polsarpro-headers" / name).iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    elements = ["s11", "s12", "s21", "s22"] if basis == "S2" else m.real_elements(np.eye(3)[None], "T")
    for element in elements:
        sparse(tmp_path / f"{element}.bin", shape[0] * shape[1] * (8 if basis == "S2" else 4))
    scene = read_scene(tmp_path)
    assert (scene.basis, scene.shape) == (basis, shape)


@pytest.mark.parametrize(
    ("product", "size", "shape"), [("mlc", 156_525_600, (11858, 3300)), ("grd", 760_205_256, (11094, 17131))]
)
def test_uavsars_annotation(real_data, tmp_path, product, size, shape):
    file = next((real_data / "formats/uavsar-ann").glob("SanAnd*"))
    (tmp_path / file.name).write_bytes(file.read_bytes())
    for term in ("HHHH", "HVHV", "VVVV", "HHHV", "HHVV", "HVVV"):
        sparse(
            tmp_path / f"SanAnd_05508_10007_005_100114_L090{term}_CX_01.{product}", size * (1 + (term[:2] != term[2:]))
        )
    assert read_scene(tmp_path).shape == shape


def test_alos_2s_headers(real_data, tmp_path):
    with zipfile.ZipFile(next((real_data / "formats/alos2-ceos-headers").iterdir())) as archive:
        archive.extractall(tmp_path)
    assert calibration_factor(next(tmp_path.glob("LED*"))) == -83
    with pytest.raises(InputError, match="13161 × 12870 samples of type IU2"):
        read_scene(tmp_path)


def test_sentinel_1_patches(real_data):
    patches = open_collection(real_data / "s1-patches")
    assert (len(patches), len(patches.classes), patches.channels) == (2550, 8, ("HH",))
    assert (patches.scenes[0], *patches.positions[0]) == ("4312", 11653, 2005)
    assert patches.read([0, -1]).shape == (2, 64, 64, 1)
