"""The three shift-equivariant networks, and the encoder and decoder that they share.

Each takes complex64 (N, C, H, W) of any size, and is complex or real as its options say.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.options import Inputs
from polsweep.models.polyphase.options import PolyphaseOptions
from polsweep.nn.activation import Activation
from polsweep.nn.backends import acts_as_gpu
from polsweep.nn.layers import CircularConv2d, DenseMaxPool2d
from polsweep.nn.norm import FullGainBatchNorm2d
from polsweep.nn.parts import as_real_channels, concatenate, from_parts, to_parts
from polsweep.nn.polyphase import AdaptiveSampler, FixedSampler, LearnedSampler, Sampler
from polsweep.nn.projections import MeanSoftmax, Mlp, Norm, PolyDec, ProductSoftmax, Projection


class Block(nn.Module):
    """A residual block: a convolution, batch norm and activation, twice, plus a 1×1 shortcut."""

    def __init__(self, in_channels: int, out_channels: int, options: PolyphaseOptions, normalise: bool = True) -> None:
        super().__init__()
        self.first = CircularConv2d(in_channels, out_channels, options.kernel_size, options.is_complex)
        self.first_activation = Activation(out_channels, options.is_complex, normalise)
        self.second = CircularConv2d(out_channels, out_channels, options.kernel_size, options.is_complex)
        self.second_activation = Activation(out_channels, options.is_complex, normalise)
        self.shortcut = CircularConv2d(in_channels, out_channels, 1, options.is_complex, bias=False)

    def forward(self, z: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """A caller that has a cheaper way to `self.shortcut(z)` passes its result."""
        shortcut = self.shortcut(z) if shortcut is None else shortcut
        return self.second_activation.after(self.second, self.first_activation.after(self.first, z), shortcut)


def _projection(options: PolyphaseOptions) -> Projection:
    if not options.is_complex:
        return Projection()
    if options.sampling != "lps":
        return Norm()
    if options.projection == "polydec":
        return PolyDec(options.poly_order)
    if options.projection == "mlp":
        return Mlp(options.mlp_sizes)
    return {"norm": Norm, "msoftmax": MeanSoftmax, "psoftmax": ProductSoftmax}[options.projection]()


def _sampler(channels: int, next_channels: int, options: PolyphaseOptions) -> Sampler:
    if options.sampling == "lps":
        scorer = Block(channels, next_channels, options, normalise=False)
        return LearnedSampler(options.low_pass, scorer, _projection(options), options.gumbel == "straight-through")
    if options.sampling == "aps":
        return AdaptiveSampler(options.low_pass)
    return FixedSampler(smooth=options.sampling == "lpf")


class EncoderLevel(NamedTuple):
    """What the decoder needs from one level of the encoder."""

    sampler: Sampler
    features: Tensor
    weights: Tensor

    def upsample(self, z: Tensor) -> Tensor:
        return self.sampler.restore(z, self.weights, self.features.shape[2:])


class Encoder(nn.Module):
    """Applies a stem, then `depth` times a sampler that halves the resolution and a block that doubles the channels."""

    def __init__(self, inputs: Inputs, options: PolyphaseOptions) -> None:
        super().__init__()
        self.is_complex, self.inputs = options.is_complex, inputs
        channels = inputs.channels if options.is_complex else inputs.real_scalars
        self.stem = CircularConv2d(channels, options.widths[0], options.kernel_size, options.is_complex)
        self.pool = DenseMaxPool2d() if options.max_pool else nn.Identity()
        self.samplers = nn.ModuleList(_sampler(*step, options) for step in pairwise(options.widths))
        self.blocks = nn.ModuleList(Block(*step, options) for step in pairwise(options.widths))

    def forward(self, z: Tensor) -> tuple[Tensor, list[EncoderLevel]]:
        if z.ndim != 4 or z.shape[1] != self.inputs.channels or not z.is_complex():
            raise ValueError(f"expected complex (N, {self.inputs.channels}, H, W), got {z.dtype} {tuple(z.shape)}")
        z = self.stem(z if self.is_complex else as_real_channels(z, self.inputs.real_channels))
        levels = []
        for sampler, block in zip(self.samplers, self.blocks, strict=True):
            assert isinstance(sampler, Sampler)
            halved, weights = sampler(self.pool(z))
            levels.append(EncoderLevel(sampler, z, weights))
            z = block(halved)
        return z, levels


class Decoder(nn.Module):
    """Mirrors the encoder: each level restores the pixels that it kept and, with `skips`, joins its features."""

    def __init__(self, out_channels: int, options: PolyphaseOptions, skips: bool) -> None:
        super().__init__()
        self.skips = skips
        self.blocks = nn.ModuleList(
            Block(wide + narrow if skips else wide, narrow, options)
            for wide, narrow in pairwise(reversed(options.widths))
        )
        self.output = CircularConv2d(options.widths[0], out_channels, 1, options.is_complex)

    def forward(self, z: Tensor, levels: list[EncoderLevel]) -> Tensor:
        for block, level in zip(self.blocks, reversed(levels), strict=True):
            assert isinstance(block, Block)
            shortcut = None if acts_as_gpu(z) else self._early_shortcut(block, level, z)
            z = level.upsample(z)
            if self.skips:
                z = concatenate([level.features, z])
            z = block(z, shortcut)
        return self.output(z)

    def _early_shortcut(self, block: Block, level: EncoderLevel, z: Tensor) -> Tensor:
        """A 1×1 layer commutes with upsampling, and costs a quarter before it. That takes more launches, though."""
        shortcut = level.upsample(block.shortcut(z, slice(-z.shape[1], None)))
        if self.skips:
            shortcut = shortcut + block.shortcut(level.features, slice(level.features.shape[1]))
        return shortcut


class ClassifierHead(nn.Module):
    """Maps latent vectors (N, features) to real (N, classes) logits."""

    def __init__(self, features: int, classes: int, options: PolyphaseOptions) -> None:
        super().__init__()
        self.linear = CircularConv2d(features, classes, 1, options.is_complex)
        # A ReLU here would cut the gradient of every negative logit, so the real twin ends at the norm.
        self.activation = Activation(classes) if options.is_complex else FullGainBatchNorm2d(classes, is_complex=False)
        self.projection = _projection(options)

    def forward(self, latent: Tensor) -> Tensor:
        return self.projection(self.activation(self.linear(latent[:, :, None, None]))).flatten(1)


class ResNet(nn.Module):
    """Maps images to real (N, classes) logits."""

    # The head whitens pooled values, which vary little, and so blows up any lag in the statistics before it.
    needs_fresh_norms = True

    def __init__(self, inputs: Inputs, options: PolyphaseOptions) -> None:
        super().__init__()
        self.encoder = Encoder(inputs, options)
        self.head = ClassifierHead(options.widths[-1], inputs.logits, options)

    def forward(self, z: Tensor) -> Tensor:
        features, _ = self.encoder(z)
        x = to_parts(features)
        mean = x.mean((1, 2), keepdim=True, dtype=torch.float64).to(x.dtype)
        return self.head(from_parts(mean, features.is_complex()).flatten(1))


class UNet(nn.Module):
    """Maps images to real (N, classes, H, W) logits."""

    def __init__(self, inputs: Inputs, options: PolyphaseOptions) -> None:
        super().__init__()
        self.encoder = Encoder(inputs, options)
        self.decoder = Decoder(inputs.logits, options, skips=True)
        self.projection = _projection(options)

    def forward(self, z: Tensor) -> Tensor:
        return self.projection(self.decoder(*self.encoder(z)))


class Autoencoder(nn.Module):
    """Maps images to their complex (N, C, H, W) reconstructions."""

    def __init__(self, inputs: Inputs, options: PolyphaseOptions) -> None:
        super().__init__()
        self.inputs = inputs
        self.encoder = Encoder(inputs, options)
        self.decoder = Decoder(inputs.channels if options.is_complex else inputs.real_scalars, options, skips=False)

    def forward(self, z: Tensor) -> Tensor:
        y = self.decoder(*self.encoder(z))
        if y.is_complex():
            return y
        real, imag = y[:, : self.inputs.channels], y[:, self.inputs.channels :]
        return torch.complex(real, F.pad(imag, (0, 0, 0, 0, self.inputs.real_channels, 0)))
