"""Decoded vectors, kept as sparse as they were sent."""

from dataclasses import dataclass
from typing import TypeAlias

from thinwire.arrays import Array
from thinwire.jit import kernel


@dataclass(slots=True)
class Dense:
    values: Array

    def add_to(self, buffer: Array, scale: Array) -> None:
        if buffer.shape[1] < self.values.shape[1]:
            buffer += scale.mT @ self.values
        else:
            buffer += scale * self.values


@dataclass(slots=True)
class Scattered:
    """`gain·values` at `indices[lanes or 1, clients, k]`, and zero elsewhere."""

    values: Array
    indices: Array
    gain: float = 1.0

    def add_to(self, buffer: Array, scale: Array) -> None:
        _scatter_add(buffer, self.indices, self.values, scale, self.gain)


Decoded: TypeAlias = Dense | Scattered


@kernel
def _scatter_add(buffer: Array, indices: Array, values: Array, scale: Array, gain: float) -> None:
    """An axis of length 1 is shared by all lanes or clients, and in `buffer` sums them."""
    lanes, clients, count = values.shape
    for lane in range(lanes):
        for m in range(clients):
            factor = gain * scale[min(lane, len(scale) - 1), min(m, scale.shape[1] - 1), 0]
            drawn, target = min(lane, len(indices) - 1), min(m, buffer.shape[1] - 1)
            for i in range(count):
                buffer[lane, target, indices[drawn, m, i]] += factor * values[lane, m, i]
