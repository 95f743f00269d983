import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from polsweep.config.temperature import Temperature
from polsweep.config.train import TrainSettings
from polsweep.data.normalization import LogAmplitude
from polsweep.records.metrics import confusion_matrix, scores
from polsweep.training.losses import balanced_weights, classification_loss
from polsweep.training.schedules import lr_factor, temperature_at


@pytest.mark.parametrize(
    ("loss", "of_part"),
    [
        ("ce", lambda p: -np.log(p[0])),
        ("poly", lambda p: -np.log(p[0]) + 1 - p[0]),
        ("focal", lambda p: -((1 - p[0]) ** 3) * np.log(p[0])),
        ("mse", lambda p: ((1 - p[0]) ** 2 + p[1] ** 2 + p[2] ** 2) / 3),
    ],
)
def test_losses_in_closed_form(loss, of_part):
    real, imag = [0.5, 0.3, 0.2], [0.1, 0.6, 0.3]
    logits, label = torch.complex(torch.tensor([real]).log() + 7, torch.tensor([imag]).log()), torch.tensor([0])
    settings = TrainSettings(loss=loss)
    assert classification_loss(logits, label, settings).item() == pytest.approx(
        (of_part(real) + of_part(imag)) / 2, 1e-5
    )
    assert classification_loss(logits.real, label, settings).item() == pytest.approx(of_part(real), 1e-5)


def test_smoothed_cross_entropy_is_torchs():
    logits, labels = torch.linspace(-3, 4, 12).sin().view(3, 4), torch.tensor([0, 3, 1])
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="none", label_smoothing=0.2)
    found = classification_loss(logits, labels, TrainSettings(loss="ce", label_smoothing=0.2))
    torch.testing.assert_close(found, expected)


def test_focal_gradient_is_finite_at_certainty():
    logits = torch.tensor([[200.0, 0], [0, 200.0]], requires_grad=True)
    classification_loss(logits, torch.tensor([0, 0]), TrainSettings(loss="focal", focal_gamma=0.5)).sum().backward()
    assert logits.grad.isfinite().all()


def test_balanced_weights():
    assert balanced_weights(torch.tensor([0, 0, 0, 2]), 3).tolist() == pytest.approx([4 / 6, 1, 2])


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=60))
def test_metrics_are_scikit_learns(pairs):
    truth, predicted = np.array([(0, 0), (1, 0), *pairs]).T
    assert scores(confusion_matrix(truth, predicted, 6)) == pytest.approx(
        {
            "oa": 100 * sk.accuracy_score(truth, predicted),
            "aa": 100 * sk.balanced_accuracy_score(truth, predicted),
            "kappa": 100 * sk.cohen_kappa_score(truth, predicted),
            "f1": 100 * sk.f1_score(truth, predicted, labels=np.unique(truth), average="macro"),
        },
        abs=1e-9,
    )


def test_cosine_rate_is_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 7)
    for epoch in range(1, 8):
        assert lr_factor("cosine", epoch, 7, 0) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    assert [lr_factor("constant", epoch, 7, 3) for epoch in range(1, 6)] == [0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "constant"}, [5] * 5),
        ({"schedule": "exponential", "factor": 0.1, "delay": 1, "floor": 0.01}, [5, 5, 0.5, 0.05, 0.01]),
        ({"schedule": "exponential", "floor": 5 / 16}, [5, 2.5, 1.25, 0.625, 0.3125]),
        ({"schedule": "step", "factor": 0.5, "every": 2}, [5, 5, 2.5, 2.5, 1.25]),
        ({"schedule": "linear", "floor": 1}, [5, 4, 3, 2, 1]),
        ({"schedule": "cosine", "floor": 1, "delay": 2}, [5, 5, 5, 3, 1]),
    ],
)
def test_temperature_schedules(settings, expected):
    assert [temperature_at(Temperature(start=5, **settings), epoch, 5) for epoch in range(1, 6)] == pytest.approx(
        expected
    )


@given(st.sampled_from(["step", "exponential", "linear", "cosine"]), st.integers(2, 200), st.integers(0, 20))
def test_temperature_falls_from_start_to_floor(schedule, falling, delay):
    temperatures = [
        temperature_at(Temperature(schedule=schedule, delay=delay), n + 1, falling + delay)
        for n in range(falling + delay)
    ]
    assert temperatures == sorted(temperatures, reverse=True)
    assert [temperatures[delay], temperatures[-1]] == pytest.approx([1, 1e-3])


def test_log_amplitude_keeps_phase_and_inverts():
    values = torch.polar(torch.tensor([0.01, 0.1, 1, 100]), torch.tensor([0.3, -2, 3, 1]))
    transform = LogAmplitude.fit(torch.cat([values, torch.zeros(1)]))
    torch.testing.assert_close(transform(values), torch.polar(torch.tensor([0, 0.25, 0.5, 1]), values.angle()))
    torch.testing.assert_close(transform.invert(transform(values))[1:], values[1:], rtol=1e-5, atol=0)
    assert transform(torch.tensor([0, complex("nan+nanj"), 1e9])).tolist() == [0, 0, pytest.approx(1)]
