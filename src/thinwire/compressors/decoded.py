"""Decoded vectors, kept as sparse as they were sent.

`add_to` does `buffer += scale·decoded`. An axis of length 1 in `scale` or in the indices is shared
by all lanes or clients; a client axis of length 1 in `buffer` receives the sum over clients.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import inlined, kernel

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
