"""Losses of linear models, as functions of the scores `[lanes, outputs, rows]`.

`totals` and `slope` run in every round, so they work in place and use up their `scores`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import kernel, summing_kernel
from thinwire.problems.elementary import MOST_FACTORS, exp_as_fraction, sum_log1p


class Loss(ABC):
    curvature_bound: float
    """The largest eigenvalue that the Hessian in the scores can have."""
    squared_slope_bound = math.nan
    """Of the gradient in the scores, if it has one."""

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
