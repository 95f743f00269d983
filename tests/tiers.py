"""Which cases of a long list are among the quick tests."""

import pytest


def one_in(step, cases):
    """Every `step`th case is quick, and the others are slow. A case that is a tuple holds several arguments.

    In a product, a step that has no factor in common with the last list's length takes that list's values in turn.
    """
    return [
        pytest.param(*(case if isinstance(case, tuple) else (case,)), marks=pytest.mark.slow if index % step else ())
        for index, case in enumerate(cases)
    ]
