"""Evaluating a linear model on a selection of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array
from thinwire.problems.base import Batch, Selection
from thinwire.problems.losses import Loss
from thinwire.problems.penalties import Penalty
from thinwire.problems.rows import Rows

_CACHED_SCORES = 2**16


@dataclass(frozen=True)
class LinearModel:
    loss: Loss
    penalty: Penalty
    outputs: int
    width: int


class LinearBatch(Batch):
    def __init__(self, model: LinearModel, data: Rows, targets: Array, rows: Selection) -> None:
        self.model = model
        self.bounds = rows.bounds
        self.features, self.rows, self.weights = data.take(rows.rows, rows.weights, rows.bounds)
        self.selection = Selection(rows.clients, rows.bounds, self.rows, self.weights)
        self.targets = targets[self.rows]
        self.mass = rows.mass()
        self._whole = np.array([0, len(self.rows)])

    def gradient(self, x: Array) -> Array:
        slopes = self.model.loss.slope(self._scores(x), self.targets, self.weights)
        return self._spread(slopes, self.model.penalty.gradient(x))

    def kept(self) -> "LinearBatch":
        self.features = self.features.compact()
        return self

    def gradient_at(self, x: Array, places: Array) -> Array:
        slopes = self.model.loss.slope(self._scores(x), self.targets, self.weights)
        base = self._by_output(self.model.penalty.gradient(x))
        sums = self.features.spread_at(places, slopes, self.bounds, base, self.mass)
        return sums.reshape(len(sums), len(self.mass), -1)

    def gradient_and_loss(self, x: Array) -> tuple[Array, Array]:
        loss, penalty, scores = self.model.loss, self.model.penalty, self._scores(x)
        losses = loss.totals(scores.copy(), self.targets, self.weights, self.bounds)
        gradient = self._spread(loss.slope(scores, self.targets, self.weights), penalty.gradient(x))
        return gradient, (losses + penalty.value(x))[..., None]

    def terms(self, x: Array) -> Array:
        return self.model.loss.slope(self._scores(x), self.targets, np.ones(len(self.rows)))

    def combine(self, terms: Array, weights: Array) -> Array:
        nothing = np.zeros((len(terms), 1, self.model.outputs * self.model.width))
        return self._spread(np.multiply(terms, weights, order="C"), nothing)

    def loss(self, x: Array) -> Array:
        """`[lanes]`: the weighted losses of all rows at `x[lanes, 1, d]`, and the penalty once."""
        total = self.model.penalty.value(x[:, 0])
        for rows, scores in self.score_blocks(x):
            block = self.targets[rows], self.weights[rows], np.array([0, scores.shape[2]])
            total += self.model.loss.totals(scores, *block)[:, 0]
        return total

    def score_blocks(self, x: Array) -> Iterator[tuple[slice, Array]]:
        """The scores at `x[lanes, 1, d]`, in stretches of rows that fit the cache."""
        points = self._by_output(x)
        # Each stretch reads the whole model again, so a wide model takes longer ones.
        length = max(_CACHED_SCORES // (len(x) * self.model.outputs), 4 * self.model.width)
        for first in range(0, len(self.rows), length):
            last = min(first + length, len(self.rows))
            yield slice(first, last), self.features.score(points, np.array([first, last]))

    def hessian_at(self, x: Array) -> Callable[[Array], Array]:
        """The product with the Hessian at `x[d]`, for one client and an L2 penalty."""
        curvature = self.model.loss.curvature(self._scores(x[None, None]))

        def times(vector: Array) -> Array:
            direction = vector.reshape(1, 1, -1)
            slopes = curvature(self._scores(direction)) * self.weights
            return self._spread(slopes, self.model.penalty.gradient(direction)).ravel()

        return times

    def _by_output(self, x: Array) -> Array:
        return np.ascontiguousarray(x).reshape(len(x), -1, self.model.outputs, self.model.width)

    def _scores(self, x: Array) -> Array:
        bounds = self._whole if x.shape[1] == 1 else self.bounds
        return self.features.score(self._by_output(x), bounds)

    def _spread(self, slopes: Array, penalty: Array) -> Array:
        sums = self.features.spread(slopes, self.bounds, self._by_output(penalty), self.mass)
        return sums.reshape(len(sums), len(self.mass), -1)
