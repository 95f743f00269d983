"""The reader that docs/readers.md shows, added as that page says."""

import ast
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import miniatures as m
from polsweep.data import readers
from polsweep.data.readers import read_scene, registry
from polsweep.errors import InputError

PAGE = (Path(__file__).parents[3] / "docs/readers.md").read_text()
HEADER, READER, LINE = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
S = m.random_scattering((30, 20))[..., :2]


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "slc.py").write_text(READER)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "READERS", [*registry.READERS, *ast.literal_eval(LINE.strip())])
    m.npy(tmp_path / "site/labels.npy", np.ones((30, 20)))
    (tmp_path / "site/site.json").write_text(HEADER)
    np.moveaxis(S, -1, 0).tofile(tmp_path / "site/site.slc")
    yield tmp_path / "site/site.slc"
    sys.modules.pop("polsweep.data.readers.slc", None)


def test_the_new_format_is_read_from_its_file_or_its_folder(site, polsweep):
    for path in (site, site.parent):
        np.testing.assert_array_equal(read_scene(path).read(), S)
    assert re.search(r"SLC\n.*VV, then VH.*EPSG:32631", polsweep("inspect", site), re.DOTALL)


def test_messages_know_the_new_format(site):
    with pytest.raises(InputError, match=r"not known.* SLC \(\.slc\)"):
        read_scene(site.with_suffix(".json"))
    with pytest.raises(InputError, match=r"'bands' applies to .*GeoTIFF, MATLAB, NumPy\. Remove"):
        read_scene(site, bands=["HH", "HV"])
    site.write_bytes(b"short")
    with pytest.raises(InputError, match=r"Cannot read .*site\.slc"):
        read_scene(site)


@pytest.mark.parametrize("inner", ["", "scene.dim", "scene.data", "scene.data/T11.img", "scene.data/T11.hdr"])
def test_any_part_of_a_dimap_product_stands_for_it(tmp_path, inner):
    m.dimap(tmp_path, m.real_elements(m.coherency(m.random_scattering()), "T"))
    assert read_scene(tmp_path / inner).format == "BEAM-DIMAP"
