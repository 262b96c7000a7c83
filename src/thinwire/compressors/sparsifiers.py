"""Sending k of the d values."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.compressors.base import Compressor, Contractive
from thinwire.compressors.wire import Codes, Fields, Layout, Numbers, Scattered, Window, row
from thinwire.errors import InputError
from thinwire.jit import kernel
from thinwire.randomness import Draws


@dataclass(frozen=True)
class Sparsifier(Compressor):
    keep: Amount
    name: ClassVar[str]

    def __str__(self) -> str:
        return f"{self.name}:{self.keep}"

    def count(self, size: int) -> int:
        count = self.keep.of(size)
        if count > size:
            raise InputError(f"{self} keeps more values than the {size:,} that there are.")
        return count

    def layout(self, size: int) -> Layout:
        return {"values": Numbers(self.count(size))}

    def variance(self, size: int) -> float:
        return size / self.count(size) - 1


class RandK(Sparsifier):
    """k values at a uniform subset, times d/k. The receiver repeats the draw: no index travels."""

    name = "rand-k"

    def places(self, size: int, draws: Draws) -> Array:
        """An estimator may ask just before `encode` does, so the last answer is kept."""
        asked, asked_size, places = self.__dict__.get("_last", (None, 0, None))
        if asked is not draws or asked_size != size:
            self.__dict__["_last"] = draws, size, (places := draws.subsets(size, self.count(size)))
        return places

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        indices = self.places(vectors.shape[2], draws)[None]
        return _gathered(vectors, indices)

    def decode(self, fields: Fields, size: int, draws: Draws) -> Scattered:
        values = fields["values"]
        count = values.shape[2]
        # The sender still has its indices, which the layout leaves off the wire.
        indices = fields["indices"] if "indices" in fields else draws.subsets(size, count)[None]
        return Scattered(values, indices, size / count)


class RandWindow(Sparsifier):
    """k neighbouring values from a random start, times d/k: Rand-k's variance at a copy's cost."""

    name = "rand-window"

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        size = vectors.shape[2]
        values = np.empty((*vectors.shape[:2], self.count(size)), np.float32)
        _cut_windows(vectors, window_starts(draws, size), values)
        return {"values": values}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Window:
        return Window(fields["values"], window_starts(draws, size), size / self.count(size))


class TopK(Sparsifier, Contractive):
    """The k values of largest magnitude, and their indices."""

    name = "top-k"

    def layout(self, size: int) -> Layout:
        count = self.count(size)
        return {"values": Numbers(count), "indices": Codes(count, (size - 1).bit_length())}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        size = vectors.shape[2]
        dropped = size - self.count(size)
        indices = np.abs(vectors).argpartition(dropped)[..., dropped:].astype(np.uint32)
        return _gathered(vectors, indices)

    def decode(self, fields: Fields, size: int, draws: Draws) -> Scattered:
        indices = fields["indices"].astype(np.uint32, copy=False)
        if indices.max() >= size:
            raise InputError(f"The message is damaged: it has an index past {size - 1:,}.")
        return Scattered(fields["values"], indices)

    def variance(self, size: int) -> float:
        return 1 - self.count(size) / size


def window_starts(draws: Draws, size: int) -> Array:
    return (draws.keys() % np.uint64(size)).astype(np.int64)


def _gathered(vectors: Array, indices: Array) -> Fields:
    values = np.empty((len(vectors), *indices.shape[1:]), np.float32)
    _gather(vectors, indices, values)
    return {"values": values, "indices": indices}


@kernel
def _gather(vectors: Array, indices: Array, values: Array) -> None:
    for lane, m in np.ndindex(values.shape[:2]):
        places = row(indices, lane, m)
        for i in range(len(places)):
            values[lane, m, i] = vectors[lane, m, places[i]]


@kernel
def _cut_windows(vectors: Array, starts: Array, values: Array) -> None:
    for lane, m in np.ndindex(values.shape[:2]):
        whole, own = vectors[lane, m], values[lane, m]
        ahead = whole[starts[m] :]
        for i in range(min(len(own), len(ahead))):
            own[i] = ahead[i]
        wrapped = own[len(ahead) :]
        for i in range(len(wrapped)):
            wrapped[i] = whole[i]
