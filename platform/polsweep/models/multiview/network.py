"""The multiview ensemble, on patches and on whole regions."""

from collections.abc import Sequence
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, nn

from polsweep.models.baselines.raw import has_data, matrix_side
from polsweep.models.multiview.features import Features, cell_means
from polsweep.models.multiview.members import Convolution, Pooling
from polsweep.models.multiview.options import MultiviewOptions, View
from polsweep.models.options import Inputs
from polsweep.nn.parts import as_real_channels

# Whitening is fitted on means of this radius, in which classes differ by more than speckle does.
_OBSERVED_RADIUS = 3
_MOST_SHIFT, _PIXELS_AT_ONCE = 2, 128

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


class DenseMultiview:
    """Encodes each place of a region once, for all the patches that hold it."""

    def __init__(self, model: Multiview, size: int) -> None:
        self.model, self.size = model, size

    def largest_tensor(self, rows: int, columns: int) -> int:
        widest = max(len(parameter) for member in self.model.members for parameter in member.parameters())
        return (rows + self.size) * (columns + self.size) * widest

    def cost(self, rows: int, columns: int) -> float:
        """Of encoding for that many pixels, in patches."""
        return (rows + self.size) * (columns + self.size) / self.model.working_side**2

    def logits(self, z: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """(N, classes), of the patches whose first pixels lie at int64 (N,) `rows` and `columns` of (C, H, W) `z`."""
        model, planes = self.model, self.model.planes(z[None])
        describe = partial(model.features, whitening=model.features.whitening())
        cells = {cell: cell_means(planes, cell, 1) for cell in {member.view.cell for member in model.members}}
        described = {cell: describe(means) for cell, means in cells.items()}
        logits = []
        for member in model.members:
            view = member.view
            codes = member.encode(cells[view.cell], described[view.cell], view.stride)
            width, tables = codes[0].shape[2], [code.flatten(0, 2).contiguous() for code in codes]
            steps = torch.arange(member.taps, device=z.device) * member.tap_spacing * view.stride
            taps = steps[:, None] * width + steps + (self.size // 2 - view.reach) * (width + 1)
            found = []
            for corners in (rows * width + columns).split(_PIXELS_AT_ONCE):
                places = corners[:, None, None] + taps
                found.append(member.decide([nn.functional.embedding(places, table) for table in tables], describe))
            logits.append(torch.cat(found))
        return model.vote(logits)
