"""The dense form of the multiview ensemble."""

from torch import Tensor

from polsweep.models.multiview.features import cell_means
from polsweep.models.multiview.members import Pooling
from polsweep.models.protocol import DenseForm

# For `cost`: so many positions of a window take as long as one patch, and a window's fixed costs equal so many patches.
_POSITIONS_PER_PATCH, _FIXED_PATCHES = 225, 10


class DenseMultiview(DenseForm):
    """Encodes each position of a window once, for all the `size`×`size` patches that hold it."""

    def largest_tensor(self, height: int, width: int) -> int:
        widest = max(len(parameter) for member in self.model.members for parameter in member.parameters())
        return (height + self.size) * (width + self.size) * max(widest, self.model.features.count)

    def cost(self, height: int, width: int) -> float:
        return (height + self.size) * (width + self.size) / _POSITIONS_PER_PATCH + _FIXED_PATCHES

    def logits(self, window: Tensor, tops: Tensor, lefts: Tensor) -> Tensor:
        model, planes = self.model, self.model.features.planes(window[None])
        cells = {cell: cell_means(planes, cell, 1) for cell in {member.view.cell for member in model.members}}
        features = {cell: model.features(means) for cell, means in cells.items()}
        logits = []
        for member in model.members:
            cell, margin = member.view.cell, self.size // 2 - member.view.reach
            corners = (tops + margin) * cells[cell].shape[3] + (lefts + margin)
            if isinstance(member, Pooling):
                logits.append(member.at_corners(features[cell], cells[cell], model.features, corners))
            else:
                logits.append(member.at_corners(features[cell], corners))
        return model.combine(logits)
