"""exp and sums of logarithms, written so that a kernel's loop over them can be vectorised.

A call into the C library would force one value at a time. Both are good to a few units in the
last place.
"""

import math

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import inlined_with_fma

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LIMIT = 600.0
"""Beyond this, a loss would compute with subnormal numbers, which many processors do slowly."""

MOST_FACTORS = 1000
"""The product of so many numbers below 2 is still finite."""


@inlined_with_fma
def exp_as_fraction(x: float) -> tuple[float, float]:
    """e to the x, with x held within ±600, for a caller that divides anyway. NaN stays NaN."""
    x = _LIMIT if x > _LIMIT else -_LIMIT if x < -_LIMIT else x
    # Adding 1.5·2^52 rounds to a whole number and leaves it in the low bits.
    shifted = np.float64(x * (1 / math.log(2)) + 1.5 * 2.0**52)
    twos = shifted - 1.5 * 2.0**52
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    # The Padé approximant of degree 6.
    square = rest * rest
    even = ((square + 840) * square + 75600) * square + 665280
    odd = ((42 * square + 10080) * square + 332640) * rest
    power = np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)
    return float(power * (even + odd)), float(even - odd)


@inlined_with_fma
def sum_log1p(values: Array) -> float:
    """Σ log(1 + v) for values in [0, 1], as the logarithm of a product. Uses up `values`."""
    count = len(values)
    while count > 2:
        half = count >> 1
        count -= half
        upper = values[count:]
        for i in range(half):
            # The product less 1, so that small values keep their digits.
            values[i] += upper[i] + values[i] * upper[i]
    return math.log1p(values[0]) + (math.log1p(values[1]) if count == 2 else 0.0)
