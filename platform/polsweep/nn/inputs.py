"""The two steps from a scene to a model's input, as operations that a GPU does in one launch each."""

from torch import Tensor

from polsweep.data.normalization import AnyNormalization
from polsweep.data.sampling.patches import HeldTensors, gather_patches, scramble
from polsweep.nn.backends import operation


@operation
def gather(x: Tensor, image: HeldTensors, size: int, key: Tensor | int | None) -> Tensor:
    """Return the complex64 (N, size, size, C) patches around the flat int64 (N,) pixels `x`.

    With a `key`, each patch is mirrored and turned in a way that depends on that key and on its pixel.
    """
    return gather_patches(image, x, size, None if key is None else scramble(x, key))


@operation
def normalise(x: Tensor, normalization: AnyNormalization) -> Tensor:
    """Return the network inputs of complex64 (..., C) values."""
    return normalization(x)
