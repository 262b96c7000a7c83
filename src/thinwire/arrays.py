"""The arrays that pass between the parts: NumPy's, or on a GPU torch's."""

from collections.abc import MutableMapping
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

State: TypeAlias = MutableMapping[str, Array]
"""Named arrays, each `[lanes, clients, n]`. What is held once has a client axis of length 1."""


def namespace(array: Array) -> Any:
    """The functions that NumPy and torch have in common, for this array."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def like(values: Any, model: Array) -> Array:
    """`values` with the type and the device of `model`."""
    return namespace(model).asarray(values, dtype=model.dtype, device=model.device)


def zeros(shape: tuple[int, ...], model: Array) -> Array:
    """Zeros with the type and the device of `model`."""
    return namespace(model).zeros(shape, dtype=model.dtype, device=model.device)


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
