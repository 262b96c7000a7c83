"""Sending k of the d values."""

from dataclasses import dataclass

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.compressors.decoded import Scattered
from thinwire.compressors.wire import Fields, Layout, Numbers
from thinwire.errors import InputError
from thinwire.jit import kernel
from thinwire.randomness import Draws


@dataclass(frozen=True)
class RandK(Compressor):
    """k values at a uniform subset, times d/k. The receiver repeats the draw: no index travels."""

    keep: Amount

    def __str__(self) -> str:
        return f"rand-k:{self.keep}"

    def count(self, size: int) -> int:
        count = self.keep.of(size)
        if count > size:
            raise InputError(f"{self} keeps more values than the {size:,} that there are.")
        return count

    def layout(self, size: int) -> Layout:
        return {"values": Numbers(self.count(size))}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        size = vectors.shape[2]
        indices = draws.subsets(size, self.count(size))[None]
        return {"values": _gather(vectors, indices), "indices": indices}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Scattered:
        values = fields["values"]
        count = values.shape[2]
        # The sender still has its indices, which the layout leaves off the wire.
        indices = fields["indices"] if "indices" in fields else draws.subsets(size, count)[None]
        return Scattered(values, indices, size / count)

    def variance(self, size: int) -> float:
        return size / self.count(size) - 1


@kernel
def _gather(vectors: Array, indices: Array) -> Array:
    lanes, clients, count = len(vectors), indices.shape[1], indices.shape[2]
    values = np.empty((lanes, clients, count), np.float32)
    for lane in range(lanes):
        drawn = min(lane, len(indices) - 1)
        for m in range(clients):
            for i in range(count):
                values[lane, m, i] = vectors[lane, m, indices[drawn, m, i]]
    return values
