"""Real and complex Kolmogorov–Arnold (KAN) layers, as in CV-CPKAN (doi 10.3390/rs18020330, Eqs. 1–7)."""

from polsweep.nn.kan.layers import KanConv2d, KanLinear
from polsweep.nn.kan.operations import convolve, mix, normalise_and_mix
from polsweep.nn.spline import Grid

__all__ = ["Grid", "KanConv2d", "KanLinear", "convolve", "mix", "normalise_and_mix"]
