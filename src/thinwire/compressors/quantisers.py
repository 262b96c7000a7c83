"""Sending every value, as a floating-point number or rounded to a few bits where it stands."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors.base import Compressor, Contractive
from thinwire.compressors.wire import (
    Codes,
    Dense,
    Fields,
    Layout,
    Numbers,
    block_count,
    block_slice,
    longest_block,
)
from thinwire.jit import kernel, summing_kernel
from thinwire.randomness import Draws, bits, uniform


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


BLOCK = 512


class Dithering(Compressor):
    """Rounds each value at random to one of −s..s times a block's scale over s."""

    levels: int

    @abstractmethod
    def blocks(self, size: int) -> int: ...

    @abstractmethod
    def norms(self, vectors: Array) -> Array:
        """`[lanes, clients, blocks]`: at least the largest magnitude of each block."""

    def layout(self, size: int) -> Layout:
        bits = (2 * self.levels).bit_length()
        return {"scales": Numbers(self.blocks(size)), "codes": Codes(size, bits)}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        norms = self.norms(vectors)
        scales = norms.astype(np.float32)
        # A scale that was rounded down would put a value past the last level.
        np.nextafter(scales, np.float32(np.inf), out=scales, where=scales < norms)
        codes = np.empty(vectors.shape, np.min_scalar_type(2 * self.levels))
        _dither(vectors, scales, self.levels, draws.keys(), codes)
        return {"scales": scales, "codes": codes}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        values = np.empty(fields["codes"].shape, np.float32)
        _undither(fields["codes"], fields["scales"], self.levels, values)
        return Dense(values)


@dataclass(frozen=True)
class Qsgd(Dithering):
    """Levels of each block's 2-norm. Alistarh et al. 2017."""

    levels: int

    def __str__(self) -> str:
        return f"qsgd:{self.levels}"

    def blocks(self, size: int) -> int:
        return block_count(size, BLOCK)

    def norms(self, vectors: Array) -> Array:
        return _block_norms(vectors, self.blocks(vectors.shape[2]))

    def variance(self, size: int) -> float:
        longest = longest_block(size, BLOCK)
        return min(longest / self.levels**2, math.sqrt(longest) / self.levels)


@dataclass(frozen=True)
class TernGrad(Dithering):
    """−1, 0 or 1 times the largest magnitude. Wen et al. 2017."""

    levels = 1

    def blocks(self, size: int) -> int:
        return 1

    def norms(self, vectors: Array) -> Array:
        return np.abs(vectors).max(axis=2, keepdims=True)

    def variance(self, size: int) -> float:
        return (math.sqrt(size) - 1) / 2


@dataclass(frozen=True)
class Natural(Compressor):
    """Rounds at random to a power of two: a float32's sign and exponent. Horváth et al. 2022."""

    def layout(self, size: int) -> Layout:
        return {"codes": Codes(size, 9)}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        codes = np.empty(vectors.shape, np.uint16)
        _round_to_powers(vectors, draws.keys(), codes)
        return {"codes": codes}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        return Dense(np.left_shift(fields["codes"], 23, dtype=np.uint32).view(np.float32))

    def variance(self, size: int) -> float:
        return 1 / 8


@dataclass(frozen=True)
class Sign(Contractive):
    """The signs, times the mean magnitude. Karimireddy et al. 2019."""

    def layout(self, size: int) -> Layout:
        return {"scale": Numbers(1), "codes": Codes(size, 1)}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        scale = np.abs(vectors).mean(axis=2, keepdims=True, dtype=np.float64)
        return {"scale": scale.astype(np.float32), "codes": (vectors >= 0).view(np.uint8)}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        return Dense((2 * fields["codes"].view(np.int8) - 1) * fields["scale"])

    def variance(self, size: int) -> float:
        return 1 - 1 / size


@summing_kernel
def _block_norms(vectors: Array, blocks: int) -> Array:
    norms = np.empty((vectors.shape[0], vectors.shape[1], blocks))
    for lane, m, block in np.ndindex(norms.shape):
        own = vectors[lane, m][block_slice(block, blocks, vectors.shape[2], BLOCK)]
        squares = 0.0
        for i in range(len(own)):
            squares += np.float64(own[i]) * own[i]
        norms[lane, m, block] = math.sqrt(squares)
    return norms


@kernel
def _dither(vectors: Array, scales: Array, levels: int, keys: Array, codes: Array) -> None:
    for lane, m, block in np.ndindex(scales.shape):
        span = block_slice(block, scales.shape[2], vectors.shape[2], BLOCK)
        own, out, key = vectors[lane, m][span], codes[lane, m][span], keys[m]
        scale = np.float64(scales[lane, m, block])
        if not 0 < scale < np.inf:  # The scale alone then decodes to zeros or to NaN.
            out[:] = levels
            continue
        factor = levels / scale
        for i in range(len(own)):
            level = np.int64(own[i] * factor + levels + uniform(key, span.start + i))
            out[i] = min(level, np.int64(2 * levels))


@kernel
def _undither(codes: Array, scales: Array, levels: int, values: Array) -> None:
    for lane, m, block in np.ndindex(scales.shape):
        span = block_slice(block, scales.shape[2], codes.shape[2], BLOCK)
        own, out = codes[lane, m][span], values[lane, m][span]
        unit = scales[lane, m, block] / np.float32(levels)
        for i in range(len(own)):
            out[i] = (np.float32(own[i]) - np.float32(levels)) * unit


@kernel
def _round_to_powers(vectors: Array, keys: Array, codes: Array) -> None:
    """Noise added to the mantissa carries into the exponent with just the right chance."""
    for lane, m in np.ndindex(codes.shape[:2]):
        own, out, key = vectors[lane, m], codes[lane, m], keys[m]
        for i in range(len(own)):
            pattern = np.int64(np.float32(own[i]).view(np.uint32))
            noise = np.int64(bits(key, i) >> np.uint64(41))
            exponent = min(((pattern & 0x7FFFFFFF) + noise) >> 23, np.int64(255))
            out[i] = pattern >> 31 << 8 | exponent
