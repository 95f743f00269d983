"""The multiview ensemble, on patches and on whole regions."""

from collections.abc import Sequence
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, nn

from polsweep.models.multiview.features import Features, cell_means
from polsweep.models.multiview.members import Convolution, Pooling
from polsweep.models.multiview.options import MultiviewOptions, View
from polsweep.models.options import Inputs
from polsweep.models.raw_matrices import has_data, matrix_side
from polsweep.nn.parts import as_real_channels

# Whitening is fitted on means of this radius, in which classes differ by more than speckle does.
_OBSERVED_RADIUS = 3
_MOST_SHIFT = 2

Member = Pooling | Convolution


class Multiview(nn.Module):
    """Complex (N, C, size, size) patches of T3 or C2, with powers of about 1, to real (N, classes) logits."""

    working_side = View(1).side

    def __init__(self, inputs: Inputs, options: MultiviewOptions) -> None:
        super().__init__()
        self.size = inputs.patch_size
        self.features = Features(matrix_side(inputs))
        sizes = self.features.count, inputs.logits, options
        near: list[Member] = [Pooling(View(stride).within(self.size), *sizes) for stride in options.pooling]
        near += [Convolution(View(stride).within(self.size), *sizes, turns=True) for stride in options.convolution]
        views = [view for view in map(View, options.layout) if view.reach + _MOST_SHIFT <= (self.size - 1) // 2]
        wide = [Convolution(view, *sizes, turns=False) for view in views]
        self.members, self.near_count = cast(Sequence[Member], nn.ModuleList([*near, *wide])), len(near)
        # Near and wide members have an equal say, however many there are of each.
        self.says = [1 / len(group) / (1 + bool(wide)) for group in (near, wide) for _ in range(len(group))]

    def planes(self, z: Tensor) -> Tensor:
        """Complex (N, C, H, W) to real (N, P + 1, H, W): the matrices' real numbers, then 1 where there is data."""
        powers = self.features.powers
        known = has_data(z.real[:, :powers].movedim(1, -1)).movedim(-1, 1)
        return torch.cat([as_real_channels(z, powers), known], 1)

    def forward(self, z: Tensor, each_member: bool = False) -> Tensor:
        """With `each_member`, (N, classes, members) logits, so that each can learn from a loss of its own."""
        planes = self.planes(z)
        if self.training:
            sums = self._around(planes, min(_OBSERVED_RADIUS, (self.size - 1) // 2)).sum((2, 3))
            self.features.observe(sums / sums[:, -1:].clamp(min=1))
        describe = partial(self.features, whitening=self.features.whitening())

        @cache
        def seen(view: View, is_shifted: bool) -> tuple[Tensor, Tensor]:
            cells = cell_means(self._around(planes, view.reach, is_shifted), view.cell, view.stride)
            return cells, describe(cells)

        logits = [
            member.decide(member.encode(*seen(member.view, self.training and place >= self.near_count)), describe)
            for place, member in enumerate(self.members)
        ]
        return torch.stack(logits, -1) if each_member else self.vote(logits)

    def _around(self, planes: Tensor, reach: int, is_shifted: bool = False) -> Tensor:
        """The square of each patch within `reach` of its pixel, or of a random one a pixel or two away."""
        side, first = 2 * reach + 1, self.size // 2 - reach
        if not is_shifted:
            return planes[..., first : first + side, first : first + side]
        shifts = torch.randn(2, len(planes), device=planes.device).round().clamp(-_MOST_SHIFT, _MOST_SHIFT).long()
        windows = planes.unfold(2, side, 1).unfold(3, side, 1)
        return windows[torch.arange(len(planes), device=planes.device), :, first + shifts[0], first + shifts[1]]

    def vote(self, logits: list[Tensor]) -> Tensor:
        return torch.stack([say * each for say, each in zip(self.says, logits, strict=True)]).sum(0)
