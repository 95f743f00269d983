"""The size of a model, counted in two ways.

Most layers hold a complex weight as two real numbers. Such a layer has `is_complex` set, and names those
parameters in `paired`.
"""

from torch import nn


def real_parameters(model: nn.Module) -> int:
    """Return the number of real scalars that training changes, so a complex weight counts twice.

    Example:
        >>> from polsweep.nn.layers import Conv2d
        >>> real_parameters(Conv2d(3, 1, (1, 1)))  # Three complex weights and a complex bias.
        8
    """
    return sum(2 * each.numel() if each.is_complex() else each.numel() for each in model.parameters())


def paper_parameters(model: nn.Module) -> int:
    """Return the count of the polyphase paper's tables, in which a complex weight counts once.

    Example:
        >>> from polsweep.nn.layers import Conv2d
        >>> paper_parameters(Conv2d(3, 1, (1, 1)))
        4
    """
    total = 0
    for module in model.modules():
        paired = getattr(module, "paired", ()) if getattr(module, "is_complex", False) else ()
        for name, parameter in module.named_parameters(recurse=False):
            total += parameter.numel() // 2 if name in paired else parameter.numel()
    return total
