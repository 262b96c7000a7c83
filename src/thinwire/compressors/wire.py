"""A payload's two forms: its fields on the wire, and the decoded vectors, as sparse as were sent.

Fields lie end to end, little-endian, with no header. `add_to` does `buffer += scale·decoded`. An
axis of length 1 in `scale` or in the indices is shared by all lanes or clients; a client axis of
length 1 in `buffer` receives the sum over clients.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import inlined, kernel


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


def block_count(size: int, length: int) -> int:
    """Nothing is padded: the last block takes what is left, from half a block to one and a half."""
    return max(1, (size + length // 2) // length)


def longest_block(size: int, length: int) -> int:
    return max(min(size, length), size - (block_count(size, length) - 1) * length)


@inlined
def block_slice(block: int, blocks: int, size: int, length: int) -> slice:
    return slice(block * length, (block + 1) * length if block + 1 < blocks else size)


_FROM_ZERO = np.zeros(1, np.int64)


@dataclass(slots=True)
class Dense:
    values: Array
    gain: float = 1.0

    def add_to(self, buffer: Array, scale: Array) -> None:
        _window_add(buffer, _FROM_ZERO, self.values, scale, self.gain)


@dataclass(slots=True)
class Window:
    """`gain·values` from `starts[clients]` on, wrapping around the end, and zero elsewhere."""

    values: Array
    starts: Array
    gain: float = 1.0

    def add_to(self, buffer: Array, scale: Array) -> None:
        _window_add(buffer, self.starts, self.values, scale, self.gain)


@dataclass(slots=True)
class Scattered:
    """`gain·values` at `indices[lanes or 1, clients, k]`, and zero elsewhere."""

    values: Array
    indices: Array
    gain: float = 1.0

    def add_to(self, buffer: Array, scale: Array) -> None:
        _scatter_add(buffer, self.indices, self.values, scale, self.gain)


Decoded: TypeAlias = Dense | Window | Scattered


@inlined
def row(array: Array, lane: int, client: int) -> Any:
    return array[min(lane, array.shape[0] - 1), min(client, array.shape[1] - 1)]


@kernel
def _window_add(buffer: Array, starts: Array, values: Array, scale: Array, gain: float) -> None:
    for lane, m in np.ndindex(values.shape[:2]):
        factor, own = gain * row(scale, lane, m)[0], values[lane, m]
        whole = row(buffer, lane, m)
        ahead = whole[starts[min(m, len(starts) - 1)] :]
        for i in range(min(len(own), len(ahead))):
            ahead[i] += factor * own[i]
        wrapped = own[len(ahead) :]
        for i in range(len(wrapped)):
            whole[i] += factor * wrapped[i]


@kernel
def _scatter_add(buffer: Array, indices: Array, values: Array, scale: Array, gain: float) -> None:
    for lane, m in np.ndindex(values.shape[:2]):
        factor = gain * row(scale, lane, m)[0]
        target, places = row(buffer, lane, m), row(indices, lane, m)
        for i in range(len(places)):
            target[places[i]] += factor * values[lane, m, i]
