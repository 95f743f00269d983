"""Every model, CV-CPKAN's shapes and the projections, on one thread."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.measure import Bench, Cost, cost_of
from polsweep import create_model
from polsweep.config.settings import with_defaults
from polsweep.models.registry import MODELS
from polsweep.nn.backends import formulas_only
from polsweep.nn.baselines.products import linear
from polsweep.training.costs import flops
from polsweep.training.optimizer import adamw

_FORMULAS = "torch formulas"


def _inputs(bench: Bench, *shape: int) -> Tensor:
    torch.manual_seed(0)
    return 0.5 * torch.randn(*shape, dtype=torch.complex64, device=bench.device)


def sgemm_rate(device: str) -> float:
    """Floating-point operations a second. Torch's BLAS leaves half of some processors idle, so oneDNN may give it."""
    side = 1024 if device == "cpu" else 8192
    matrix = torch.randn(side, side, device=device)
    products = (partial(multiply, matrix, matrix) for multiply in (torch.matmul, linear))
    return 2 * side**3 / min(cost_of(work, device).seconds for work in products)


def _training_cost(model: nn.Module, z: Tensor, optimizer: torch.optim.Optimizer | None = None) -> Cost:
    """Of forward, backward and AdamW: ours, unless another `optimizer` is given."""
    optimizer = optimizer or adamw(model.to(z.device), 0.01)
    for group in optimizer.param_groups:
        group["lr"] = 1e-5

    def step() -> None:
        optimizer.zero_grad()
        model(z).abs().square().mean().backward()
        optimizer.step()

    model.train()
    return cost_of(step, z.device.type)


def _costs(model: nn.Module, z: Tensor, is_ours: bool = True) -> tuple[Cost, Cost]:
    training = _training_cost(model, z, None if is_ours else torch.optim.AdamW(model.to(z.device).parameters()))
    with torch.no_grad():
        return training, cost_of(partial(model.eval(), z), z.device.type)


def _peer(name: str, model: nn.Module) -> tuple[str, nn.Module, float]:
    """Its name, the network, and how many times as fast ours is to train."""
    from baseline_reference import TWINS, twin_of

    if name == "cv-cpkan":
        from benchmarks.kan_peer import InkanCpkan

        return "inkan", InkanCpkan(), 10
    return ("complex64 layers", twin_of(name, model), 2) if name in TWINS else (_FORMULAS, model, 0)


def _svm(bench: Bench, model: Any) -> None:
    from sklearn.svm import SVC

    count = 8000 if bench.large else 2000
    labels = torch.arange(count) % 15
    z = _inputs(bench, count, 6, 1, 1).cpu() + labels[:, None, None, None] / 4
    rows, peer = torch.cat([z.real, z.imag[:, 3:]], 1).flatten(1).numpy(), SVC()
    ours = cost_of(lambda: model.fit(z, labels)), cost_of(lambda: model(z))
    theirs = cost_of(lambda: peer.fit(rows, labels)), cost_of(lambda: peer.predict(rows))
    for kind, own, other in zip(("fit", "eval"), ours, theirs, strict=True):
        bench.say(f"{'svm':12} {kind:5} {count:4} {count / own.seconds:7.0f}/s {own.beside('scikit-learn', other)}")


def models(bench: Bench) -> None:
    peak = sgemm_rate(bench.device)
    bench.say(f"SGEMM: {peak / 1e9:.0f} GFLOP/s. Shares count plain convolutions and products, thrice in training.")
    for name, entry in MODELS.items():
        task = entry.tasks[0]
        recipe = with_defaults({"task": task, "model": name})
        size, channels = recipe["data"]["patch_size"] or 96, 6 if task == "pixel" else 4
        batch = (recipe["train"].get("batch_size", 32) if task == "pixel" else 2) * (4 if bench.large else 1)
        classes, diagonal = None if task == "reconstruction" else 15, 3 * (task == "pixel")
        model = create_model(name, in_channels=channels, num_classes=classes, patch_size=size, real_channels=diagonal)
        if entry.is_fitted:
            _svm(bench, model)
            continue
        z, (peer_name, peer, goal) = _inputs(bench, batch, channels, size, size), _peer(name, model)
        ours = _costs(model, z)
        with formulas_only() if peer_name == _FORMULAS else nullcontext():
            theirs = _costs(peer, z, is_ours=False)
        for kind, passes, own, other in zip(("train", "eval"), (3, 1), ours, theirs, strict=True):
            share = passes * flops(model, z) * batch / own.seconds / peak
            needed = goal if kind == "train" or name == "cv-cpkan" else 0
            is_lean = name != "cv-cpkan" or 4 * own.mib <= other.mib
            line = f"{name:12} {kind:5} {batch:4} {batch / own.seconds:7.1f}/s {own.beside(peer_name, other)}"
            bench.say(f"{line} | {share:.0%} of SGEMM", other.seconds >= needed * own.seconds and is_lean)


def shapes(bench: Bench) -> None:
    from benchmarks.kan_peer import InkanCpkan

    singles = [(16, grid, 3) for grid in (3, 7, 10)] + [(16, 5, 1), (16, 5, 5), (8, 5, 3), (13, 5, 3), (32, 5, 3)]
    for size, grid, kernel in product((8, 32), (3, 10), (1, 5)) if bench.large else singles:
        options = {"patch_size": size, "grid_size": grid, "kernel_size": kernel}
        z = _inputs(bench, 8 if size > 16 else 32, 6, size, size)
        ours = _costs(create_model("cv-cpkan", in_channels=6, num_classes=15, **options), z)
        # Past its limit of recompilations, torch would run the peer uncompiled.
        with torch._dynamo.config.patch(recompile_limit=256):
            theirs = _costs(InkanCpkan(**options), z, is_ours=False)
        for kind, own, other in zip(("train", "eval"), ours, theirs, strict=True):
            line = f"patch {size:2} grid {grid:2} kernel {kernel} {kind:5} {len(z) / own.seconds:7.0f}/s"
            bench.say(f"{line} {own.beside('inkan', other)}", other.seconds >= 5 * own.seconds)


def projections(bench: Bench) -> None:
    from polsweep.nn.projections import MeanSoftmax, Mlp, Norm, PolyDec, ProductSoftmax

    z = _inputs(bench, 64 if bench.large else 4, 48, 48, 32).permute(0, 3, 1, 2).requires_grad_()
    kinds: dict[str, Callable[[], Any]] = {
        "norm": Norm,
        "polydec": lambda: PolyDec(5),
        "mlp": lambda: Mlp((8, 16, 8)),
        "msoftmax": MeanSoftmax,
        "psoftmax": ProductSoftmax,
    }
    for name, build in kinds.items():
        projection = build().to(bench.device)

        def step(projection: Any = projection) -> None:
            projection.combine(projection.pooled(z)).sum().backward()

        ours = cost_of(step, bench.device)
        with formulas_only():
            bench.say(f"{name:9} forward and backward {ours.beside(_FORMULAS, cost_of(step, bench.device))}")
