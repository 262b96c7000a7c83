"""The wire format: fields laid end to end, little-endian, with no header."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import kernel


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


class Codes(NamedTuple):
    """A field of `length` whole numbers of `bits` bits each, lowest bit first."""

    length: int
    bits: int

    @property
    def nbytes(self) -> int:
        return -(-self.length * self.bits // 8)

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        return np.min_scalar_type(2**self.bits - 1)

    def pack(self, codes: Array) -> Array:
        words = self._words(codes)
        _pack_codes(codes, self.bits, words)
        return words.view(np.uint8)[..., : self.nbytes]

    def unpack(self, buffer: Array) -> Array:
        words = self._words(buffer)
        words.view(np.uint8)[..., : self.nbytes] = buffer
        codes = np.empty((*buffer.shape[:2], self.length), self.dtype)
        _unpack_codes(words, self.bits, codes)
        return codes

    def _words(self, like: Array) -> Array:
        return np.zeros((*like.shape[:2], self.nbytes // 4 + 1), "<u4")


Layout: TypeAlias = Mapping[str, Numbers | Codes]
"""The fields of one vector's payload, in the order in which they travel."""

Fields: TypeAlias = Mapping[str, Array]
"""The values of those fields, each `[lanes, clients, length]`."""


@kernel
def _pack_codes(codes: Array, bits: int, words: Array) -> None:
    for lane, m in np.ndindex(codes.shape[:2]):
        out = words[lane, m]
        pending, filled, word = np.int64(0), 0, 0
        for code in codes[lane, m]:
            pending |= np.int64(code) << filled
            filled += bits
            if filled >= 32:
                out[word] = pending & 0xFFFFFFFF
                pending, filled, word = pending >> 32, filled - 32, word + 1
        out[word] = pending


@kernel
def _unpack_codes(words: Array, bits: int, codes: Array) -> None:
    for lane, m in np.ndindex(codes.shape[:2]):
        source, out = words[lane, m], codes[lane, m]
        pending, filled, word = np.int64(0), 0, 0
        for i in range(len(out)):
            if filled < bits:
                pending |= np.int64(source[word]) << filled
                filled, word = filled + 32, word + 1
            out[i] = pending & ((1 << bits) - 1)
            pending, filled = pending >> bits, filled - bits
