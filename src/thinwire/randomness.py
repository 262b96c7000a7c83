"""Randomness as a pure function of (seed, purpose, round, client, segment).

Those five are hashed to a 64-bit key, and a key and a counter to 64 random bits, with the output
function of SplitMix64 (Steele, Lea & Flood 2014). Nothing here has state, so anyone who knows the
seed can repeat any draw: that is why Rand-k sends no indices and a checkpoint holds no generator.
"""

from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from thinwire.arrays import Array
from thinwire.errors import InputError
from thinwire.jit import inlined, kernel

EVERYONE = np.array([-1])
"""Stands in for the clients in a draw that all of them, and the server, share."""

MULTIPLIERS = tuple(map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)))


class Draws(NamedTuple):
    """The random numbers of some clients, independent from one client to the next."""

    seed: int
    purpose: str
    round: int = 0
    clients: Array = EVERYONE
    segment: int = 0

    def keys(self) -> Array:
        """One key a client, for kernels that call `bits`, `uniform` or `below`."""
        seed, purpose, round, clients, segment = self
        keys = np.empty(len(clients), np.uint64)  # A kernel is slow to return an array.
        _fill_keys(seed, crc32(purpose.encode()), round, segment, clients, keys)
        return keys

    def generators(self) -> list[np.random.Generator]:
        """One NumPy generator a client, for code that is not a kernel."""
        return [generator(key) for key in self.keys()]

    def subsets(self, size: int, count: int) -> Array:
        """`[clients, count]`: for each client a uniform subset of `range(size)`, ascending."""
        if not 0 <= count <= size < 2**32:
            raise InputError(f"There is no subset of {count:,} among {size:,}.")
        chosen = np.empty((len(self.clients), count), np.uint32)
        _fill_subsets(self.keys(), size, chosen)
        return chosen

    def normals(self, size: int) -> Array:
        """`[clients, size]`: standard normal numbers."""
        values = np.empty((len(self.clients), size + size % 2))
        _fill_normals(self.keys(), values)
        return values[:, :size]


def generator(key: int) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(key=key))


@inlined
def bits(key: Any, counter: Any) -> Any:
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * MULTIPLIERS[0]
    z = (z ^ (z >> np.uint64(30))) * MULTIPLIERS[1]
    z = (z ^ (z >> np.uint64(27))) * MULTIPLIERS[2]
    return z ^ (z >> np.uint64(31))


@inlined
def uniform(key: Any, counter: Any) -> Any:
    """A number in [0, 1)."""
    return np.int64(bits(key, counter) >> np.uint64(11)) * 2.0**-53


@inlined
def below(key: Any, counter: Any, bound: Any) -> Any:
    """A whole number in [0, bound)."""
    return np.int64(uniform(key, counter) * bound)


@kernel
def _fill_keys(seed: int, use: int, round: int, segment: int, clients: Array, keys: Array) -> None:
    shared = bits(bits(bits(bits(0, seed), use), round), segment)
    for m in range(len(clients)):
        keys[m] = bits(shared, clients[m])


@kernel
def _fill_normals(keys: Array, values: Array) -> None:
    """The Box-Muller transform."""
    for m in range(len(keys)):
        for i in range(0, values.shape[1], 2):
            radius = np.sqrt(-2 * np.log(1 - uniform(keys[m], i)))
            angle = 2 * np.pi * uniform(keys[m], i + 1)
            values[m, i], values[m, i + 1] = radius * np.cos(angle), radius * np.sin(angle)


@kernel
def _fill_subsets(keys: Array, size: int, chosen: Array) -> None:
    """Floyd's sampling into a bitmap, which then yields the members in memory order."""
    count, marks, one = chosen.shape[1], np.zeros(size // 64 + 1, np.uint64), np.uint64(1)
    for m in range(len(keys)):
        for last in range(size - count, size):
            pick = below(keys[m], last, last + 1)
            if marks[pick >> 6] & (one << np.uint64(pick & 63)):
                pick = last
            marks[pick >> 6] |= one << np.uint64(pick & 63)
        found = 0
        for word in range(len(marks)):
            while marks[word]:
                chosen[m, found] = 64 * word + trailing_zeros(marks[word])
                marks[word] &= marks[word] - one
                found += 1
