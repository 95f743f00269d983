"""A model's outputs before and after a shift of its input, aligned for comparison."""

import torch
from torch import Tensor, nn

from polsweep.config.settings import RunSettings
from polsweep.data.sampling.patches import scramble

SHIFT_KINDS = ("circular", "cropped")
_LARGEST_SHIFT = 9


def _rolled(images: Tensor, shifts: Tensor) -> Tensor:
    """Roll each of the (N, C, H, W) `images` down and right by its row of the (N, 2) `shifts`."""
    rolled = [image.roll(shift, (1, 2)) for image, shift in zip(images, shifts.tolist(), strict=True)]
    return torch.stack(rolled) if rolled else images


def shifted_outputs(
    model: nn.Module, inputs: Tensor, outputs: Tensor, items: Tensor, kind: str, settings: RunSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """Return two outputs that an equivariant model makes equal, and a boolean (N,) or (N, H, W) mask of where.

    Args:
        model: The model, in evaluation mode.
        inputs: Its (N, C, size, size) inputs.
        outputs: Its outputs for them.
        items: The int64 (N,) index of each input, which sets its shift: 1 to 9 pixels on each axis.
        kind: A `circular` shift wraps the tile around. A `cropped` one moves a smaller window within it, so that new
            content enters, as when a real scene is framed differently.
        settings: The run's settings, from which a cropped shift takes the sides that suit the model.

    Example:
        >>> settings = RunSettings(task="segmentation", data={"simulate": {}})
        >>> x = torch.randn(2, 1, 8, 8)
        >>> plain, moved, _ = shifted_outputs(nn.ReLU(), x, x.relu(), torch.arange(2), "circular", settings)
        >>> torch.equal(plain, moved)
        True
    """
    size = side = inputs.shape[2]
    largest = min(_LARGEST_SHIFT, max(size - 1, 1))
    if kind == "cropped":
        multiple = settings.model_options.size_multiple
        side = max(size - _LARGEST_SHIFT, 0) // multiple * multiple or max(3 * size // 4, 1)
        largest = max(min(_LARGEST_SHIFT, size - side, side - 1), 1)
        outputs = model(inputs[..., :side, :side])
    shifts = 1 + torch.stack([scramble(items, axis) for axis in (0, 1)], dim=1) % largest
    moved = model(_rolled(inputs, -shifts)[..., :side, :side])
    if moved.ndim == 2:
        return outputs, moved, torch.ones_like(items, dtype=torch.bool)
    first_shared = shifts if kind == "cropped" else torch.zeros_like(shifts)
    seen_twice = torch.arange(side, device=items.device) >= first_shared[..., None]
    return outputs, _rolled(moved, shifts), seen_twice[:, 0, :, None] & seen_twice[:, 1, None, :]
