"""Nested settings addressed by dotted keys, such as `model.grid_size`."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any


def flatten(tree: Mapping[Any, Any], is_leaf: Callable[[Mapping[Any, Any]], bool] = lambda _: False) -> dict[str, Any]:
    """One dotted key for each value. Where a key is written twice, the later value stands."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value and not is_leaf(value):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value, is_leaf).items()}
        else:
            flat[str(key)] = value
    return flat


def assign(tree: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `tree` with the dotted `changes`, making any section that is missing."""
    result = deepcopy(dict(tree))
    for key, value in changes.items():
        *sections, last = key.split(".")
        node = result
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node[last] = deepcopy(value)
    return result
