"""HybridCVNet (GRSL 2024) and CV-MsAtViT (JAG 137:104412): complex 3-D convolutions that feed a complex transformer."""

from torch import Tensor, nn

from polsweep.models.baselines.options import CvMsatvitOptions, HybridCvnetOptions
from polsweep.models.options import Inputs
from polsweep.nn.baselines.complex_vit import ComplexVit
from polsweep.nn.baselines.fully_connected import ComplexLinear
from polsweep.nn.baselines.gates import CoordinateAttention
from polsweep.nn.baselines.volume import RectifiedConv3d, as_plane, as_volume, join_maps


class HybridNetwork(nn.Module):
    """Maps complex (N, C, size, size) patches to real (N, classes) logits, the moduli of the last layer's outputs.

    The `branches` give `volume_maps` 3-D maps between them, which a 2-D convolution merges into `maps`.
    """

    def __init__(
        self, inputs: Inputs, options: HybridCvnetOptions, branches: list[nn.Module], volume_maps: int, maps: int
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.merge = RectifiedConv3d(inputs.channels * volume_maps, maps, (3, 3, 1))
        self.gates: nn.Module = nn.Identity()
        self.vit = ComplexVit(
            inputs.patch_size, maps, options.width, options.depth, options.heads, options.head_width, options.dropout
        )
        self.head = ComplexLinear(options.head_width // 2, inputs.logits)

    def forward(self, z: Tensor) -> Tensor:
        volume = join_maps([branch(as_volume(z)) for branch in self.branches])
        return self.head(self.vit(self.gates(self.merge(as_plane(volume)).squeeze(3)))).abs()


class HybridCvnet(HybridNetwork):
    def __init__(self, inputs: Inputs, options: HybridCvnetOptions) -> None:
        filters = options.filters
        branch = nn.Sequential(
            RectifiedConv3d(1, filters, (1, 1, 7)),
            RectifiedConv3d(filters, 2 * filters, (3, 3, 5)),
            RectifiedConv3d(2 * filters, 4 * filters, (5, 5, 7)),
        )
        super().__init__(inputs, options, [branch], volume_maps=4 * filters, maps=12)


class CvMsatvit(HybridNetwork):
    def __init__(self, inputs: Inputs, options: CvMsatvitOptions) -> None:
        filters = options.filters
        branches: list[nn.Module] = [
            nn.Sequential(RectifiedConv3d(1, filters, kernel), RectifiedConv3d(filters, filters, kernel))
            for kernel in [(3, 3, 1), (1, 1, 3), (3, 3, 3)]
        ]
        super().__init__(inputs, options, branches, volume_maps=3 * filters, maps=24)
        self.gates = CoordinateAttention(24, hidden=8)
