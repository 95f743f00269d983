"""The size of a model, counted in two ways.

Most layers hold a complex weight as two real numbers. Such a layer has `is_complex` set, and names those
parameters in `paired`.
"""

from torch import nn


def real_parameters(model: nn.Module) -> int:
    """The real scalars that training changes: a complex weight counts twice."""
    return sum(parameter.numel() * (1 + parameter.is_complex()) for parameter in model.parameters())


def paper_parameters(model: nn.Module) -> int:
    """The count in the polyphase paper's tables: a complex weight counts once."""
    total = 0
    for module in model.modules():
        paired = getattr(module, "paired", ()) if getattr(module, "is_complex", False) else ()
        total += sum(p.numel() // (1 + (name in paired)) for name, p in module.named_parameters(recurse=False))
    return total
