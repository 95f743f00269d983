"""The dense form of the multiview ensemble."""

from functools import partial

import torch
from torch import Tensor, nn

from polsweep.models.multiview.features import cell_means
from polsweep.models.multiview.network import Multiview

_PIXELS_AT_ONCE = 128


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
