"""Sending every value, as a floating-point number."""

from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.compressors.decoded import Dense
from thinwire.compressors.wire import Fields, Layout, Numbers
from thinwire.randomness import Draws


@dataclass(frozen=True)
class Floats(Compressor):
    """The values as float32 or float64."""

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


@dataclass(frozen=True)
class Float16(Compressor):
    """The nearest half-precision floats, which end at 65,504 and lose digits below 6e-5."""

    proven = False

    def __str__(self) -> str:
        return "float16"

    def layout(self, size: int) -> Layout:
        return {"values": Numbers(size, "<f2")}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        return {"values": vectors.astype(np.float16)}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        return Dense(fields["values"].astype(np.float32))

    def variance(self, size: int) -> float:
        return 2.0**-22


@dataclass(frozen=True)
class BFloat16(Compressor):
    """The upper half of each float32, rounded to the nearest, ties to even."""

    proven = False

    def __str__(self) -> str:
        return "bfloat16"

    def layout(self, size: int) -> Layout:
        return {"values": Numbers(size, "<u2")}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        whole = vectors.astype(np.float32)
        whole[np.isnan(whole)] = np.nan  # Rounding would carry some NaNs over into a zero.
        bits = whole.view(np.uint32)
        bits += 0x7FFF + (bits >> 16 & 1)
        return {"values": (bits >> 16).astype(np.uint16)}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        return Dense((fields["values"].astype(np.uint32) << 16).view(np.float32))

    def variance(self, size: int) -> float:
        return 2.0**-16
