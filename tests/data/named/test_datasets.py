"""Named data sets, on miniatures that a server on the loopback interface hands out."""

import hashlib
import re
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

import miniatures as m
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.named.datasets import DATASETS
from polsweep.data.named.fetch import fetch
from polsweep.data.source import SceneSource
from polsweep.errors import InputError

S = m.random_scattering()
NUMBERS = np.uint8(np.arange(13 * 9).reshape(13, 9) // 40 + 1)


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POLSWEEP_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """San Francisco, with its files swapped for a miniature's; and the folder that they are served from."""
    folder, real = m.t3_folder(tmp_path / "server/T3", S).parent, DATASETS["san-francisco"]
    Image.fromarray(NUMBERS).save(folder / real.labels)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        dataset = replace(
            real,
            shape=NUMBERS.shape,
            urls={file: f"http://127.0.0.1:{server.server_port}/{file}" for file in real.urls},
            checksums={file: hashlib.sha256((folder / file).read_bytes()).hexdigest() for file in real.checksums},
        )
        monkeypatch.setitem(DATASETS, real.name, dataset)
        yield dataset, folder
        server.shutdown()


def test_a_fetched_data_set_loads_and_is_not_fetched_twice(served):
    dataset, _ = served
    with pytest.raises(InputError, match="polsweep fetch san-francisco"):
        load_labelled_scene(SceneSource(name=dataset.name))
    downloads = []
    fetch(dataset, downloads.append)
    fetch(dataset, downloads.append)
    scene = load_labelled_scene(SceneSource(name=dataset.name, classes={2: "hills"}))
    assert len(downloads) == 10
    np.testing.assert_allclose(scene.values[:, :], m.packed(m.coherency(S)), rtol=1e-6)
    assert [(entry.name, entry.colour) for entry in scene.classes[:2]] == [
        ("bare soil", "#00ffff"),
        ("hills", "#ffff00"),
    ]


@pytest.mark.parametrize(
    ("spoil", "message"), [(lambda f: f.write_text("x"), "checksum differs"), (lambda f: f.unlink(), "404")]
)
def test_a_bad_download_leaves_no_file_and_can_be_resumed(served, spoil, message):
    dataset, folder = served
    content = (folder / "T3/T12_real.bin").read_bytes()
    spoil(folder / "T3/T12_real.bin")
    with pytest.raises(InputError, match=f"T12_real.bin.*{message}"):
        fetch(dataset)
    assert sorted(file.name for file in (dataset.folder / "T3").iterdir()) == ["T11.bin", "T12_imag.bin"]
    (folder / "T3/T12_real.bin").write_bytes(content)
    fetch(dataset)
    assert (dataset.folder / "T3/T12_real.bin").read_bytes() == content


def test_a_users_own_file_is_neither_replaced_nor_taken_for_the_real_one(served):
    dataset, _ = served
    dataset.folder.mkdir(parents=True)
    (dataset.folder / dataset.labels).write_text("mine")
    with pytest.raises(InputError, match="checksum differs"):
        fetch(dataset)
    assert (dataset.folder / dataset.labels).read_text() == "mine"


@pytest.mark.parametrize(
    "dataset", [dataset for dataset in DATASETS.values() if not dataset.urls], ids=lambda d: d.name
)
def test_the_others_say_where_to_get_them_and_where_to_put_them(dataset):
    with pytest.raises(InputError, match=f"Download .* in {re.escape(str(dataset.folder))}"):
        fetch(dataset)


def test_sources_are_pinned_to_commits():
    urls = [url for dataset in DATASETS.values() for url in dataset.urls.values()]
    assert len(urls) == 20
    assert all(re.fullmatch(r"https://raw.githubusercontent.com/[^/]+/[^/]+/[0-9a-f]{40}/.+", url) for url in urls)


def test_polsf_is_a_window_of_the_alos_2_scene_with_its_labels_flipped(monkeypatch):
    dataset = replace(DATASETS["polsf"], checksums={}, labelled_window=(slice(1, 12), slice(2, 7)))
    monkeypatch.setitem(DATASETS, "polsf", dataset)
    Image.fromarray(NUMBERS[1:12, 2:7][::-1]).save(m.ceos(dataset.folder, S) / dataset.labels)
    scene = load_labelled_scene(SceneSource(name="polsf"))
    np.testing.assert_array_equal(scene.labels + 1, NUMBERS[1:12, 2:7])
    np.testing.assert_allclose(scene.values[:, :], m.packed(m.coherency(S))[1:12, 2:7], atol=2)
