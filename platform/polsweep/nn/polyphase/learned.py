"""Learned polyphase sampling (LPS), with its Gumbel temperature and its entropy."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.errors import InputError
from polsweep.nn.parts import from_parts
from polsweep.nn.phases import as_phases
from polsweep.nn.polyphase.samplers import Sampler, phase_energies
from polsweep.nn.projections import Projection

_NEGLIGIBLE_LOGIT = -40.0
_SATURATED = 1e-14


class LearnedSampler(Sampler):
    """LPS: `scorer`, a shift-equivariant network, rates each phase, and `projection` makes the ratings real.

    Evaluation keeps the best phase. Training blends the phases by a Gumbel softmax or, if `straight_through`,
    keeps one drawn phase and uses the blend's gradient.
    """

    def __init__(self, smooth: bool, scorer: nn.Module, projection: Projection, straight_through: bool) -> None:
        super().__init__(smooth)
        self.scorer, self.projection, self.straight_through = scorer, projection, straight_through
        self.temperature = 1.0
        # Not buffers: DDP would overwrite them, and they do not belong in a checkpoint.
        self.entropy_sum: Tensor | float = 0.0
        self.samples = 0

    def select(self, x: Tensor, is_complex: bool) -> Tensor:
        ratings = self.scorer(from_parts(as_phases(x).flatten(0, 2), is_complex))
        scores = self.projection.pooled(ratings).unflatten(0, (len(x), 4))
        logits = self.projection.combine(scores.detach())
        if not self.training:
            # A scorer with dead units is linear, and rates low-passed phases all alike. Their norms then decide.
            is_best = logits == logits.amax(1, keepdim=True)
            return F.one_hot(torch.where(is_best, phase_energies(x), -1).argmax(1), 4)
        self.entropy_sum = self.entropy_sum + torch.special.entr(logits.softmax(1)).sum()
        self.samples += len(x)
        noisy = scores - torch.empty_like(scores).exponential_().log()
        sharpened = self.projection.combine(noisy / self.temperature).log_softmax(1)
        # Vanishing weights become exact zeros, because denormal numbers slow a processor many times over.
        blend = sharpened.exp() * (sharpened > _NEGLIGIBLE_LOGIT)
        if _is_saturated(blend):
            # No gradient would reach the scorer, so its backward pass is skipped. DDP still wants zeros from it.
            # Each parameter needs its own: DDP writes the other workers' gradients over them.
            blend = blend.detach() + sum((0 * parameter).sum() for parameter in self.parameters())
        if self.straight_through:
            return F.one_hot(self.projection.draw(noisy), 4) + (blend - blend.detach())
        return blend


def _is_saturated(blend: Tensor) -> bool:
    """Whether every softmax behind `blend` is one-hot, as at a low temperature. MSoftmax then gives halves."""
    doubled = 2 * blend.detach()
    return bool(((doubled - doubled.round()).abs() < _SATURATED).all())


def _learned_samplers(model: nn.Module) -> list[LearnedSampler]:
    return [module for module in model.modules() if isinstance(module, LearnedSampler)]


def set_temperature(model: nn.Module, tau: float) -> None:
    """Set the Gumbel temperature at every level of `model` that has one."""
    for sampler in _learned_samplers(model):
        if not tau > 0:
            raise InputError(f"the Gumbel temperature must be above 0, not {tau}")
        sampler.temperature = tau


def selection_entropies(model: nn.Module) -> list[float]:
    """Each learned level's mean entropy over the training samples since the last call, finest level first.

    It is the entropy in nats of the scorer's distribution, without noise or temperature: from 0 for a certain
    choice to ln 4 for no preference. The list is empty if there is no such level or no such sample.
    """
    entropies = []
    for sampler in _learned_samplers(model):
        if sampler.samples:
            entropies.append(float(sampler.entropy_sum) / sampler.samples)
        sampler.entropy_sum, sampler.samples = 0.0, 0
    return entropies
