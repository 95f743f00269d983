"""Learned polyphase sampling (LPS), with its Gumbel temperature and its entropy."""

from collections.abc import Mapping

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
    """Learned polyphase sampling (LPS), in which a network rates each phase.

    Evaluation keeps the best phase. Training blends the phases by a Gumbel softmax, whose `temperature` starts at 1.

    Args:
        smooth: Whether a low-pass filter comes before halving and after doubling.
        scorer: A shift-equivariant network. The mean of its output for a phase is that phase's rating.
        projection: Makes the ratings real.
        straight_through: Whether training keeps one drawn phase, and uses the blend only for its gradient.

    Example:
        >>> from polsweep.nn.projections import Norm
        >>> sampler = LearnedSampler(False, nn.Identity(), Norm(), straight_through=False).eval()
        >>> half, weights = sampler(torch.tensor([[[[1, 5j], [2, 3]]]]))
        >>> half.item(), weights.tolist()
        (5j, [[0.0, 1.0, 0.0, 0.0]])
    """

    def __init__(self, smooth: bool, scorer: nn.Module, projection: Projection, straight_through: bool) -> None:
        super().__init__(smooth)
        self.scorer, self.projection, self.straight_through = scorer, projection, straight_through
        self.temperature = 1.0
        # These are not buffers: DDP would overwrite them, and they do not belong in a checkpoint.
        self.entropy_sum: Tensor | float = 0.0
        self.samples = 0

    def apply_epoch_settings(self, settings: Mapping[str, float]) -> None:
        """Take the run's temperature, if its model uses one (see `polsweep.models.protocol`)."""
        self.temperature = settings.get("temperature", self.temperature)

    def epoch_statistics(self) -> dict[str, float]:
        """Return the mean entropy of the training samples since the last call, if there were any."""
        statistics = {"entropy": float(self.entropy_sum) / self.samples} if self.samples else {}
        self.entropy_sum, self.samples = 0.0, 0
        return statistics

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
    """Return whether every softmax behind `blend` is one-hot, as at a low temperature. MSoftmax then gives halves."""
    doubled = 2 * blend.detach()
    return bool(((doubled - doubled.round()).abs() < _SATURATED).all())


def _learned_samplers(model: nn.Module) -> list[LearnedSampler]:
    return [module for module in model.modules() if isinstance(module, LearnedSampler)]


def set_temperature(model: nn.Module, tau: float) -> None:
    """Set the Gumbel temperature of every `LearnedSampler` in `model` to `tau`, which must be above 0.

    Example:
        >>> import polsweep
        >>> model = polsweep.create_model("unet", in_channels=1, num_classes=2, width=2, depth=2)
        >>> set_temperature(model, 0.1)
        >>> [sampler.temperature for sampler in model.encoder.samplers]
        [0.1, 0.1]
    """
    for sampler in _learned_samplers(model):
        if not tau > 0:
            raise InputError(f"the Gumbel temperature must be above 0, not {tau}")
        sampler.temperature = tau


def selection_entropies(model: nn.Module) -> list[float]:
    """Return each learned level's mean entropy over the training samples since the last call, finest level first.

    It is the entropy in nats of the scorer's distribution, without noise or temperature: from 0 for a certain
    choice to ln 4 for no preference. The list is empty if there is no such level or no such sample.

    Example:
        >>> from polsweep.nn.projections import Norm
        >>> sampler = LearnedSampler(False, nn.Identity(), Norm(), straight_through=False)
        >>> _ = sampler(torch.ones(1, 1, 2, 2, dtype=torch.complex64))  # Four phases that are all alike.
        >>> [round(entropy, 3) for entropy in selection_entropies(sampler)]
        [1.386]
    """
    return [entropy for sampler in _learned_samplers(model) for entropy in sampler.epoch_statistics().values()]
