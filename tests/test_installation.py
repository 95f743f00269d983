"""The digest of the source, on copies of the package."""

import runpy
import shutil
from pathlib import Path

import pytest

import polsweep
from polsweep.installation import source_digest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(polsweep.__file__).parent, tmp_path / ".venv" / "polsweep", ignore=ignored)


def digest_of(package):
    return runpy.run_path(str(package / "installation.py"))["source_digest"]()


def test_the_digest_ignores_the_place_the_line_ends_and_what_is_not_source(package):
    for file in [*package.rglob("*.py"), *package.rglob("*.html")]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    for folder in ("jobs", "search_spaces"):
        shutil.copytree(ROOT / folder, package / folder)
    for name in ("__pycache__/api.cpython-311.pyc", ".ipynb_checkpoints/api.py", "._api.py", "api.py~", "jobs/net.py"):
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_bytes(b"\xff")
    assert digest_of(package) == source_digest()


def test_any_edit_of_the_source_changes_the_digest(package):
    digests = [digest_of(package)]
    for name in ("nn/cpu/__init__.py", "reporting/page.html", "new.py"):
        with (package / name).open("a") as file:
            file.write(" ")
        digests.append(digest_of(package))
    (package / "new.py").rename(package / "newer.py")
    assert len({*digests, digest_of(package)}) == 5
