"""Kernels for the two products of a linear model with CSR rows: A·x, and Aᵀ·r for each client.

Shapes: `x` and `base` are `[lanes, points, outputs, width]`, with one point or one a client;
`scores` and `slopes` are `[lanes, outputs, rows]`; `out` is `[lanes, clients, outputs, width]`.
`spans[row]` is where a row starts and stops in `columns`. `values` is None when every stored value
is 1, and Numba then compiles the multiplications away.

The `_tiled` forms take eight (lane, output) pairs through each row at once. They interleave the
pairs in a scratch tile, and pad the last tile by repeating its last pair.

LLVM will not vectorise a short loop over lanes by itself, so intrinsics spell out vectors of eight
float64 values. On narrower hardware each operation becomes two or four. Their arrays are flat and
contiguous, and no offset is checked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from thinwire.arrays import Array
from thinwire.jit import inlined, kernel, summing_kernel

WIDTH = 8

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_Signed = tuple[Any, Any]
"""What an intrinsic returns: its signature and the function that emits its code."""


class _VectorType(types.Type):  # type: ignore[misc]
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType("float64x8")
_offset = types.int64


def _data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), picks)
    return builder.shuffle_vector(first, second, mask)


@intrinsic
def zeros(_: Any) -> _Signed:
    return _vector(), lambda *_: ir.Constant(_VECTOR, [0.0] * WIDTH)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> _Signed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = _data(context, builder, array, args[0])
        return builder.load(_address(builder, data, args[1]), align=8)

    return _vector(array, _offset), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> _Signed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        data = _data(context, builder, array, args[0])
        builder.store(args[2], _address(builder, data, args[1]), align=8)

    return types.void(array, _offset, _vector), emit


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> _Signed:
    """factor·vector + total, for a scalar factor."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        blank = ir.Constant(_VECTOR, ir.Undefined)
        first = builder.insert_element(blank, args[0], ir.IntType(32)(0))
        factors = _shuffle(builder, first, blank, [0] * WIDTH)
        product = builder.fmul(factors, args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return _vector(types.float64, _vector, _vector), emit


@intrinsic
def transpose(
    _: Any, source: Any, source_rows: Any, source_at: Any, out: Any, out_rows: Any, out_at: Any
) -> _Signed:
    """out[out_rows[i] + out_at + j] = source[source_rows[j] + source_at + i], for i, j below 8."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def addresses(first: int) -> list[Any]:
            data, rows = (
                _data(context, builder, signature.args[i], args[i]) for i in (first, first + 1)
            )
            starts = [builder.load(cgutils.gep(builder, rows, i)) for i in range(WIDTH)]
            return [_address(builder, data, builder.add(at, args[first + 2])) for at in starts]

        vectors = [builder.load(address, align=8) for address in addresses(0)]
        half = WIDTH // 2
        for _ in range(WIDTH.bit_length() - 1):  # So many perfect shuffles make a transposition.
            vectors = [
                _shuffle(
                    builder, first, second, [low + i // 2 + i % 2 * WIDTH for i in range(WIDTH)]
                )
                for first, second in zip(vectors[:half], vectors[half:], strict=True)
                for low in (0, half)
            ]
        for vector, address in zip(vectors, addresses(3), strict=True):
            builder.store(vector, address, align=8)

    return types.void(source, source_rows, _offset, out, out_rows, _offset), emit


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
