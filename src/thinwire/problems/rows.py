"""Rows of features, dense or sparse, stored for the two products that a linear model needs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from thinwire.arrays import Array
from thinwire.data.dataset import Matrix
from thinwire.jit import kernel
from thinwire.problems import sparse_products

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
