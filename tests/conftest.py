import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

JOIN = """
import os, sys, torch
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", store=torch.distributed.FileStore(file, 2), rank=rank, world_size=2)
"""
TRAIN = """
import sys
sys.path[:0] = path
from campaigns import start_run
start_run(*arguments).finish()
"""


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("POLSWEEP_DATA"):
        pytest.skip("set POLSWEEP_DATA to the folder of real scenes")
    return Path(os.environ["POLSWEEP_DATA"])


@pytest.fixture(params=["kernels", "formula"])
def both_paths(request):
    """Runs a test on the CPU kernels, and on the torch formulas that serve GPUs and machines without Numba."""
    from polsweep.nn.backends import formulas_only

    with formulas_only() if request.param == "formula" else nullcontext():
        yield


@pytest.fixture(scope="session")
def two_workers(tmp_path_factory):
    """`start_run` under real DDP, in two processes that all tests share. It returns the finished run."""
    from campaigns import start_run

    pool = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with pool() as first, pool() as second:

        def on_both(script, **names):
            futures = [each.submit(exec, script, names | {"rank": rank}) for rank, each in enumerate([first, second])]
            for future in futures:
                future.result(timeout=300)

        def train(*arguments):
            on_both(TRAIN, path=sys.path, arguments=arguments)
            return start_run(*arguments, workers=2)

        on_both(JOIN, file=str(tmp_path_factory.mktemp("ddp") / "rendezvous"))
        yield train


@pytest.fixture
def polsweep(tmp_path, monkeypatch):
    """Runs a command in `tmp_path` and returns what it prints. Bad input raises `InputError`."""
    from typer.testing import CliRunner

    from polsweep.cli.app import app

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture(scope="session")
def farm_campaign(tmp_path_factory):
    """A finished campaign of two seeds and three folds, and its farm. Tests leave it as it is."""
    import farms
    from campaigns import run_job

    folder = tmp_path_factory.mktemp("farm")
    home = farms.farm(folder)
    run_job(folder, {"data": home.data}, farms.JOB)
    return folder / "out", home


@pytest.fixture(scope="session")
def other_farm(tmp_path_factory):
    """A farm far from `farm_campaign`'s, which also has water."""
    import farms

    return farms.farm(tmp_path_factory.mktemp("other"), (6, 6), seed=1, covers=farms.COVERS, corner=(0, 900))
