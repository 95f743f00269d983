"""The dense form of the multiview ensemble."""

from functools import partial

import torch
from torch import Tensor, nn

from polsweep.models.multiview.features import cell_means
from polsweep.models.protocol import DenseForm

_PIXELS_AT_ONCE = 128


class DenseMultiview(DenseForm):
    """Encodes each position of a window once, for all the `size`×`size` patches that hold it."""

    def largest_tensor(self, height: int, width: int) -> int:
        widest = max(len(parameter) for member in self.model.members for parameter in member.parameters())
        return (height + self.size) * (width + self.size) * max(widest, self.model.features.count)

    def cost(self, height: int, width: int) -> float:
        return (height + self.size) * (width + self.size) / self.model.effective_patch_size**2

    def logits(self, window: Tensor, tops: Tensor, lefts: Tensor) -> Tensor:
        model, planes = self.model, self.model.features.planes(window[None])
        features_of = partial(model.features, whitening=model.features.whitening())
        cells = {cell: cell_means(planes, cell, 1) for cell in {member.view.cell for member in model.members}}
        features = {cell: features_of(means) for cell, means in cells.items()}
        logits = []
        for member in model.members:
            view = member.view
            codes = member.encode(cells[view.cell], features[view.cell], view.stride)
            width, tables = codes[0].shape[2], [code.flatten(0, 2).contiguous() for code in codes]
            # The flat offsets, from a patch's corner, of the codes that its pixel is classified by.
            steps = torch.arange(member.taps, device=window.device) * member.tap_spacing * view.stride
            taps = steps[:, None] * width + steps + (self.size // 2 - view.reach) * (width + 1)
            batches = []
            for corners in (tops * width + lefts).split(_PIXELS_AT_ONCE):
                positions = corners[:, None, None] + taps
                gathered = [nn.functional.embedding(positions, table) for table in tables]
                batches.append(member.classify(gathered, features_of))
            logits.append(torch.cat(batches))
        return model.combine(logits)
