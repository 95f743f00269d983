"""Replayed steps give what plain steps give, and what cannot be replayed is not."""

from unittest.mock import patch

import pytest
import torch

from card_runs import JOBS, assert_same_results, curve, spec_of
from polsweep.errors import GpuStateError
from polsweep.inference.checkpoint import load_predictor
from polsweep.training import streams
from polsweep.training.loop import Run

QUICK = ("cv-cpkan", "multiview")
# Torch sums some gradients of the baselines in an order that varies, so only these must repeat exactly on a card.
EXACT = (*QUICK, "unet", "clipped-and-flipped", "unet-aps", "autoencoder", "image", "self-trained", "full-float32")
USERS_CODE = """
import torch

from polsweep.models.protocol import declare


class Undeclared(torch.nn.Module):
    def __init__(self, in_channels, num_classes, flaw: str = ""):
        super().__init__()
        self.head, self.flaw, self.calls, self.epoch = torch.nn.Linear(in_channels, num_classes), flaw, 0, 0
        self.register_buffer("scale", torch.ones(()))

    def apply_epoch_settings(self, settings):
        self.epoch = settings["epoch"]
        if self.flaw == "rebinds between epochs":
            self.scale = self.scale * 2

    def forward(self, z):
        x = torch.nn.functional.dropout(z.real.mean((2, 3)), 0.2, self.training) * self.scale
        if self.training and self.flaw == "reads":
            x = x / float(x.abs().max())
        if self.training and self.flaw == "counts":
            self.calls += 1
            x = x * self.calls
        if self.training and self.flaw == "rebinds":
            self.scale = self.scale * 1.1
        if self.flaw == "follows the epoch":
            x = x * self.epoch
        return self.head(x)


@declare(is_graph_safe=True)
class Declared(Undeclared):
    pass


def undeclared(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")


@declare(is_graph_safe=True)
def declared(logits, labels):
    return undeclared(logits, labels)
"""


def trained(spec, device):
    run = Run(spec, device)
    run.finish()
    run.close()
    return run


def with_and_without_graphs(tmp_path, device, job, changes=()):
    return [trained(spec_of(tmp_path, job, changes, allows_graphs=each), device) for each in (True, False)]


def users(tmp_path, name="Declared", flaw="", loss="declared"):
    (file := tmp_path / "own.py").write_text(USERS_CODE)
    return {"model": {"name": f"{file}:{name}", "flaw": flaw}, "train.loss": f"{file}:{loss}"}


@pytest.mark.parametrize("job", [pytest.param(job, marks=() if job in QUICK else pytest.mark.slow) for job in JOBS])
def test_graphs_give_the_results_of_plain_steps(tmp_path, device, job):
    replayed, plain = with_and_without_graphs(tmp_path, device, job)
    assert replayed.notices == []
    assert [run.result.trained_with["steps"] for run in (replayed, plain)] == ["graphs", "plain"]
    if device == "cpu" or job in EXACT:
        assert_same_results(replayed.spec, plain.spec)
    else:
        losses = [[epoch["train_loss"] for epoch in run.history] for run in (replayed, plain)]
        assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_once_warm_no_step_or_validation_runs_the_models_python(tmp_path, device):
    run = Run(spec_of(tmp_path, "mlp"), device)
    run.advance(), run.advance()
    with patch.object(run.model, "forward", side_effect=AssertionError):
        run.advance()
    assert len({epoch["train_loss"] for epoch in run.history}) == len({epoch["val_loss"] for epoch in run.history}) == 3


@pytest.mark.parametrize(
    "job", ["haar-cnn", *(pytest.param(job, marks=pytest.mark.slow) for job in ("cv-cpkan", "self-trained", "unet"))]
)
def test_a_run_resumes_exactly(tmp_path, device, job):
    whole, interrupted = trained(spec_of(tmp_path, job), device), Run(spec_of(tmp_path, job), device)
    interrupted.advance(), interrupted.advance()
    assert_same_results(trained(interrupted.spec, device).spec, whole.spec)


def test_a_run_moves_between_a_card_and_a_cpu(tmp_path, on_card):
    job = "cv-cpkan", {"train.precision": "full-float32"}  # Its complex head takes the AdamW that is not fused.
    moved, stayed = spec_of(tmp_path, *job), trained(spec_of(tmp_path, *job), "cpu").spec
    with on_card() as device:
        Run(moved, device).advance()
    Run(moved).advance()
    with on_card() as device:
        trained(moved, device)
    losses = [[epoch["train_loss"] for epoch in curve(spec)] for spec in (moved, stayed)]
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)
    assert all(each.is_cpu for each in load_predictor(moved.folder.path).model.parameters())


@pytest.mark.parametrize("count", [None, 37], ids=["in place", "of another size"])
def test_graphs_follow_a_replaced_training_set(tmp_path, device, count):
    specs = [spec_of(tmp_path, "mlp", {"train.epochs": 5}, allows_graphs=each) for each in (True, False)]
    for spec in specs:
        run = Run(spec, device)
        run.advance(), run.advance()
        items = torch.arange(count or len(run.task.training_set), device=device)
        run.task.training_set.replace(items, items % 2)
        run.finish()
    assert_same_results(*specs)


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ({}, "graphs"),
        ({"flaw": "rebinds between epochs"}, "graphs"),
        ({"name": "Undeclared", "flaw": "follows the epoch"}, "plain"),
        ({"loss": "undeclared"}, "plain"),
        ({"flaw": "reads"}, "plain (called a synchronizing CUDA operation"),
        ({"flaw": "rebinds"}, "plain (it replaces a tensor"),
    ],
)
def test_a_users_code_is_replayed_only_if_it_says_so_and_passes_the_check(tmp_path, device, code, path):
    run, plain = with_and_without_graphs(tmp_path, device, "mlp", users(tmp_path, **code))
    assert run.result.trained_with["steps"].startswith(path)
    assert len(run.notices) == ("(" in path)
    assert_same_results(run.spec, plain.spec)


def test_a_number_that_changes_with_each_step_fails_the_check(tmp_path, device):
    run = trained(spec_of(tmp_path, "mlp", users(tmp_path, flaw="counts")), device)
    assert run.result.trained_with["steps"].startswith("plain (its replay gives other")


def test_a_graph_freezes_a_python_number(tmp_path, device):
    """This is why a model has to declare itself, and it shows that the stand-in can tell."""
    run, plain = with_and_without_graphs(tmp_path, device, "mlp", users(tmp_path, flaw="follows the epoch"))
    assert curve(run.spec)[0] == curve(plain.spec)[0]
    assert curve(run.spec)[1]["train_loss"] != curve(plain.spec)[1]["train_loss"]


@pytest.mark.parametrize(("precision", "uses_tf32"), [("float32", True), ("full-float32", False)])
def test_only_full_float32_forbids_tf32_and_only_within_its_run(tmp_path, device, precision, uses_tf32):
    run, seen, cudnn = (
        Run(spec_of(tmp_path, "mlp", {"train.precision": precision}), device),
        set(),
        torch.backends.cudnn,
    )
    run.model.register_forward_pre_hook(lambda *_: seen.add((cudnn.allow_tf32, cudnn.deterministic)))
    run.advance()
    assert seen == {(uses_tf32, True)}
    assert (cudnn.allow_tf32, cudnn.deterministic) == (True, False)


def test_a_failed_capture_calls_for_a_new_process_in_which_the_run_ends_as_it_would_have(tmp_path, card):
    run, whole = Run(spec_of(tmp_path, "mlp")), trained(spec_of(tmp_path, "mlp"), "cpu")
    run.advance()
    card.fails_to_capture = True  # The shorter batch has yet to get its graph.
    with pytest.raises(GpuStateError, match="could not be captured"):
        run.advance()
    spec = spec_of(tmp_path, "mlp", allows_graphs=False, folder=run.folder)
    assert_same_results(trained(spec, "cpu").spec, whole.spec)


def test_a_draw_on_the_host_is_refused_and_undone():
    modes, before = [], torch.get_rng_state()
    with (
        patch.multiple(torch.cuda, get_sync_debug_mode=lambda: 0, set_sync_debug_mode=modes.append),
        pytest.raises(RuntimeError, match="on the host"),
        streams.CudaStream.refusing_the_host(None),
    ):
        torch.rand(1)
    assert modes == ["error", 0] and torch.equal(torch.get_rng_state(), before)
