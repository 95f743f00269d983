"""What `submit` sends through Ray's own client, to a stand-in for the dashboard. tests/cluster uses the real one."""

import io
import json
import os
import secrets
from http.server import BaseHTTPRequestHandler
from zipfile import ZipFile

import pytest

from campaigns import write_job
from loopback import serving
from polsweep.campaign.execution.ray_session import ray
from polsweep.campaign.execution.submission import submit
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan

RAYS_LIMIT = ray._private.ray_constants.DASHBOARD_CLIENT_MAX_SIZE


@pytest.fixture(autouse=True)
def token():
    # Ray remembers the first token that it reads, so it stays for the tests that start Ray in this process.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


def submitted(folder, sizes, limit=RAYS_LIMIT, status=200, labels="labels.png"):
    """Submit a scene of files with those sizes. Return the names that arrived, and what was left behind."""
    names = []

    class Dashboard(BaseHTTPRequestHandler):
        def answer(self, code, content=()):
            self.send_response(code)
            self.end_headers()
            self.wfile.write(json.dumps(dict(content)).encode())

        def body(self):
            return self.rfile.read(int(self.headers["Content-Length"]))

        def do_GET(self):
            self.answer(200 if self.path == "/api/version" else 404, {"ray_version": ray.__version__})

        def do_PUT(self):
            package = self.body()
            names.extend(ZipFile(io.BytesIO(package)).namelist())
            self.answer(413 if len(package) >= limit else status)

        def do_POST(self):
            self.body()
            self.answer(200, {"job_id": "job", "submission_id": "job"})

    (folder / "T3").mkdir()
    for name, size in sizes.items():
        with (folder / "T3" / name).open("wb") as file:
            file.write(b"*.bin\n")
            file.truncate(size)
    plan = Plan(load_job(write_job(folder, {"data": {"path": "T3", "labels": labels}})))
    (folder / labels).touch()
    with serving(Dashboard) as host:
        return names, submit(plan, f"http://{host}", folder / "out")[1]


@pytest.mark.parametrize(("size", "travels"), [(RAYS_LIMIT - 2**21, True), (RAYS_LIMIT - 99, False), (2**28, False)])
def test_a_scene_travels_if_ray_takes_it_and_is_otherwise_left_to_the_cluster(tmp_path, size, travels):
    names, left_behind = submitted(tmp_path, {"T11.bin": size})
    assert {"job.yaml", "files/0/labels.png"} <= set(names)
    assert ("files/0/T3/T11.bin" in names) == travels
    assert left_behind == ({} if travels else {str(tmp_path / "T3"): "Ray lets a job bring 100 MiB in all"})


def test_the_names_of_many_small_files_count_too(tmp_path):
    sizes = {f"{number:0200}": 0 for number in range(3000)} | {"T11.bin": RAYS_LIMIT - 2**20 - 99}
    assert list(submitted(tmp_path, sizes)[1]) == [str(tmp_path / "T3")]


def test_a_shapefiles_side_files_travel(tmp_path):
    parts = {"fields.shp", "fields.shx", "fields.DBF", "fields.prj", "fields.cpg"}
    for name in (*parts, "roads.dbf"):
        (tmp_path / name).touch()
    names = submitted(tmp_path, {"T11.bin": 9}, labels="fields.shp")[0]
    assert {name.removeprefix("files/0/") for name in names} == {*parts, "T3/T11.bin", "job.yaml", "out.txt"}


def test_a_scene_that_git_ignores_travels(tmp_path):
    assert "files/0/T3/T11.bin" in submitted(tmp_path, {".gitignore": 6, "T11.bin": 9})[0]


@pytest.mark.parametrize(
    ("server", "advice"),
    [({"limit": 999}, "too large"), ({"status": 403}, "RAY_AUTH_TOKEN"), ({"status": 500}, "It answers, but failed")],
)
def test_a_refusal_is_not_blamed_on_an_address_that_answers(tmp_path, server, advice):
    with pytest.raises(InputError, match=advice) as error:
        submitted(tmp_path, {"T11.bin": 9999}, **server)
    assert "address" not in str(error.value)
