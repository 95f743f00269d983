"""Learned polyphase sampling (LPS), with its Gumbel temperature and its entropy."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.errors import InputError
from polsweep.nn.backends import operation
from polsweep.nn.parts import from_parts
from polsweep.nn.phases import as_phases
from polsweep.nn.polyphase.samplers import Sampler, phase_energies
from polsweep.nn.projections import Projection

NEGLIGIBLE_LOGIT = -40.0
_SATURATED = 1e-14


@operation
def gumbel_softmax(x: Tensor, waits: Tensor, projection: Projection, temperature: Tensor, entropy: Tensor) -> Tensor:
    """Return the (N, 4) blend of the phases for their float64 (N, 4, S) scores `x`.

    Args:
        x: The scores.
        waits: Exponential random numbers of that shape. Minus their logarithm is the Gumbel noise.
        projection: Combines the S scores of a phase.
        temperature: A scalar.
        entropy: The samples' entropies, without noise, are added to its first element, and their number to its second.
    """
    entropy[0].add_(torch.special.entr(projection.combine(x.detach()).softmax(1)).sum())
    entropy[1].add_(len(x))
    sharpened = projection.combine((x - waits.log()) / temperature).log_softmax(1)
    # Vanishing weights become exact zeros, because denormal numbers slow a processor many times over.
    return sharpened.exp() * (sharpened > NEGLIGIBLE_LOGIT)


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

    tau: Tensor
    entropy: Tensor

    def __init__(self, smooth: bool, scorer: nn.Module, projection: Projection, straight_through: bool) -> None:
        super().__init__(smooth)
        self.scorer, self.projection, self.straight_through = scorer, projection, straight_through
        # These tensors change in place, since a CUDA graph would freeze Python numbers. No checkpoint has them.
        self.register_buffer("tau", torch.ones((), dtype=torch.float64), persistent=False)
        self.register_buffer("entropy", torch.zeros(2, dtype=torch.float64), persistent=False)

    @property
    def temperature(self) -> float:
        return float(self.tau)

    @temperature.setter
    def temperature(self, value: float) -> None:
        self.tau.fill_(value)

    def apply_epoch_settings(self, settings: Mapping[str, float]) -> None:
        """Take the run's temperature, if its model uses one (see `polsweep.models.protocol`)."""
        if "temperature" in settings:
            self.temperature = settings["temperature"]

    def epoch_statistics(self) -> dict[str, float]:
        """Return the mean entropy of the training samples since the last call, if there were any."""
        total, samples = self.entropy.tolist()
        self.entropy.zero_()
        return {"entropy": total / samples} if samples else {}

    def select(self, x: Tensor, is_complex: bool) -> Tensor:
        ratings = self.scorer(from_parts(as_phases(x).flatten(0, 2), is_complex))
        scores = self.projection.pooled(ratings).unflatten(0, (len(x), 4))
        if not self.training:
            logits = self.projection.combine(scores.detach())
            # A scorer with dead units is linear, and rates low-passed phases all alike. Their norms then decide.
            is_best = logits == logits.amax(1, keepdim=True)
            return F.one_hot(torch.where(is_best, phase_energies(x), -1).argmax(1), 4)
        waits = torch.empty_like(scores).exponential_()
        blend = gumbel_softmax(scores, waits, self.projection, self.tau, self.entropy)
        if _is_saturated(blend):
            # No gradient would reach the scorer, so its backward pass is skipped. DDP still wants zeros from it.
            # Each parameter needs its own: DDP writes the other workers' gradients over them.
            blend = blend.detach() + sum((0 * parameter).sum() for parameter in self.parameters())
        if self.straight_through:
            return F.one_hot(self.projection.draw(scores - waits.log()), 4) + (blend - blend.detach())
        return blend


def _is_saturated(blend: Tensor) -> bool:
    """Return whether every softmax behind `blend` is one-hot, as at a low temperature. MSoftmax then gives halves.

    Only a CPU looks. A GPU would have to wait for the answer, which no CUDA graph can hold.
    """
    if not blend.is_cpu:
        return False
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
