"""A cohort: clients that are handled together, and the batches that they can draw."""

from functools import cached_property

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.jit import kernel
from thinwire.problems.base import Batch, Problem, Selection
from thinwire.randomness import Draws, below


class Cohort:
    """Some clients, in ascending order. What a cohort remembers is a cache, never state."""

    def __init__(self, problem: Problem, clients: Array) -> None:
        self.problem = problem
        self.clients = clients
        consecutive = clients[-1] - clients[0] == len(clients) - 1
        self.index = slice(clients[0], clients[-1] + 1) if consecutive else clients
        self.sizes = problem.sizes[clients]
        self.first_rows = problem.first_rows[clients]
        self._shuffle: tuple[object, Array] = (None, clients)
        self._kept: dict[tuple[int, int], Batch] = {}
        self._counts: dict[Amount, Array] = {}

    @cached_property
    def everything(self) -> Batch:
        """All rows, so that its gradient is ∇f_m."""
        return self._piece(_row_numbers(self.first_rows, self.sizes), 0, 1)

    def sample(self, size: Amount, draws: Draws) -> Batch:
        """Each client's mean over `size` rows drawn with replacement."""
        if size not in self._counts:
            self._counts[size] = np.array([size.of(int(n)) for n in self.sizes])
        drawn = _sample(draws.keys(), self.first_rows, self.sizes, self._counts[size])
        return self.problem.batch(Selection(self.clients, *drawn))

    def shuffled(self, piece: int, pieces: int, draws: Draws, *, keep: bool = False) -> Batch:
        """One of the `pieces` into which each client cuts the permutation that `draws` give.

        A row's weight is pieces/n, so that all rows count equally even where pieces differ in
        size. `keep` is for a permutation that will come again.
        """
        name = (draws.seed, draws.purpose, draws.round)
        if self._shuffle[0] != name:
            order = _row_numbers(self.first_rows, self.sizes)
            _shuffle(order, self.sizes, draws.keys())
            self._shuffle, self._kept = (name, order), {}
        batch = self._kept.get((piece, pieces)) or self._piece(self._shuffle[1], piece, pieces)
        if keep:
            self._kept[piece, pieces] = batch
        return batch

    def _piece(self, order: Array, piece: int, pieces: int) -> Batch:
        return self.problem.batch(Selection(self.clients, *_cut(order, self.sizes, piece, pieces)))


@kernel
def _row_numbers(first_rows: Array, sizes: Array) -> Array:
    rows = np.empty(sizes.sum(), np.int64)
    start = 0
    for m in range(len(sizes)):
        own = rows[start : start + sizes[m]]
        for i in range(len(own)):
            own[i] = first_rows[m] + i
        start += sizes[m]
    return rows


@kernel
def _shuffle(order: Array, sizes: Array, keys: Array) -> None:
    start = 0
    for m in range(len(sizes)):
        own = order[start : start + sizes[m]]
        for i in range(len(own)):
            j = np.uint64(below(keys[m], i, i + 1))
            own[i], own[j] = own[j], own[i]
        start += sizes[m]


@kernel
def _cut(order: Array, sizes: Array, piece: int, pieces: int) -> tuple[Array, Array, Array]:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    for m, size in enumerate(sizes):
        bounds[m + 1] = bounds[m] + (piece + 1) * size // pieces - piece * size // pieces
    rows, weights = np.empty(bounds[-1], np.int64), np.empty(bounds[-1])
    start = 0
    for m, size in enumerate(sizes):
        own = order[start + piece * size // pieces :]
        for i in range(bounds[m + 1] - bounds[m]):
            place = np.uint64(bounds[m] + i)
            rows[place], weights[place] = own[i], pieces / size
        start += size
    return bounds, rows, weights


@kernel
def _sample(
    keys: Array, first_rows: Array, sizes: Array, counts: Array
) -> tuple[Array, Array, Array]:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    rows, weights = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
    for m, count in enumerate(counts):
        bounds[m + 1] = bounds[m] + count
        for i in range(count):
            place = np.uint64(bounds[m] + i)
            rows[place], weights[place] = first_rows[m] + below(keys[m], i, sizes[m]), 1 / count
    return bounds, rows, weights
