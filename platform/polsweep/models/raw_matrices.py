"""Helpers for the models that compute their own features from matrices or intensities."""

from torch import Tensor

from polsweep.errors import InputError
from polsweep.models.options import Inputs
from polsweep.polarimetry.bases import MATRIX_SIZE


def matrix_sizes(inputs: Inputs) -> tuple[int, ...]:
    """Return the number of channels in each layer: 6 for T3, 3 for C2, and 1 or 2 for intensities."""
    sizes = inputs.layer_sizes or (inputs.channels,)
    # Single-look samples may also have one or two channels, but theirs are complex.
    has_powers = inputs.real_channels > 0 or min(sizes) > 2
    if not (has_powers and set(sizes) <= set(MATRIX_SIZE) and sum(sizes) == inputs.channels):
        raise InputError(
            f"this model reads the 6 elements of T3 or the 3 of C2, real intensities, or a stack of these, not "
            f"{inputs.channels} channels"
        )
    return sizes


def has_data(matrices: Tensor) -> Tensor:
    """Return a boolean (..., 1) mask of complex (..., n) matrices, in which no-data is 0."""
    return (matrices != 0).any(-1, keepdim=True)
