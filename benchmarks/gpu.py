"""Every model through the real loop on a GPU: by plain steps, by graphs, and side by side. The data is simulated."""

import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.measure import Bench, cost_of
from polsweep.campaign.execution.worker import Worker
from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.models.registry import MODELS
from polsweep.records.run_folder import RunFolder
from polsweep.training.loop import Run
from polsweep.training.spec import RunSpec

_SIDE_BY_SIDE = 8
# The graph of the last, shorter batch is captured in the second epoch.
_WARM_EPOCHS, _TIMED_EPOCHS = 2, 3
_PIXELS = {
    "data": {"simulate": {"height": 750, "width": 1024, "classes": 8}},
    "split": {"kind": "random", "train": 0.003, "val": 0.0015, "test": 0.001},
}
_TILES = {
    "data": {"simulate": {"height": 1024, "width": 1024, "basis": "S2", "field_size": 60}},
    "split": {"kind": "random"},
}
CASES: dict[str, dict[str, Any]] = {
    **{
        name: _PIXELS | {"model": {"name": name}}
        for name, entry in MODELS.items()
        if "pixel" in entry.tasks and not entry.is_fitted
    },
    "unet": _TILES | {"task": "segmentation"},
    "unet, APS": _TILES | {"task": "segmentation", "model": {"sampling": "aps"}},
    "autoencoder": _TILES | {"task": "reconstruction"},
}
# The package of each peer, and how many times as fast ours is to train: alone, and side by side.
_PEERS = {"cv-cpkan": ("inkan", 25, 60), "unet": ("torchcvnn", 25, 0)}


class _Rates(NamedTuple):
    """Training samples a second: within the first run's steps, and of all runs over their whole epochs."""

    steps: float
    epochs: float
    runs: int


def _spec(factory: SpecFactory, case: str, seed: int = 0, epochs: int = 100) -> RunSpec:
    """Return a run in a folder of its own, so that it starts afresh."""
    spec = factory.make(RunSettings(**CASES[case], seed=seed, train={"epochs": epochs, "patience": None}), False)
    factory.prepare_folder(spec)
    folder = Path(mkdtemp(dir=str(spec.folder.path)))
    (folder / "config.json").write_bytes((spec.folder.path / "config.json").read_bytes())
    return replace(spec, folder=RunFolder(folder))


def _rates(group: list[RunSpec], device: str) -> _Rates:
    worker, ends = Worker(device), []
    for epoch in range(_WARM_EPOCHS + _TIMED_EPOCHS):
        step = worker.advance([] if epoch else group)
        ends.append(time.perf_counter())
        if step.ended or step.notices:
            raise RuntimeError(f"A run ended early, or gave something up: {step.ended} {step.notices}")
    worker.close()
    items, timed = _TIMED_EPOCHS * len(group[0].split.train), group[0].folder.training()[0][_WARM_EPOCHS:]
    in_steps, in_all = sum(epoch["train_seconds"] for epoch in timed), ends[-1] - ends[_WARM_EPOCHS - 1]
    return _Rates(items / in_steps, len(step.advanced) * items / in_all, len(step.advanced))


def _peer_rate(case: str, spec: RunSpec, device: str) -> float:
    """Return the samples a second of the peer's bare step, at the run's batch."""
    settings, channels = spec.settings, len(spec.data.channels)
    if case == "cv-cpkan":
        from benchmarks.kan_peer import InkanCpkan

        peer = InkanCpkan().to(device)
    else:
        from benchmarks.unet_peer import TorchcvnnUnet

        options = settings.model_options
        peer = TorchcvnnUnet(channels, len(spec.data.classes), options.width, options.depth).to(device)
    size, optimizer = settings.data.patch_size, torch.optim.AdamW(peer.parameters(), lr=1e-5)
    z = 0.5 * torch.randn(settings.train.batch_size, channels, size, size, dtype=torch.complex64, device=device)

    def step() -> None:
        optimizer.zero_grad()
        peer(z).abs().square().mean().backward()
        optimizer.step()

    return len(z) / cost_of(step, device).seconds


def time_training(bench: Bench, factory: SpecFactory, case: str, device: str) -> None:
    plain = _rates([replace(_spec(factory, case), allows_graphs=False)], device)
    alone = _rates([spec := _spec(factory, case)], device)
    group = [_spec(factory, case, seed) for seed in range(_SIDE_BY_SIDE)]
    together = _rates([replace(each, split=replace(each.split, val=each.split.val[:0])) for each in group], device)
    bench.say(
        f"{case:13} plain {plain.steps:7.0f}/s | graphs {alone.steps:7.0f}/s, with validation and checkpoints "
        f"{alone.epochs:7.0f}/s | {together.runs} side by side, with checkpoints {together.epochs:7.0f}/s"
    )
    if case not in _PEERS:
        return
    package, goal, joint_goal = _PEERS[case]
    if not find_spec(package):
        bench.say(f"{'':13} its peer needs {package}")
        return
    peer = _peer_rate(case, spec, device)
    line = f"{'':13} {package} {peer:.0f}/s | {alone.steps / peer:.1f}×, side by side {together.epochs / peer:.1f}×"
    bench.say(line, alone.steps >= goal * peer and together.epochs >= joint_goal * peer)


def time_map(bench: Bench, factory: SpecFactory, case: str, device: str) -> None:
    from polsweep.inference.adaptation import Corrections, scene_of_array
    from polsweep.inference.ensemble import load_ensemble
    from polsweep.inference.prediction import predict_map

    spec = replace(_spec(factory, case, epochs=1), test=True)
    Run(spec, device).finish()
    model, (height, width) = load_ensemble(spec.folder.path), spec.data.labels.shape
    scene = scene_of_array(model.layers, np.asarray(spec.data.values[:height, :width]))
    cost = cost_of(
        lambda: predict_map(model, scene, bench.scratch / "map.tif", device, Corrections(force=True)), device
    )
    bench.say(f"{case:13} a map of {height}×{width} pixels {cost}")


def gpu(bench: Bench) -> None:
    if not torch.cuda.is_available():
        bench.say("Torch has no GPU, so nothing is timed.")
        return
    device, factory = "cuda" if bench.device == "cpu" else bench.device, SpecFactory(bench.scratch, 1)
    torch.cuda.set_device(torch.device(device).index or 0)
    bench.say(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Training samples a second, default batches.")
    for case in CASES:
        try:
            time_training(bench, factory, case, device)
        except RuntimeError as error:
            bench.say(f"{case:13} {error}", meets_goal=False)
    if not find_spec("rasterio"):
        bench.say("Maps need rasterio.")
        return
    for case in ("cv-cpkan", "multiview", "unet"):
        time_map(bench, factory, case, device)
