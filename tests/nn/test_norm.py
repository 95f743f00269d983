import pytest
import torch

import kan_reference as reference
from polsweep.nn.norm import BatchNorm2d


def correlated(*shape):
    a, b = torch.randn(2, *shape)
    return torch.complex(3 * a + 5, a + 0.5 * b - 2)


def test_complex_norm_matches_the_reference(both_paths):
    torch.manual_seed(0)
    layer = BatchNorm2d(7)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    reference.assert_same_function(layer, lambda z: reference.batch_norm(layer, z), layer, correlated(3, 7, 5, 4))


def test_output_is_white_and_evaluation_converges_to_it(both_paths):
    torch.manual_seed(0)
    layer, z = BatchNorm2d(2), correlated(64, 2, 8, 8)
    for _ in range(150):
        trained = layer(z)
    torch.testing.assert_close(
        torch.cov(torch.view_as_real(trained[:, 0]).flatten(0, 2).T), torch.eye(2) / 2, atol=1e-3, rtol=0
    )
    layer.eval()
    torch.testing.assert_close(layer(z), trained, atol=2e-3, rtol=0)
    torch.testing.assert_close(layer(z[:1]), layer(z)[:1])


def test_real_norm_is_torchs_in_training_and_evaluation():
    ours, theirs = BatchNorm2d(3, is_complex=False), torch.nn.BatchNorm2d(3)
    x = 2 * torch.randn(4, 3, 5, 5) + 1
    for training in (True, True, False):
        torch.testing.assert_close(ours.train(training)(x), theirs.train(training)(x))


@pytest.mark.parametrize("direction", [0, 1, 1 + 0.7j, 1e4 + 3e3j])
def test_a_degenerate_channel_stays_finite(both_paths, direction):
    layer = BatchNorm2d(16)
    z = (torch.randn(4, 16, 3, 3) * direction + 100 + 0j).requires_grad_()
    for _ in range(200):
        layer(z)
    for training in (True, False):
        out = layer.train(training)(z)
        assert out.isfinite().all()
        assert torch.autograd.grad(out.real.square().sum(), z)[0].isfinite().all()
