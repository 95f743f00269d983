"""Layers that halve and double the resolution of (N, C, H, W) tensors, complex or real.

An image is four interleaved phases, numbered 2·(row offset) + (column offset). A shift permutes them, so a rule that
picks a phase by its content picks the same pixels wherever the image lies. Putting them back in their places keeps
the network equivariant. An odd side is first extended by one wrapped row or column, which upsampling drops again.
"""

from polsweep.nn.polyphase.learned import LearnedSampler, selection_entropies, set_temperature
from polsweep.nn.polyphase.samplers import AdaptiveSampler, FixedSampler, Sampler

__all__ = ["AdaptiveSampler", "FixedSampler", "LearnedSampler", "Sampler", "selection_entropies", "set_temperature"]
