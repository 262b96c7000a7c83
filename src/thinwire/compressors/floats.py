"""Sending every value, as a floating-point number."""

from dataclasses import dataclass

from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.compressors.decoded import Dense
from thinwire.compressors.wire import Fields, Layout, Numbers
from thinwire.randomness import Draws


@dataclass(frozen=True)
class Floats(Compressor):
    """The values themselves, rounded to the nearest float of `bits` bits."""

    bits: int = 32
    lossless = True

    def __str__(self) -> str:
        return "none" if self.bits == 32 else f"float{self.bits}"

    def layout(self, size: int) -> Layout:
        return {"values": Numbers(size, f"<f{self.bits // 8}")}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        return {"values": vectors.astype(f"<f{self.bits // 8}")}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        return Dense(fields["values"])

    def variance(self, size: int) -> float:
        return 0.0


FLOAT32 = Floats(32)
