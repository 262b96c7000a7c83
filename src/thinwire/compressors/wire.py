"""The wire format: fields laid end to end, little-endian, with no header."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from thinwire.arrays import Array


class Numbers(NamedTuple):
    """A field of `length` values of one NumPy type."""

    length: int
    dtype: str = "<f4"

    @property
    def nbytes(self) -> int:
        return self.length * np.dtype(self.dtype).itemsize

    def pack(self, values: Array) -> Array:
        return np.ascontiguousarray(values, self.dtype).view(np.uint8)

    def unpack(self, buffer: Array) -> Array:
        return np.require(buffer.view(self.dtype), requirements=["C", "A", "W"])


Layout: TypeAlias = Mapping[str, Numbers]
"""The fields of one vector's payload, in the order in which they travel."""

Fields: TypeAlias = Mapping[str, Array]
"""The values of those fields, each `[lanes, clients, length]`."""
