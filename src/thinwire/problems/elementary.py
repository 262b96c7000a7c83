"""exp and log1p as plain polynomials, so that a kernel's loop over them can be vectorised.

A call into the C library would force one value at a time. Both are good to a few units in the
last place.
"""

import math

import numpy as np

from thinwire.jit import inlined_with_fma

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
_LIMIT = 600.0
"""Beyond this, a loss would compute with subnormal numbers, which many processors do slowly."""


@inlined_with_fma
def exp(x: float) -> float:
    """e to the x, with x held within ±600. NaN stays NaN."""
    x = _LIMIT if x > _LIMIT else -_LIMIT if x < -_LIMIT else x
    # Adding 1.5·2^52 rounds to a whole number and leaves it in the low bits.
    shifted = np.float64(x * (1 / math.log(2)) + 1.5 * 2.0**52)
    twos = shifted - 1.5 * 2.0**52
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return float(series * np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64))


@inlined_with_fma
def log1p(x: float) -> float:
    """log(1 + x) for x in [0, 1]."""
    halved = x > math.sqrt(2) - 1
    ratio = (x - 1 if halved else x) / (x + 3 if halved else x + 2)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return series * ratio + (math.log(2) if halved else 0.0)
