"""Haar-CNN (Jamali et al., GRSL 2022): a wavelet branch, an AlexNet and a residual branch on real features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.baselines.options import HaarCnnOptions
from polsweep.models.options import Inputs
from polsweep.models.raw_matrices import has_data, matrix_sizes
from polsweep.nn.baselines.haar import haar_level
from polsweep.nn.baselines.standardize import Standardize
from polsweep.nn.norm import BatchNorm2d
from polsweep.nn.parts import concatenate
from polsweep.polarimetry.log_features import POWER_FLOOR, diagonal_channels, log_features
from polsweep.polarimetry.stacks import split_layers


def descriptors(matrices: Tensor, side: int) -> Tensor:
    """Map complex (..., n) T3 or C2 to real (..., 2n), where `side` is the number of powers.

    They are every |Tij|, the span in dB, each power but the first over the span, and the coherences' moduli.
    """
    powers = matrices[..., :side].real.clamp(min=POWER_FLOOR)
    span = powers.sum(-1, keepdim=True)
    coherences = log_features(matrices, POWER_FLOOR)[..., side:]
    return torch.cat([matrices.abs(), 10 * span.log10(), powers[..., 1:] / span, coherences.abs()], dim=-1)


def _conv(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Module:
    """Return a convolution that keeps the size at stride 1. An even kernel pads more after the image, as in Keras."""
    conv = nn.Conv2d(inputs, outputs, side, stride, padding=(side - 1) // 2)
    return conv if side % 2 else nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), conv)


def _rectified(inputs: int, outputs: int, side: int = 3) -> nn.Module:
    return nn.Sequential(_conv(inputs, outputs, side), nn.ReLU(inplace=True))


def _normalised(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(_conv(inputs, outputs, side, stride), BatchNorm2d(outputs, is_complex=False), nn.ReLU())


class _RepeatLast(nn.Module):
    """Repeats the last row and column of (N, C, H, W)."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:
            return F.pad(x, (0, 1, 0, 1), mode="replicate")
        # On a GPU, the gradient of torch's padding adds in an order that changes from run to run.
        x = torch.cat([x, x[:, :, -1:]], 2)
        return torch.cat([x, x[..., -1:]], 3)


class HaarCnn(nn.Module):
    """Maps complex (N, C, size, size) patches of T3 or C2, with powers of about 1, to real (N, classes) logits."""

    def __init__(self, inputs: Inputs, options: HaarCnnOptions) -> None:
        super().__init__()
        self.sizes, features, w = matrix_sizes(inputs), 2 * inputs.channels, options.width
        self.powers = sum(map(diagonal_channels, self.sizes))
        self.standardize = Standardize(features)
        self.wavelet = nn.Sequential(_conv(4 * self.powers, w), _conv(w, w), _normalised(w, 2 * w))
        self.alexnet = nn.Sequential(
            _rectified(features, 3 * w, 11),
            nn.MaxPool2d(2),
            _rectified(3 * w, 8 * w, 5),
            _rectified(8 * w, 12 * w),
            _rectified(12 * w, 12 * w),
            _rectified(12 * w, 8 * w),
        )
        self.reduce = nn.Sequential(_normalised(10 * w, 4 * w), _normalised(4 * w, 8 * w, side=1, stride=2))
        self.stem = _rectified(features, 2 * w)
        self.residual = nn.Sequential(
            _rectified(2 * w, 4 * w), _rectified(4 * w, 4 * w, 2), _rectified(4 * w, 2 * w, 2)
        )
        # Repeating the last row and column leaves the padding out of the means.
        self.fuse = nn.Sequential(_normalised(10 * w, 2 * w), _RepeatLast(), nn.AvgPool2d(2, 1))
        side = (inputs.patch_size + 2) // 4
        self.mlp = nn.Sequential(
            *(nn.Linear(2 * w * side**2, 100), nn.ReLU(), nn.Dropout(options.dropout)),
            *(nn.Linear(100, 50), nn.ReLU(), nn.Dropout(options.dropout)),
        )
        self.head = nn.Linear(50, inputs.logits)
        # This is Keras's initialisation. Torch's would shrink the signal at each of the AlexNet's layers.
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def _standardized(self, stack: Tensor) -> Tensor:
        """Map complex (N, H, W, C) to the real (N, H, W, 2C) descriptors of all layers, with their powers first."""
        powers, others = [], []
        for matrices in split_layers(stack, self.sizes):
            side = diagonal_channels(matrices.shape[-1])
            found = descriptors(matrices, side)
            known = has_data(matrices).expand_as(found)
            powers.append((found[..., :side], known[..., :side]))
            others.append((found[..., side:], known[..., side:]))
        return self.standardize(*(torch.cat(parts, -1) for parts in zip(*powers, *others, strict=True)))

    def forward(self, z: Tensor) -> Tensor:
        x = self._standardized(z.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        deep = self.reduce(concatenate([self.wavelet(haar_level(x[:, : self.powers])), self.alexnet(x)]))
        stem = self.stem(x)
        shallow = F.max_pool2d(stem + self.residual(stem), 2, stride=4)
        return self.head(self.mlp(self.fuse(concatenate([deep, shallow])).flatten(1)))
