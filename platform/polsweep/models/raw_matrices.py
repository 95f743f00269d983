"""Helpers for the models that compute their own features from T3 or C2 matrices."""

from torch import Tensor

from polsweep.errors import InputError
from polsweep.models.options import Inputs
from polsweep.polarimetry.log_features import diagonal_channels


def matrix_side(inputs: Inputs) -> int:
    """Return the number of powers in a pixel: 3 for T3, and 2 for C2."""
    if inputs.channels not in (3, 6):
        raise InputError(f"this model reads the 6 elements of T3 or the 3 of C2, not {inputs.channels} channels")
    return diagonal_channels(inputs.channels)


def has_data(matrices: Tensor) -> Tensor:
    """Return a boolean (..., 1) mask of complex (..., n) matrices, in which no-data is 0."""
    return (matrices != 0).any(-1, keepdim=True)
