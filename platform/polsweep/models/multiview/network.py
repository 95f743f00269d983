"""The multiview ensemble."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from polsweep.models.multiview.dense import DenseMultiview
from polsweep.models.multiview.features import Features, StackFeatures, cell_means
from polsweep.models.multiview.members import Convolution, Pooling
from polsweep.models.multiview.options import MultiviewOptions, View
from polsweep.models.options import Inputs
from polsweep.models.raw_matrices import matrix_sizes
from polsweep.nn.cells import gather_squares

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
        self.is_fitted = False
        # `precompute` gives features for each of these views, then planes for each of those, then the layout's fields.
        self._views = list(dict.fromkeys(member.view for member in local))
        self._pooled_views = list(dict.fromkeys(member.view for member in local if isinstance(member, Pooling)))
        # Shifted grids may use any cell within their reach. Layout members whose cells are alike share those.
        by_reach = sorted(views, key=lambda view: view.reach)
        self._field_reaches = {view.cell: view.reach + _LARGEST_SHIFT for view in by_reach}

    def fit_inputs(self, batches: Iterable[Tensor]) -> None:
        """Fit the whitening to the surroundings of the training pixels, for good."""
        self.features.observe(torch.cat([self._surroundings(z) for z in batches]))
        self.is_fitted = True

    def precompute(self, z: Tensor) -> tuple[Tensor, ...]:
        """Return the cells and the features of each patch, which no weight changes."""
        planes = self.features.planes(z)
        cells = {view: cell_means(self._around(planes, view.reach), view.cell, view.stride) for view in self._views}
        fields = [cell_means(self._around(planes, reach), cell, 1) for cell, reach in self._field_reaches.items()]
        pooled = [cells[view] for view in self._pooled_views]
        return *map(self.features, cells.values()), *pooled, *map(self.features, fields)

    def forward(self, z: Tensor | tuple[Tensor, ...], each_member: bool = False) -> Tensor:
        """Return the logits of patches, or of what `precompute` gave for them.

        With `each_member` they are (N, classes, members), for a loss on each member. In a loop that never calls
        `fit_inputs`, the whitening follows all the training batches so far.
        """
        if isinstance(z, Tensor) and self.training and not self.is_fitted:
            self.features.observe(self._surroundings(z))
        tensors = iter(self.precompute(z) if isinstance(z, Tensor) else z)
        features = {view: next(tensors) for view in self._views}
        planes = {view: next(tensors) for view in self._pooled_views}
        fields = {cell: next(tensors) for cell in self._field_reaches}
        logits = []
        for index, member in enumerate(self.members):
            if isinstance(member, Pooling):
                logits.append(member(features[member.view], planes[member.view], self.features))
            elif index < self.local_count:
                logits.append(member(features[member.view]))
            else:
                logits.append(member(self._layout_grid(fields[member.view.cell], member.view)))
        return torch.stack(logits, -1) if each_member else self.combine(logits)

    def _around(self, planes: Tensor, reach: int) -> Tensor:
        """Return the square of each patch within `reach` of its pixel."""
        near = slice(self.size // 2 - reach, self.size // 2 + reach + 1)
        return planes[..., near, near]

    def _surroundings(self, z: Tensor) -> Tensor:
        """Return the (N, P + 1) planes of each pixel's surroundings, to which the whitening is fitted."""
        sums = self.features.planes(self._around(z, min(_OBSERVED_RADIUS, (self.size - 1) // 2))).sum((2, 3))
        return sums / sums[:, -1:].clamp(min=1)

    def _layout_grid(self, field: Tensor, view: View) -> Tensor:
        """Return the view's grid in (N, H, H, F) features at every position. In training it lies a pixel or two off."""
        count, side = field.shape[:2]
        first = side // 2 - view.radius * view.stride
        corners = torch.arange(count, device=field.device) * side**2 + first * (side + 1)
        if self.training:
            shifts = torch.randn(2, count, device=field.device).round().clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT).long()
            corners = corners + shifts[0] * side + shifts[1]
        return gather_squares(field.flatten(0, 1), corners, view.side, view.stride)

    def combine(self, logits: list[Tensor]) -> Tensor:
        """Return the weighted mean of the members' (N, classes) logits."""
        return torch.stack([weight * each for weight, each in zip(self.member_weights, logits, strict=True)]).sum(0)

    def dense_form(self, patch_size: int) -> DenseMultiview:
        return DenseMultiview(self, patch_size)
