"""The samplers that have no weights, and the base class of all samplers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.circular import crop, low_pass, wrap
from polsweep.nn.parts import from_parts, to_parts
from polsweep.nn.phases import as_phases, blend, spread


class Sampler(nn.Module):
    """Halves the resolution by keeping one phase of each sample, or a blend of them. `restore` doubles it again.

    Args:
        smooth: Whether a low-pass filter comes before halving and after doubling.
    """

    def __init__(self, smooth: bool) -> None:
        super().__init__()
        self.smooth = smooth

    def select(self, x: Tensor, is_complex: bool) -> Tensor:
        """Return the (N, 4) weights for the phases of real (N, H, W, parts·C)."""
        raise NotImplementedError

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return `z` at half its resolution, and the (N, 4) weights that its phases got."""
        x = low_pass(to_parts(z)) if self.smooth else to_parts(z)
        x = wrap(x, (0, x.shape[1] % 2), (0, x.shape[2] % 2))
        weights = self.select(x, z.is_complex()).to(x.dtype)
        return from_parts(blend(x, weights), z.is_complex()), weights

    def restore(self, z: Tensor, weights: Tensor, size: tuple[int, ...]) -> Tensor:
        """Undo a halving that took an image of `size` (H, W) and gave these `weights`."""
        x = spread(to_parts(z), weights)
        x = low_pass(x, gain=4) if self.smooth else x
        return from_parts(crop(x, *size), z.is_complex())


class FixedSampler(Sampler):
    """Ignores shifts: it is plain striding, or LPF if `smooth`. Both double by bilinear interpolation.

    Example:
        >>> half, weights = FixedSampler(smooth=False)(torch.tensor([[[[1.0, 2], [3, 4]]]]))
        >>> half.item(), weights.tolist()
        (1.0, [[1.0, 0.0, 0.0, 0.0]])
    """

    def select(self, x: Tensor, is_complex: bool) -> Tensor:
        return F.one_hot(torch.full((len(x),), 3 if self.smooth else 0, device=x.device), 4)

    def restore(self, z: Tensor, weights: Tensor, size: tuple[int, ...]) -> Tensor:
        x = to_parts(z)
        if x.is_cpu:
            x = F.interpolate(x.permute(0, 3, 1, 2), scale_factor=2, mode="bilinear").permute(0, 2, 3, 1)
        else:
            # On a GPU, the gradient of torch's interpolation adds in an order that changes from run to run.
            x = doubled_along(doubled_along(x, 1), 2)
        return from_parts(crop(x, *size), z.is_complex())


def doubled_along(x: Tensor, axis: int) -> Tensor:
    """Double one axis of `x` by linear interpolation, as `F.interpolate` does.

    Example:
        >>> doubled_along(torch.tensor([0.0, 4]), axis=0).tolist()
        [0.0, 1.0, 3.0, 4.0]
    """
    length = x.shape[axis]
    extended = torch.cat([x.narrow(axis, 0, 1), x, x.narrow(axis, length - 1, 1)], axis)
    halves = [x.lerp(extended.narrow(axis, start, length), 0.25) for start in (0, 2)]
    return torch.stack(halves, axis + 1).flatten(axis, axis + 1)


def phase_energies(x: Tensor) -> Tensor:
    """Return the float64 (N, 4) squared norms of the phases of real (N, H, W, channels)."""
    # Pixels are summed in float64, so that their order, which a shift changes, cannot change a choice.
    energy = torch.linalg.vector_norm(x.detach(), dim=3, keepdim=True).double().square()
    return as_phases(energy).sum((3, 4, 5)).flatten(1)


class AdaptiveSampler(Sampler):
    """Adaptive polyphase sampling (APS), which keeps the phase of largest L2 norm.

    Example:
        >>> sampler = AdaptiveSampler(smooth=False)
        >>> half, weights = sampler(torch.tensor([[[[1.0, 2], [9, 4]]]]))
        >>> sampler.restore(half, weights, size=(2, 2)).tolist()
        [[[[0.0, 0.0], [9.0, 0.0]]]]
    """

    def select(self, x: Tensor, is_complex: bool) -> Tensor:
        return F.one_hot(phase_energies(x).argmax(1), 4)
