"""The SiLU and the four cubic B-splines that are non-zero at an input, and their slopes, for traced kernels."""

import math

from polsweep.nn.cpu.exponential import power_of_two
from polsweep.nn.cpu.tracing import Value, at_least, at_most
from polsweep.nn.spline import Grid


def knots(grid: Grid) -> tuple[float, float, int]:
    """Return the arguments from which a kernel makes its `Knots`."""
    return float(-grid.first_knot / grid.spacing), float(1 / grid.spacing), int(grid.size)


def sigmoid(x: Value) -> Value:
    """Return 1 / (1 + e⁻ˣ)."""
    return 1 / (power_of_two(at_most(at_least(x * -math.log2(math.e), -80), 80)) + 1)


def silu_slope(x: Value, gate: Value) -> Value:
    """Return the derivative of the SiLU at `x`, whose sigmoid is `gate`."""
    return gate + x * gate * (1 - gate)


class Knots:
    """A `Grid` in a kernel. An edge has `terms` weights: the SiLU's, then `splines` coefficients."""

    def __init__(self, origin: Value, per_unit: Value, size: Value) -> None:
        self.origin, self.per_unit, self.size, self.splines, self.terms = origin, per_unit, size, size + 3, size + 4

    def active(self, x: Value, slopes: bool = False) -> tuple[Value, list[Value]]:
        """Return the number i of the interval, and the values or `slopes` of splines i − 3 to i.

        Not all of those need exist. NaN counts as off the grid, so that it never becomes a wild index.
        """
        position = at_most(at_least(x * self.per_unit + self.origin, 0), self.size + 6)
        interval = position.whole()
        t = position - interval
        s = 1 - t
        tt, ss = t * t, s * s
        if slopes:
            half, steep, double = (factor * self.per_unit for factor in (0.5, 1.5, 2))
            return interval, [ss * (-1 * half), t * (t * steep - double), s * (double - s * steep), tt * half]
        return interval, [ss * s * (1 / 6), tt * (t * 0.5 - 1) + 2 / 3, ss * (s * 0.5 - 1) + 2 / 3, tt * t * (1 / 6)]
