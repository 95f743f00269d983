"""Choosing a device where torch counts cards that it cannot use, and running on other releases of torch."""

import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from campaigns import start_run
from polsweep.cli.scene_options import prepare_device
from polsweep.errors import InputError

ROOT = Path(__file__).parents[2]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)."
OLD_CARD = "CUDA error: no kernel image is available for execution on the device"


def install_cards(monkeypatch, *problems):
    """Make torch count a card for each problem, and raise that when the card is used."""
    ones = torch.ones

    def on_card(*size, device):
        if problem := problems[torch.device(device).index]:
            raise RuntimeError(f"{problem}\nMore advice.")
        return ones(*size)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(problems))
    monkeypatch.setattr(torch, "ones", on_card)


@pytest.mark.parametrize(
    ("problems", "chosen"),
    [([], "cpu"), ([OLD_DRIVER] * 2, "cpu"), ([OLD_CARD], "cpu"), ([OLD_CARD, None], "cuda:1"), ([None] * 2, "cuda:0")],
)
def test_auto_takes_the_first_card_that_works_or_the_cpu(monkeypatch, capsys, problems, chosen):
    install_cards(monkeypatch, *problems)
    assert prepare_device("auto") == chosen
    assert [line.partition("out: ")[2] for line in capsys.readouterr().err.splitlines()] == list(filter(None, problems))


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_a_card_that_is_asked_for_and_does_not_work_is_an_error(monkeypatch, name):
    install_cards(monkeypatch, OLD_DRIVER)
    with pytest.raises(InputError, match="too old"):
        prepare_device(name)


def test_a_clusters_own_torch_is_accepted_and_ours_is_pinned():
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (accepted,) = [each.specifier for each in required if each.name == "torch"]
    assert list(accepted.filter(["2.10.0", "2.11.0+cu128", "2.14.1"])) == ["2.11.0+cu128", "2.14.1"]
    (pinned,) = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith("torch==")]
    assert pinned.removeprefix("torch==") in accepted


def test_ddp_gets_no_argument_that_torch_2_11_lacks(tmp_path, monkeypatch):
    class OfTorch211:
        def __init__(self, module, broadcast_buffers=True, find_unused_parameters=False):
            self.broadcast_buffers = broadcast_buffers

    monkeypatch.setattr("polsweep.training.loop.DistributedDataParallel", OfTorch211)
    monkeypatch.setattr("polsweep.training.workers.count", lambda: 2)
    assert start_run(tmp_path).step.replicated.broadcast_buffers is False


def test_the_installed_torch_stops_sharing_buffers_when_told_so(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr("polsweep.training.workers.count", lambda: 2)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        run = start_run(tmp_path, {"model": {}})
        assert list(run.model.buffers()) and not run.step.replicated.will_sync_module_buffers()
    finally:
        torch.distributed.destroy_process_group()
