"""The multiview ensemble."""

from collections.abc import Sequence
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, nn

from polsweep.models.multiview.dense import DenseMultiview
from polsweep.models.multiview.features import Features, StackFeatures, cell_means
from polsweep.models.multiview.members import Convolution, Pooling
from polsweep.models.multiview.options import MultiviewOptions, View
from polsweep.models.options import Inputs
from polsweep.models.raw_matrices import matrix_sizes

# Whitening is fitted on means of this radius, in which classes differ by more than speckle does.
_OBSERVED_RADIUS = 3
_LARGEST_SHIFT = 2

Member = Pooling | Convolution


class Multiview(nn.Module):
    """Maps complex (N, C, size, size) patches of T3 or C2, with powers of about 1, to real (N, classes) logits.

    Local members look at the pixel's own field. Layout members look farther, and learn where the scene's fields lie.
    """

    # The members compute on grids of cells, whatever the patch's size.
    effective_patch_size = View(1).side

    def __init__(self, inputs: Inputs, options: MultiviewOptions) -> None:
        super().__init__()
        self.size = inputs.patch_size
        layers = matrix_sizes(inputs)
        self.features = Features(layers[0]) if len(layers) == 1 else StackFeatures(layers)
        sizes = self.features.count, inputs.logits, options
        local: list[Member] = [Pooling(View(stride).within(self.size), *sizes) for stride in options.pooling]
        local += [Convolution(View(stride).within(self.size), *sizes, augments=True) for stride in options.convolution]
        views = [view for view in map(View, options.layout) if view.reach + _LARGEST_SHIFT <= (self.size - 1) // 2]
        layout = [Convolution(view, *sizes, augments=False) for view in views]
        self.members = cast(Sequence[Member], nn.ModuleList([*local, *layout]))
        self.local_count = len(local)
        # The local and the layout members weigh the same as groups, however many there are of each.
        groups = [group for group in (local, layout) if group]
        self.member_weights = [1 / len(group) / len(groups) for group in groups for _ in group]

    def forward(self, z: Tensor, each_member: bool = False) -> Tensor:
        """Return the logits. With `each_member` they are (N, classes, members), for a loss on each member."""
        planes = self.features.planes(z)
        if self.training:
            sums = self._around(planes, min(_OBSERVED_RADIUS, (self.size - 1) // 2)).sum((2, 3))
            self.features.observe(sums / sums[:, -1:].clamp(min=1))
        features_of = partial(self.features, whitening=self.features.whitening())

        @cache
        def cells_and_features(view: View, is_shifted: bool) -> tuple[Tensor, Tensor]:
            cells = cell_means(self._around(planes, view.reach, is_shifted), view.cell, view.stride)
            return cells, features_of(cells)

        logits = []
        for index, member in enumerate(self.members):
            is_shifted = self.training and index >= self.local_count
            codes = member.encode(*cells_and_features(member.view, is_shifted))
            logits.append(member.classify(codes, features_of))
        return torch.stack(logits, -1) if each_member else self.combine(logits)

    def _around(self, planes: Tensor, reach: int, is_shifted: bool = False) -> Tensor:
        """Return the square of each patch within `reach` of its pixel, or of a random one a pixel or two away."""
        side, first = 2 * reach + 1, self.size // 2 - reach
        if not is_shifted:
            return planes[..., first : first + side, first : first + side]
        shifts = torch.randn(2, len(planes), device=planes.device).round().clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT).long()
        windows = planes.unfold(2, side, 1).unfold(3, side, 1)
        return windows[torch.arange(len(planes), device=planes.device), :, first + shifts[0], first + shifts[1]]

    def combine(self, logits: list[Tensor]) -> Tensor:
        """Return the weighted mean of the members' (N, classes) logits."""
        return torch.stack([weight * each for weight, each in zip(self.member_weights, logits, strict=True)]).sum(0)

    def dense_form(self, patch_size: int) -> DenseMultiview:
        return DenseMultiview(self, patch_size)
