"""Nested settings addressed by dotted keys, such as `model.grid_size`."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

_MOST_LEVELS = 16


def leaves(tree: Mapping[Any, Any], is_leaf: Callable[[Any], bool] = lambda _: False) -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted key. A key that is written both nested and dotted comes twice."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and value and not is_leaf(value):
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in leaves(value, is_leaf))
        else:
            yield str(key), value


def flatten(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the values by dotted key. Where a key is written twice, the later value stands."""
    return dict(leaves(tree))


def assign(tree: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `tree` with the dotted `changes`, making any section that is missing."""
    result = deepcopy(dict(tree))
    for key, value in changes.items():
        *sections, last = key.split(".", _MOST_LEVELS)
        node = result
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node[last] = deepcopy(value)
    return result


def merged(under: Mapping[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `over` on top of `under`, section by section. Dots in their keys mean nothing here."""
    result = dict(under)
    for key, value in over.items():
        is_section = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if is_section else value
    return result
