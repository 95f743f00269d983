"""The exponential function for traced kernels."""

import math

from polsweep.nn.cpu.tracing import Value, zero_unless_above

# Adding this rounds a float32 to a whole number, and leaves that number's exponent field in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
# Smaller results become zero, because products of them would be denormal, which slows some processors.
_LEAST_EXPONENT = -40


def power_of_two(exponent: Value) -> Value:
    """Return 2ˣ for a vector within ±126, as a whole power of two times a short series."""
    rounded = exponent + _ROUNDER
    rest = exponent - (rounded - _ROUNDER)
    series = rest * (math.log(2) ** 6 / 720)
    for power in range(5, 0, -1):
        series = (series + math.log(2) ** power / math.factorial(power)) * rest
    return (series + 1) * (rounded.reinterpreted() << 23).reinterpreted()


def decay(x: Value) -> Value:
    """Return eˣ for a vector that is nowhere positive. NaN stays NaN."""
    return zero_unless_above(power_of_two(x * math.log2(math.e)), x, _LEAST_EXPONENT)
