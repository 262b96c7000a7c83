"""Vectors of eight float64 values for Numba kernels.

LLVM will not vectorise a short loop over lanes by itself, so the sparse products spell it out.
The vectors are LLVM's portable ones: on narrower hardware each operation becomes two or four.
Every array here is flat and contiguous, and no offset is checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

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
