"""Kernels for the two products of a linear model with CSR rows: A·x, and Aᵀ·r for each client.

Shapes: `x` and `base` are `[lanes, points, outputs, width]`, with one point or one a client;
`scores` and `slopes` are `[lanes, outputs, rows]`; `out` is `[lanes, clients, outputs, width]`.
`spans[row]` is where a row starts and stops in `columns`. `values` is None when every stored value
is 1, and Numba then compiles the multiplications away.

The `_tiled` forms take eight (lane, output) pairs through each row at once. They interleave the
pairs in a scratch tile, and pad the last tile by repeating its last pair.
"""

from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import inlined, kernel, summing_kernel
from thinwire.problems.simd import WIDTH, load, multiply_add, store, transpose, zeros

_TILE_ROWS = np.arange(WIDTH) * WIDTH
_BLOCK = 128
"""Rows that are transposed together: few enough to stay in the first-level cache."""


@inlined
def _value(values: Array | None, entry: Any) -> Any:
    if values is None:
        return 1.0
    return values[entry]


@inlined
def _entries(spans: Array, row: int) -> range:
    # Unsigned indices spare Numba its check for negative ones.
    return range(spans[np.uint64(row), 0], spans[np.uint64(row), 1])


@kernel
def score(
    spans: Array, columns: Array, values: Array | None, bounds: Array, x: Array, scores: Array
) -> None:
    for point in range(len(bounds) - 1):
        weights = x[0, point, 0]
        for row in range(bounds[point], bounds[point + 1]):
            total = -0.0
            for entry in _entries(spans, row):
                total += _value(values, entry) * weights[columns[entry]]
            scores[0, 0, np.uint64(row - bounds[0])] = total


@kernel
def spread(
    spans: Array,
    columns: Array,
    values: Array | None,
    bounds: Array,
    slopes: Array,
    base: Array,
    mass: Array,
    out: Array,
) -> None:
    for client in range(len(mass)):
        total, own_base = out[0, client, 0], base[0, min(client, base.shape[1] - 1), 0]
        for column in range(len(total)):
            total[column] = mass[client] * own_base[column]
        for row in range(bounds[client], bounds[client + 1]):
            slope = slopes[0, 0, np.uint64(row)]
            for entry in _entries(spans, row):
                total[columns[entry]] += _value(values, entry) * slope


@kernel
def score_tiled(
    spans: Array, columns: Array, values: Array | None, bounds: Array, x: Array, scores: Array
) -> None:
    lanes, points, outputs, width = x.shape
    tile, block, offsets = _new_tile(width), _new_tile(_BLOCK), np.empty(WIDTH, np.int64)
    for pair in range(0, lanes * outputs, WIDTH):
        for point in range(points):
            _locate(pair, lanes, points, outputs, width, point, offsets)
            _interleave(x.reshape(-1), offsets, 0, width, tile)
            _locate(pair, lanes, 1, outputs, scores.shape[2], 0, offsets)
            for first in range(bounds[point], bounds[point + 1], _BLOCK):
                count = min(_BLOCK, bounds[point + 1] - first)
                for i in range(count):
                    total = zeros()
                    for entry in _entries(spans, first + i):
                        weights = load(tile, WIDTH * np.int64(columns[entry]))
                        total = multiply_add(_value(values, entry), weights, total)
                    store(block, WIDTH * i, total)
                _separate(block, count, scores.reshape(-1), offsets, first - bounds[0])


@kernel
def spread_tiled(
    spans: Array,
    columns: Array,
    values: Array | None,
    bounds: Array,
    slopes: Array,
    base: Array,
    mass: Array,
    out: Array,
) -> None:
    lanes, points, outputs, width = base.shape
    tile, base_tile, block = _new_tile(width), _new_tile(width), _new_tile(_BLOCK)
    offsets = np.empty(WIDTH, np.int64)
    for pair in range(0, lanes * outputs, WIDTH):
        for client in range(len(mass)):
            if client < points:
                _locate(pair, lanes, points, outputs, width, client, offsets)
                _interleave(base.reshape(-1), offsets, 0, width, base_tile)
            for at in range(0, WIDTH * width, WIDTH):
                store(tile, at, multiply_add(mass[client], load(base_tile, at), zeros()))
            _locate(pair, lanes, 1, outputs, slopes.shape[2], 0, offsets)
            for first in range(bounds[client], bounds[client + 1], _BLOCK):
                count = min(_BLOCK, bounds[client + 1] - first)
                _interleave(slopes.reshape(-1), offsets, first, count, block)
                for i in range(count):
                    slope = load(block, WIDTH * i)
                    for entry in _entries(spans, first + i):
                        cell = WIDTH * np.int64(columns[entry])
                        total = multiply_add(_value(values, entry), slope, load(tile, cell))
                        store(tile, cell, total)
            _locate(pair, lanes, len(mass), outputs, width, client, offsets)
            _separate(tile, width, out.reshape(-1), offsets, 0)


@kernel
def by_column(
    spans: Array, columns: Array, values: Array | None, bounds: Array, width: int
) -> tuple[Array, Array, Array]:
    """The entries in the order of (client, column): where each such cell ends, rows and values."""
    ends = np.zeros((len(bounds) - 1) * width + 1, np.int64)
    for client in range(len(bounds) - 1):
        for row in range(bounds[client], bounds[client + 1]):
            for entry in _entries(spans, row):
                ends[client * width + columns[entry] + 1] += 1
    for cell in range(1, len(ends)):
        ends[cell] += ends[cell - 1]
    rows, moved = np.empty(ends[-1], np.uint32), np.empty(0 if values is None else ends[-1])
    for client in range(len(bounds) - 1):
        for row in range(bounds[client], bounds[client + 1]):
            for entry in _entries(spans, row):
                cell = client * width + columns[entry]
                rows[ends[cell]] = row
                if values is not None:
                    moved[ends[cell]] = values[entry]
                ends[cell] += 1
    return ends, rows, moved


@summing_kernel
def spread_at(
    ends: Array,
    rows: Array,
    values: Array | None,
    places: Array,
    slopes: Array,
    base: Array,
    mass: Array,
    out: Array,
) -> None:
    """What `spread` gives, but only at `places[clients, k]` of the flattened outputs."""
    width = out.shape[3]
    for client, i in np.ndindex(places.shape):
        output, column = divmod(np.int64(places[client, i]), width)
        cell = client * width + column
        entries = range(np.uint64(ends[cell - 1] if cell else 0), np.uint64(ends[cell]))
        for lane in range(len(out)):
            own = slopes[lane, output]
            total = mass[client] * base[lane, min(client, base.shape[1] - 1), output, column]
            for entry in entries:
                total += _value(values, entry) * own[rows[entry]]
            out[lane, client, output, column] = total


@kernel
def _new_tile(length: int) -> Array:
    """Room for `length` vectors, aligned so that none straddles two cache lines."""
    room = np.empty(WIDTH * (length + 1))
    return room[-(np.int64(room.ctypes.data) // 8) % WIDTH :]


@kernel
def _locate(
    first: int, lanes: int, points: int, outputs: int, width: int, point: int, offsets: Array
) -> None:
    """Where eight pairs, from `first` on, start in a flat `[lanes, points, outputs, width]`."""
    lane, output = divmod(first, outputs)
    for i in range(WIDTH):
        offsets[i] = ((lane * points + point) * outputs + output) * width
        if output + 1 < outputs:
            output += 1
        elif lane + 1 < lanes:
            lane, output = lane + 1, 0


@kernel
def _interleave(source: Array, offsets: Array, at: int, count: int, tile: Array) -> None:
    if count < WIDTH:
        for i in range(count):
            for j in range(WIDTH):
                tile[WIDTH * i + j] = source[offsets[j] + at + i]
        return
    for start in range(0, count, WIDTH):
        i = min(start, count - WIDTH)  # The last square overlaps the one before.
        transpose(source, offsets, at + i, tile, _TILE_ROWS, WIDTH * i)


@kernel
def _separate(tile: Array, count: int, out: Array, offsets: Array, at: int) -> None:
    if count < WIDTH:
        for i in range(count):
            for j in range(WIDTH):
                out[offsets[j] + at + i] = tile[WIDTH * i + j]
        return
    for start in range(0, count, WIDTH):
        i = min(start, count - WIDTH)
        transpose(tile, _TILE_ROWS, WIDTH * i, out, offsets, at + i)
