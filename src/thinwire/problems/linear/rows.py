"""Rows of features, dense or sparse, and evaluating a linear model on a selection of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from thinwire.arrays import Array
from thinwire.data.dataset import Matrix
from thinwire.errors import InputError
from thinwire.jit import kernel
from thinwire.problems.base import Batch, LinearModel, Selection
from thinwire.problems.linear import sparse_products

_LENGTH_CLASSES = 64


class Rows(ABC):
    @staticmethod
    def of(matrix: Matrix) -> "Rows":
        if not sparse.issparse(matrix):
            return DenseRows(np.require(matrix, requirements=["C", "W"]))
        narrow = matrix.shape[1] <= 2**16
        return SparseRows(
            np.stack([matrix.indptr[:-1], matrix.indptr[1:]], axis=1).astype(np.uint64),
            matrix.indices.astype(np.uint16 if narrow else np.uint32),
            None if (matrix.data == 1).all() else np.require(matrix.data, requirements=["C", "W"]),
        )

    @abstractmethod
    def take(self, rows: Array, weights: Array, bounds: Array) -> tuple["Rows", Array, Array]:
        """Some rows, with `rows` and `weights` in the order that they are now in.

        Rows may change places, but never across `bounds`.
        """

    def compact(self) -> "Rows":
        """In one block of memory, which pays if they are used again and again."""
        return self

    def spread_at(
        self, places: Array, slopes: Array, bounds: Array, base: Array, mass: Array
    ) -> Array:
        """`spread`, where only `places[clients, k]` of the flattened outputs need be right."""
        return self.spread(slopes, bounds, base, mass)

    @abstractmethod
    def score(self, x: Array, bounds: Array) -> Array:
        """`[lanes, outputs, rows]`: each row within `bounds` times the point of its stretch.

        `x` is `[lanes, len(bounds) − 1, outputs, width]`.
        """

    @abstractmethod
    def spread(self, slopes: Array, bounds: Array, base: Array, mass: Array) -> Array:
        """`[lanes, clients, outputs, width]`: mass·base + Σ slope·row over each client's rows."""


@dataclass(frozen=True)
class SparseRows(Rows):
    """CSR, with the narrowest column numbers that fit and no values if all are 1."""

    spans: Array
    columns: Array
    values: Array | None
    _by_column: list[Array] = field(default_factory=list)

    def take(self, rows: Array, weights: Array, bounds: Array) -> tuple[Rows, Array, Array]:
        # Among rows of equal length the processor predicts where each inner loop ends.
        rows, weights, spans = _sort_by_length(self.spans, rows, weights, bounds)
        return SparseRows(spans, self.columns, self.values), rows, weights

    def compact(self) -> Rows:
        lengths = self.spans[:, 1] - self.spans[:, 0]
        spans = np.stack([lengths.cumsum() - lengths, lengths.cumsum()], axis=1)
        values = None if self.values is None else _gather(self.spans, self.values, lengths.sum())
        return SparseRows(spans, _gather(self.spans, self.columns, lengths.sum()), values)

    def spread_at(
        self, places: Array, slopes: Array, bounds: Array, base: Array, mass: Array
    ) -> Array:
        lanes, _, outputs, width = base.shape
        if not self._by_column:
            self._by_column.extend(
                sparse_products.by_column(self.spans, self.columns, self.values, bounds, width)
            )
        ends, rows, values = self._by_column
        out = np.zeros((lanes, len(mass), outputs, width))
        sparse_products.spread_at(
            ends, rows, values if len(values) else None, places, slopes, base, mass, out
        )
        return out

    def score(self, x: Array, bounds: Array) -> Array:
        lanes, _, outputs, _ = x.shape
        scores = np.empty((lanes, outputs, bounds[-1] - bounds[0]))
        product = sparse_products.score_tiled if lanes * outputs > 1 else sparse_products.score
        product(self.spans, self.columns, self.values, bounds, x, scores)
        return scores

    def spread(self, slopes: Array, bounds: Array, base: Array, mass: Array) -> Array:
        lanes, _, outputs, width = base.shape
        out = np.empty((lanes, len(mass), outputs, width))
        product = sparse_products.spread_tiled if lanes * outputs > 1 else sparse_products.spread
        product(self.spans, self.columns, self.values, bounds, slopes, base, mass, out)
        return out


@dataclass(frozen=True)
class DenseRows(Rows):
    matrix: Array

    def take(self, rows: Array, weights: Array, bounds: Array) -> tuple[Rows, Array, Array]:
        consecutive = len(rows) > 0 and (np.diff(rows) == 1).all()
        block = self.matrix[rows[0] : rows[-1] + 1] if consecutive else self.matrix.take(rows, 0)
        return DenseRows(block), rows, weights

    def score(self, x: Array, bounds: Array) -> Array:
        scores = np.empty((x.shape[0], x.shape[2], bounds[-1] - bounds[0]))
        _dense_score(self.matrix, bounds, np.ascontiguousarray(x.swapaxes(0, 1)), scores)
        return scores

    def spread(self, slopes: Array, bounds: Array, base: Array, mass: Array) -> Array:
        out = mass[:, None, None] * base
        _dense_spread(self.matrix, bounds, slopes.reshape(out[:, 0, :, 0].size, -1), out)
        return out


@kernel
def _sort_by_length(
    spans: Array, rows: Array, weights: Array, bounds: Array
) -> tuple[Array, Array, Array]:
    """A counting sort within each client."""
    count = len(rows)
    classes, new_spans = np.empty(count, np.uint8), np.empty((count, 2), np.uint64)
    new_rows, new_weights = np.empty(count, np.int64), np.empty(count)
    places = np.empty(_LENGTH_CLASSES, np.uint64)
    for i in range(count):
        row = np.uint64(rows[i])
        classes[i] = min(spans[row, 1] - spans[row, 0], np.uint64(_LENGTH_CLASSES - 1))
    for client in range(len(bounds) - 1):
        first, last = np.uint64(bounds[client]), np.uint64(bounds[client + 1])
        for length in range(_LENGTH_CLASSES):
            places[length] = 0
        for i in range(first, last):
            places[classes[i]] += np.uint64(1)
        place = first
        for length in range(_LENGTH_CLASSES):
            places[length], place = place, place + places[length]
        for i in range(first, last):
            place, row = places[classes[i]], np.uint64(rows[i])
            places[classes[i]] = place + np.uint64(1)
            new_rows[place], new_weights[place] = rows[i], weights[i]
            new_spans[place, 0], new_spans[place, 1] = spans[row, 0], spans[row, 1]
    return new_rows, new_weights, new_spans


@kernel
def _gather(spans: Array, entries: Array, count: int) -> Array:
    gathered, place = np.empty(np.int64(count), entries.dtype), 0
    for row in range(len(spans)):
        for entry in range(spans[row, 0], spans[row, 1]):
            gathered[place] = entries[entry]
            place += 1
    return gathered


@kernel
def _dense_score(matrix: Array, bounds: Array, points: Array, scores: Array) -> None:
    pairs = scores.shape[0] * scores.shape[1]
    flat = scores.reshape(pairs, scores.shape[2])
    for point in range(len(points)):
        first, last = bounds[point], bounds[point + 1]
        product = np.dot(points[point].reshape(pairs, -1), matrix[first:last].T)
        for pair in range(pairs):
            target = flat[pair, first - bounds[0] :]
            for i in range(last - first):
                target[i] = product[pair, i]


@kernel
def _dense_spread(matrix: Array, bounds: Array, slopes: Array, out: Array) -> None:
    lanes, clients, outputs, width = out.shape
    for client in range(clients):
        first, last = bounds[client], bounds[client + 1]
        product = np.dot(slopes[:, first:last].copy(), matrix[first:last])
        for lane in range(lanes):
            for output in range(outputs):
                for column in range(width):
                    out[lane, client, output, column] += product[lane * outputs + output, column]


_CACHED_SCORES = 2**16


class LinearBatch(Batch):
    def __init__(self, model: LinearModel, data: Rows, targets: Array, rows: Selection) -> None:
        self.model, self.bounds, self.dimension = model, rows.bounds, model.outputs * model.width
        self.features, self.rows, self.weights = data.take(rows.rows, rows.weights, rows.bounds)
        self.selection = Selection(rows.clients, rows.bounds, self.rows, self.weights)
        self.targets = targets.take(self.rows)
        self.mass = rows.mass()
        self._whole = np.array([0, len(self.rows)])
        self._scored: tuple[Array, Array] | None = None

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

    def losses(self, x: Array) -> Array:
        """The gradient at the same point usually follows, so the scores are kept for it."""
        scores = self._scores(x)
        totals = self.model.loss.totals(scores.copy(), self.targets, self.weights, self.bounds)
        self._scored = x, scores
        return (totals + self.model.penalty.value(x))[..., None]

    def terms(self, x: Array) -> Array:
        return self.model.loss.slope(self._scores(x), self.targets, np.ones(len(self.rows)))

    def combine(self, terms: Array, weights: Array) -> Array:
        if terms.shape[1:] != (self.model.outputs, len(self.rows)):
            raise InputError(f"These are not the batch's terms: they have the shape {terms.shape}.")
        nothing = np.zeros((len(terms), 1, self.dimension))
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
        if self._scored is not None:
            (point, scores), self._scored = self._scored, None
            if point is x:
                return scores
        if x.shape[1:] not in ((1, self.dimension), (len(self.mass), self.dimension)):
            raise self.misfit(x, self.dimension)  # The kernels trust the shape.
        bounds = self._whole if x.shape[1] == 1 else self.bounds
        return self.features.score(self._by_output(x), bounds)

    def _spread(self, slopes: Array, penalty: Array) -> Array:
        sums = self.features.spread(slopes, self.bounds, self._by_output(penalty), self.mass)
        return sums.reshape(len(sums), len(self.mass), -1)
