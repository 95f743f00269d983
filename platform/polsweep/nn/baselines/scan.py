"""VMamba's selective scan (Liu et al., NeurIPS 2024): a linear recurrence over an image's pixels in four orders."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

_ORDERS = 4
_FIRST_STEPS = (0.001, 0.1)


def _solve(decay: Tensor, drive: Tensor, states: Tensor) -> Tensor:
    """Fill `states` in log₂ L rounds: pairs of steps make a recurrence half as long, which gives every second state."""
    states[0] = drive[0]
    if len(drive) > 1:
        _solve(decay[1::2] * decay[:-1:2], torch.addcmul(drive[1::2], decay[1::2], drive[:-1:2]), states[1::2])
        torch.addcmul(drive[2::2], decay[2::2], states[1:-1:2], out=states[2::2])
    return states


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, decay: Tensor, drive: Tensor) -> Tensor:
        states = _solve(decay, drive, torch.empty_like(drive))
        ctx.save_for_backward(decay, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        decay, states = ctx.saved_tensors
        # The gradient obeys the same recurrence from the end, with each step taking the next one's decay.
        following = decay.index_select(0, -torch.arange(len(decay), device=decay.device) % len(decay))
        to_drive = _solve(following, gradient.flip(0), torch.empty_like(states)).flip(0)
        to_decay = torch.zeros_like(decay)
        torch.mul(to_drive[1:], states[:-1], out=to_decay[1:])
        return to_decay, to_drive


def recurrence(decay: Tensor, drive: Tensor) -> Tensor:
    """Solve hₜ = decayₜ·hₜ₋₁ + driveₜ from h₋₁ = 0, along the first axis of two real tensors of one shape.

    Example:
        >>> recurrence(torch.full((3,), 0.5), torch.ones(3))
        tensor([1.0000, 1.5000, 1.7500])
    """
    return _Recurrence.apply(decay, drive)


class SelectiveScan(nn.Module):
    """Computes hₜ = exp(ΔₜA)hₜ₋₁ + ΔₜBₜxₜ and yₜ = Cₜhₜ + Dxₜ on real (N, H, W, width). Δ, B and C depend on xₜ.

    The parameters' first axis is the order: by rows, by columns, and each of those backwards. The results are summed.
    """

    def __init__(self, width: int, state_size: int) -> None:
        super().__init__()
        rank = math.ceil(width / 16)
        self.sizes = [rank, state_size, state_size]
        self.selection = nn.Parameter(torch.empty(_ORDERS, width, sum(self.sizes)).uniform_(-1, 1) / width**0.5)
        self.step_weight = nn.Parameter(torch.empty(_ORDERS, rank, width).uniform_(-1, 1) / rank**0.5)
        steps = torch.empty(_ORDERS, 1, width).uniform_(*map(math.log, _FIRST_STEPS)).exp()
        self.step_bias = nn.Parameter(steps.expm1().log())
        self.log_rates = nn.Parameter(torch.arange(1.0, state_size + 1).log()[:, None].repeat(_ORDERS, 1, width))
        self.skip = nn.Parameter(torch.ones(_ORDERS, width))

    def forward(self, x: Tensor) -> Tensor:
        # Pixels come first, so that each round of the recurrence works on long runs of memory.
        rows, columns = x.permute(1, 2, 0, 3), x.permute(2, 1, 0, 3)
        by_rows, by_columns = (self._both_ways(grid, order) for order, grid in enumerate([rows, columns]))
        return torch.addcmul((by_rows + by_columns.transpose(0, 1)).permute(2, 0, 1, 3), x, self.skip.sum(0))

    def _both_ways(self, grid: Tensor, order: int) -> Tensor:
        line = grid.flatten(0, 1).contiguous()
        return (self._scan(line, order) + self._scan(line.flip(0), order + 2).flip(0)).view(grid.shape)

    def _scan(self, x: Tensor, order: int) -> Tensor:
        """Return Cₜhₜ for (L, N, width) values."""
        low_rank, write, read = (x @ self.selection[order]).split(self.sizes, dim=2)
        steps = F.softplus(low_rank @ self.step_weight[order] + self.step_bias[order])
        decay = (steps[:, :, None] * -self.log_rates[order].exp()).exp()
        states = recurrence(decay, (steps * x)[:, :, None] * write[..., None])
        return (states * read[..., None]).sum(2)
