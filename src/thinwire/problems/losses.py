"""The terms of an objective: the losses of linear models, and the penalties.

A loss is a function of the scores `[lanes, outputs, rows]`. `totals` and `slope` run in every
round, so they work in place and use up their `scores`. exp and log are written out, to a few units
in the last place, because a call into the C library would keep a kernel from being vectorised.

A penalty is part of every row's loss, and has a curvature of at most 2λ.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import inlined_with_fma, kernel, summing_kernel


class Loss(ABC):
    curvature_bound: float
    """The largest eigenvalue that the Hessian in the scores can have."""
    squared_slope_bound = math.nan
    """Of the gradient in the scores, if it has one."""
    has_classes = True

    @abstractmethod
    def totals(self, scores: Array, targets: Array, weights: Array, bounds: Array) -> Array:
        """`[lanes, len(bounds) − 1]`: the weighted sum of the losses in each stretch of rows."""

    @abstractmethod
    def slope(self, scores: Array, targets: Array, weights: Array) -> Array:
        """`[lanes, outputs, rows]`: the derivative of each weighted loss in its scores."""

    @abstractmethod
    def curvature(self, scores: Array) -> Callable[[Array], Array]:
        """The product with each row's Hessian in the scores."""


class Logistic(Loss):
    """log(1 + exp(−y·z)) for a target y of ±1."""

    curvature_bound = 1 / 4
    squared_slope_bound = 1.0

    def totals(self, scores: Array, targets: Array, weights: Array, bounds: Array) -> Array:
        return _logistic_totals(scores, targets, weights, bounds)

    def slope(self, scores: Array, targets: Array, weights: Array) -> Array:
        _logistic_slope(scores, targets, weights)
        return scores

    def curvature(self, scores: Array) -> Callable[[Array], Array]:
        odds = np.exp(-np.abs(scores))
        second_derivative = odds / (1 + odds) ** 2
        return lambda change: second_derivative * change


class CrossEntropy(Loss):
    """log Σ_c exp(z_c) − z_y for a class number y."""

    curvature_bound = 1 / 2
    squared_slope_bound = 2.0

    def totals(self, scores: Array, targets: Array, weights: Array, bounds: Array) -> Array:
        scores -= scores.max(axis=1, keepdims=True)
        own = scores[:, targets, np.arange(len(targets))]
        losses = np.log(np.exp(scores, out=scores).sum(axis=1)) - own
        return np.add.reduceat(losses * weights, bounds[:-1], axis=1)

    def slope(self, scores: Array, targets: Array, weights: Array) -> Array:
        slope = softmax(scores, weights)
        slope[:, targets, np.arange(len(targets))] -= weights
        return slope

    def curvature(self, scores: Array) -> Callable[[Array], Array]:
        p = softmax(scores)
        return lambda change: p * (change - (p * change).sum(axis=1, keepdims=True))


class Squared(Loss):
    """½(z − y)²."""

    curvature_bound = 1.0
    has_classes = False

    def totals(self, scores: Array, targets: Array, weights: Array, bounds: Array) -> Array:
        error = scores[:, 0]
        error -= targets
        error *= error
        error *= weights
        return np.add.reduceat(error, bounds[:-1], axis=1) / 2

    def slope(self, scores: Array, targets: Array, weights: Array) -> Array:
        scores -= targets
        scores *= weights
        return scores

    def curvature(self, scores: Array) -> Callable[[Array], Array]:
        return lambda change: change


def softmax(scores: Array, total: Array | float = 1.0) -> Array:
    """Turn `scores`, in place, into shares of `total`."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores *= total / scores.sum(axis=1, keepdims=True)
    return scores


@summing_kernel
def _logistic_totals(scores: Array, targets: Array, weights: Array, bounds: Array) -> Array:
    totals, first, stretch = np.zeros((len(scores), len(bounds) - 1)), 0, 0
    while first < len(targets):
        stretch += first == bounds[stretch + 1]
        # Rows of one weight can share a logarithm.
        ahead, count = weights[first : min(first + MOST_FACTORS, bounds[stretch + 1])], 1
        while count < len(ahead) and ahead[np.uint64(count)] == ahead[0]:
            count += 1
        signs = targets[first : first + count]
        for lane in range(len(scores)):
            own, hinge = scores[lane, 0, first : first + count], 0.0
            for row in range(count):
                margin = signs[row] * own[row]
                hinge += 0.0 if margin > 0 else -margin
                above, below = exp_as_fraction(-abs(margin))
                own[row] = above / below
            totals[lane, stretch] += ahead[0] * (hinge + sum_log1p(own))
        first += count
    return totals


@kernel
def _logistic_slope(scores: Array, targets: Array, weights: Array) -> None:
    for lane in range(len(scores)):
        own = scores[lane, 0]
        for row in range(len(own)):
            above, below = exp_as_fraction(targets[row] * own[row])
            own[row] = -targets[row] * weights[row] * below / (below + above)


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


@dataclass(frozen=True)
class Penalty(ABC):
    strength: float
    free_every: int = 0
    """If not 0, the last of every so many weights is an intercept that it leaves alone."""
    convex: ClassVar[bool]

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} {self.strength:.4g}"

    def penalised(self, x: Array) -> Array:
        """x with zeros for what is free."""
        if not self.free_every:
            return x
        x = x.copy()
        x[..., self.free_every - 1 :: self.free_every] = 0
        return x

    @abstractmethod
    def value(self, x: Array) -> Array: ...

    @abstractmethod
    def gradient(self, x: Array) -> Array: ...

    @abstractmethod
    def curvature(self, x: Array) -> Array:
        """The diagonal of its Hessian."""


class L2(Penalty):
    """λ‖x‖²."""

    convex = True

    def value(self, x: Array) -> Array:
        return self.strength * np.vecdot(self.penalised(x), x)

    def gradient(self, x: Array) -> Array:
        return 2 * self.strength * self.penalised(x)

    def curvature(self, x: Array) -> Array:
        return self.gradient(np.ones_like(x))


class Nonconvex(Penalty):
    """λ·Σ x_i²/(1 + x_i²), a smooth count of the weights that are far from zero."""

    convex = False

    def value(self, x: Array) -> Array:
        x = self.penalised(x)
        return self.strength * (x * x / (1 + x * x)).sum(axis=-1)

    def gradient(self, x: Array) -> Array:
        return 2 * self.strength * self.penalised(x) / (1 + x * x) ** 2

    def curvature(self, x: Array) -> Array:
        return self.penalised(2 * self.strength * (1 - 3 * x * x) / (1 + x * x) ** 3)
