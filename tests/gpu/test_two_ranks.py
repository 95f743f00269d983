"""Two ranks on a card each train as one worker does. The same test runs on CPUs, with Gloo."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from card_runs import curve, spec_of
from polsweep.training.loop import Run

RANK = """
import os, pickle, sys, torch
path, file, store, backend, rank = sys.argv[1:]
sys.path[:0] = path.split(os.pathsep)
os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
device = f"cuda:{rank}" if backend == "nccl" else "cpu"
if backend == "nccl":
    torch.cuda.set_device(device)
torch.distributed.init_process_group(backend, store=torch.distributed.FileStore(store, 2), rank=int(rank), world_size=2)
from polsweep.training.loop import Run
with open(file, "rb") as stored:
    for spec in pickle.load(stored):
        Run(spec, device).finish()
torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize(
    "backend", [pytest.param("gloo", marks=pytest.mark.slow), pytest.param("nccl", marks=pytest.mark.gpu)]
)
def test_two_ranks_train_as_one_worker_does(tmp_path, backend):
    if backend == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs a card for each rank")
    # Neither model draws random numbers, which differ between ranks.
    changes = {"train.precision": "full-float32", "train.epochs": 2}
    specs = [spec_of(tmp_path, job, changes) for job in ("cv-cpkan", "unet-aps")]
    (tmp_path / "specs").write_bytes(pickle.dumps(specs))
    command = [sys.executable, "-c", RANK, os.pathsep.join(sys.path), tmp_path / "specs", tmp_path / "store", backend]
    ranks = [subprocess.Popen([*command, rank]) for rank in "01"]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for number, spec in enumerate(specs):
        alone = replace(spec, folder=type(spec.folder)(tmp_path / f"alone-{number}"))
        Run(alone, "cuda" if backend == "nccl" else "cpu").finish()
        losses = [[epoch["train_loss"] for epoch in curve(each)] for each in (spec, alone)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-3)
        assert spec.folder.result().trained_with["steps"] == "plain"
