"""VMamba (Liu et al., NeurIPS 2024), cut down to two stages for small patches."""

from torch import Tensor, nn

from polsweep.models.baselines.options import VmambaOptions
from polsweep.models.options import Inputs
from polsweep.nn.baselines.products import linear
from polsweep.nn.baselines.scan import SelectiveScan
from polsweep.nn.parts import as_real_channels


class _ChannelsLastConv(nn.Conv2d):
    """A convolution on real (N, H, W, C), the layout of all other layers here."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _PixelLinear(nn.Linear):
    """A linear layer on real (N, H, W, C), which takes the faster of the CPU's matrix products."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x.flatten(0, 2), self.weight, self.bias).unflatten(0, x.shape[:3])


class VssBlock(nn.Module):
    """Applies a pre-norm residual mixer around the scan, then an MLP, to real (N, H, W, width)."""

    def __init__(self, width: int, state_size: int) -> None:
        super().__init__()
        self.mixer = nn.Sequential(
            nn.LayerNorm(width),
            _PixelLinear(width, width, bias=False),
            _ChannelsLastConv(width, width, 3, padding=1, groups=width, bias=False),
            nn.SiLU(),
            SelectiveScan(width, state_size),
            nn.LayerNorm(width),
            _PixelLinear(width, width, bias=False),
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), _PixelLinear(width, 4 * width), nn.GELU(), _PixelLinear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mixer(x)
        return x + self.mlp(x)


class Vmamba(nn.Module):
    """Maps complex (N, C, size, size) patches to real (N, classes) logits."""

    def __init__(self, inputs: Inputs, options: VmambaOptions) -> None:
        super().__init__()
        self.real_channels, width = inputs.real_channels, options.width

        def make_stage(in_width: int, out_width: int, stride: int) -> nn.Module:
            blocks = (VssBlock(out_width, options.state_size) for _ in range(options.depth))
            return nn.Sequential(_ChannelsLastConv(in_width, out_width, 3, stride, 1), nn.LayerNorm(out_width), *blocks)

        self.stages = nn.Sequential(make_stage(inputs.real_scalars, width, 1), make_stage(width, 2 * width, 2))
        self.norm = nn.LayerNorm(2 * width)
        self.head = nn.Linear(2 * width, inputs.logits)

    def forward(self, z: Tensor) -> Tensor:
        x = as_real_channels(z, self.real_channels).permute(0, 2, 3, 1).contiguous()
        return self.head(self.norm(self.stages(x)).mean((1, 2)))
