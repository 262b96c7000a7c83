"""The arrays that pass between the parts, NumPy's or torch's, and a model's layout in them."""

import math
import weakref
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

State: TypeAlias = MutableMapping[str, Array]
"""Named arrays, each `[lanes, clients, n]`. What is held once has a client axis of length 1."""

FLOAT64 = np.zeros(0)

_LARGE, _TOO_LARGE_TO_KEEP, _MOST_SPARE = 2**22, 2**27, 6
_SPARE: dict[tuple[int, int], Array] = {}
"""By length and identity. A dict's `pop` is safe among threads and finalisers."""


def namespace(array: Array) -> Any:
    """The functions that NumPy and torch have in common, for this array."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def like(values: Any, model: Array) -> Array:
    """`values` with the type and the device of `model`."""
    return namespace(model).asarray(values, dtype=model.dtype, device=model.device)


def zeros(shape: tuple[int, ...], model: Array) -> Array:
    """Zeros with the type and the device of `model`."""
    if not isinstance(model, np.ndarray) or math.prod(shape) * model.itemsize < _LARGE:
        return namespace(model).zeros(shape, dtype=model.dtype, device=model.device)
    array = empty(shape, model.dtype)
    array.fill(0)
    return array


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Large arrays reuse memory: touching fresh pages costs several times a pass over them."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if not _LARGE <= nbytes <= _TOO_LARGE_TO_KEEP:
        return np.empty(shape, dtype)
    fitting = (_SPARE.pop(key, None) for key in list(_SPARE) if key[0] == nbytes)
    block = next((own for own in fitting if own is not None), None)
    block = np.empty(nbytes, np.uint8) if block is None else block
    array = np.frombuffer(block.data, dtype)  # Every view of it keeps it alive.
    weakref.finalize(array, _give_back, block)
    return array.reshape(shape)


def _give_back(block: Array) -> None:
    _SPARE[len(block), id(block)] = block
    for key in list(_SPARE)[:-_MOST_SPARE]:
        _SPARE.pop(key, None)


def difference(first: Array, second: Array) -> Array:
    """`first − second`, where `first` has the shape of the result."""
    return first - second if first.nbytes < _LARGE else _in_spare("subtract", first, second)


def total(first: Array, second: Array) -> Array:
    return first + second if first.nbytes < _LARGE else _in_spare("add", first, second)


def product(first: Array, second: Array | float) -> Array:
    return first * second if first.nbytes < _LARGE else _in_spare("multiply", first, second)


def _in_spare(operation: str, first: Array, second: Array | float) -> Array:
    out = {"out": empty(first.shape, first.dtype)} if isinstance(first, np.ndarray) else {}
    return getattr(namespace(first), operation)(first, second, **out)


def on_host(array: Any) -> Array:
    """As a NumPy array. A CPU tensor shares its memory."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def checksum(*arrays: Any) -> int:
    """Of the values of dense or CSR arrays, to tell whether they have changed."""
    total = 0
    for array in arrays:
        if hasattr(array, "indptr"):
            total = checksum(
                total, array.data, array.indices.astype(np.int64), array.indptr.astype(np.int64)
            )
        else:
            values = np.ascontiguousarray(array)
            total = crc32((values.astype(str) if values.dtype.hasobject else values).data, total)
    return total


@dataclass(frozen=True)
class ParameterLayout:
    """The arrays lie end to end, in the order of `shapes`. They may be NumPy's or torch's.

    >>> ParameterLayout({"weight": (2, 3), "bias": (2,)}).spans["bias"]
    slice(6, 8, None)
    """

    shapes: Mapping[str, tuple[int, ...]]

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> "ParameterLayout":
        return cls({name: tuple(array.shape) for name, array in arrays.items()})

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: math.prod(shape) for name, shape in self.shapes.items()}

    @cached_property
    def spans(self) -> dict[str, slice]:
        ends = pairwise(accumulate(self.sizes.values(), initial=0))
        return {name: slice(*own) for name, own in zip(self.shapes, ends, strict=True)}

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def flatten(self, arrays: Mapping[str, Any]) -> Any:
        pieces = [arrays[name].reshape(-1) for name in self.shapes]
        return namespace(pieces[0]).concat(pieces)

    def views(self, flat: Any) -> dict[str, Any]:
        """The arrays, sharing the memory of `flat`."""
        return {name: flat[span].reshape(self.shapes[name]) for name, span in self.spans.items()}
