"""Kernels that choose rows. Each returns the bounds, rows and weights of a `Selection`."""

from typing import TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import inlined, kernel
from thinwire.randomness import below, uniform

Chosen: TypeAlias = tuple[Array, Array, Array]


@inlined
def _room(counts: Array) -> Chosen:
    """Every row starts with the weight that makes a client's sum a mean."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    for m, count in enumerate(counts):
        bounds[m + 1] = bounds[m] + count
    weights = np.empty(bounds[-1])
    for m, count in enumerate(counts):
        weights[bounds[m] : bounds[m + 1]] = 1 / count
    return bounds, np.empty(bounds[-1], np.int64), weights


@kernel
def all_rows(first_rows: Array, sizes: Array) -> Chosen:
    bounds, rows, weights = _room(sizes)
    for m in range(len(sizes)):
        own = rows[bounds[m] : bounds[m + 1]]
        for i in range(len(own)):
            own[i] = first_rows[m] + i
    return bounds, rows, weights


@kernel
def with_replacement(keys: Array, first_rows: Array, sizes: Array, counts: Array) -> Chosen:
    bounds, rows, weights = _room(counts)
    for m in range(len(sizes)):
        own, key, first, size = rows[bounds[m] : bounds[m + 1]], keys[m], first_rows[m], sizes[m]
        for i in range(len(own)):
            own[i] = first + below(key, i, size)
    return bounds, rows, weights


@kernel
def without_replacement(
    keys: Array, first_rows: Array, sizes: Array, counts: Array, taken: Array
) -> Chosen:
    """Floyd's sampling. `taken` is scratch: false for every row, before and after."""
    bounds, rows, weights = _room(np.minimum(counts, sizes))
    for m in range(len(sizes)):
        own = rows[bounds[m] : bounds[m + 1]]
        for i in range(len(own)):
            last = sizes[m] - len(own) + i
            pick = first_rows[m] + below(keys[m], last, last + 1)
            own[i] = first_rows[m] + last if taken[pick] else pick
            taken[own[i]] = True
    for row in rows:
        taken[row] = False
    return bounds, rows, weights


@kernel
def by_chance(
    keys: Array, first_rows: Array, sizes: Array, counts: Array, chances: Array, cumulated: Array
) -> Chosen:
    """Draws with replacement by each row's chance p, and divides its term by n·p."""
    bounds, rows, weights = _room(counts)
    for m in range(len(sizes)):
        ladder = cumulated[first_rows[m] : first_rows[m] + sizes[m] - 1]
        for i in range(counts[m]):
            row = first_rows[m] + np.searchsorted(ladder, uniform(keys[m], i), side="right")
            rows[bounds[m] + i] = row
            weights[bounds[m] + i] /= sizes[m] * chances[row]
    return bounds, rows, weights


@kernel
def shuffle(
    keys: Array, clients: Array, first_rows: Array, sizes: Array, order: Array, order_keys: Array
) -> None:
    """Make each client's stretch of `order` the permutation of its key, unless it already is."""
    for m, client in enumerate(clients):
        key, first = keys[m], first_rows[m]
        if order_keys[client] == key:
            continue
        order_keys[client] = key
        own = order[first : first + sizes[m]]
        for i in range(len(own)):
            j = np.uint64(below(key, i, i + 1))
            own[i] = own[j]
            own[j] = first + i


@kernel
def cut(order: Array, first_rows: Array, sizes: Array, piece: int, pieces: int) -> Chosen:
    """A row's weight is pieces/n, so that all rows count equally even where pieces differ."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    for m, size in enumerate(sizes):
        bounds[m + 1] = bounds[m] + (piece + 1) * size // pieces - piece * size // pieces
    rows, weights = np.empty(bounds[-1], np.int64), np.empty(bounds[-1])
    for m, size in enumerate(sizes):
        source = order[first_rows[m] + piece * size // pieces :]
        own = rows[bounds[m] : bounds[m + 1]]
        for i in range(len(own)):
            own[i] = source[i]
        weights[bounds[m] : bounds[m + 1]] = pieces / size
    return bounds, rows, weights
