"""The rotated quantiser: EDEN, of Vargaftik et al. 2022."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thinwire.arrays import Array, empty
from thinwire.compressors.base import Compressor
from thinwire.compressors.blocks import block_count, block_slice
from thinwire.compressors.decoded import Dense
from thinwire.compressors.rotation import draw_rotation, rotate, rotate_back
from thinwire.compressors.wire import Codes, Fields, Layout, Numbers
from thinwire.jit import kernel, on_all_cores, summing_kernel
from thinwire.randomness import Draws, bits

BLOCK = 2048

LLOYD_MAX = {
    1: ([0.79788], 0.571),
    2: ([0.45278, 1.51042], 0.1332),
    3: ([0.24509, 0.75601, 1.34391, 2.15195], 0.0358),
    4: ([0.12840, 0.38805, 0.65676, 0.94234, 1.25623, 1.61805, 2.06902, 2.73259], 0.0096),
}
"""By bits: the best positive levels for a standard normal variable, and the ω that they give."""


@dataclass(frozen=True)
class Rotated(Compressor):
    """Rotate each block at random, so that its values r look normal, and round them to levels q.

    With the scale ‖r‖²/⟨r, q⟩ the error is orthogonal to the vector and, under a uniform rotation,
    averages to zero. `shrunk` takes the scale of least error instead, ⟨r, q⟩/‖q‖².
    """

    bits: int = 1
    shrunk: bool = False
    proven = False

    def __str__(self) -> str:
        return f"rotated:{self.bits}"

    @property
    def unbiased(self) -> bool:
        return not self.shrunk

    @cached_property
    def contractive(self) -> "Rotated":
        return replace(self, shrunk=True)

    @cached_property
    def levels(self) -> Array:
        positive = np.array(LLOYD_MAX[self.bits][0], np.float32)
        return np.concatenate([-positive[::-1], positive])

    def layout(self, size: int) -> Layout:
        return {"scales": Numbers(block_count(size, BLOCK)), "codes": Codes(size, self.bits)}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        scales = np.empty((*vectors.shape[:2], block_count(vectors.shape[2], BLOCK)), np.float32)
        codes = empty(vectors.shape, np.uint8)
        on_all_cores(
            _encode, codes.size, vectors, draws.keys(), self.levels, self.shrunk, scales, codes
        )
        return {"scales": scales, "codes": codes}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        values = empty(fields["codes"].shape, np.float32)
        on_all_cores(
            _decode,
            values.size,
            fields["codes"],
            fields["scales"],
            draws.keys(),
            self.levels,
            values,
        )
        return Dense(values)

    def variance(self, size: int) -> float:
        omega = LLOYD_MAX[self.bits][1]
        return omega / (1 + omega) if self.shrunk else omega


@kernel
def _encode(
    vectors: Array,
    keys: Array,
    levels: Array,
    shrunk: bool,
    scales: Array,
    codes: Array,
    part: int,
    parts: int,
) -> None:
    lanes, clients, blocks = scales.shape
    room = _new_room(min(vectors.shape[2], 3 * BLOCK // 2))
    for task in range(clients * blocks * part // parts, clients * blocks * (part + 1) // parts):
        m, block = divmod(task, blocks)
        span = block_slice(block, blocks, vectors.shape[2], BLOCK)
        rotation = draw_rotation(bits(keys[m], block), span.stop - span.start)
        for lane in range(lanes):
            own, out = vectors[lane, m][span], codes[lane, m][span]
            work, spare = room[0, : len(own)], room[1, : len(own)]
            # At unit variance float32 is safe whatever the vector's size.
            deviation = math.sqrt(_dot(own, own) / len(own))
            factor = 1 / deviation if deviation > 0 else 0.0
            for i in range(len(own)):
                work[i] = own[i] * factor
            rotated, rounded = rotate(work, spare, rotation), room[2, : len(own)]
            _round(rotated, levels, out)
            _look_up(out, levels, rounded)
            overlap = _dot(rotated, rounded)
            gain = overlap / _dot(rounded, rounded) if shrunk else len(own) / overlap
            scales[lane, m, block] = 0.0 if deviation == 0 else deviation * gain


@kernel
def _decode(
    codes: Array, scales: Array, keys: Array, levels: Array, values: Array, part: int, parts: int
) -> None:
    lanes, clients, blocks = scales.shape
    room = _new_room(min(codes.shape[2], 3 * BLOCK // 2))
    for task in range(clients * blocks * part // parts, clients * blocks * (part + 1) // parts):
        m, block = divmod(task, blocks)
        span = block_slice(block, blocks, codes.shape[2], BLOCK)
        rotation = draw_rotation(bits(keys[m], block), span.stop - span.start)
        for lane in range(lanes):
            out, scale = values[lane, m][span], scales[lane, m, block]
            work, spare = room[0, : len(out)], room[1, : len(out)]
            _look_up(codes[lane, m][span], levels, work)
            restored = rotate_back(work, spare, rotation)
            for i in range(len(out)):
                out[i] = scale * restored[i]


@kernel
def _new_room(length: int) -> Array:
    """Three work vectors, each starting on a cache line."""
    padded = (length // 16 + 1) * 16
    room = np.empty(3 * padded + 16, np.float32)
    start = -(np.int64(room.ctypes.data) // 4) % 16
    return room[start : start + 3 * padded].reshape(3, padded)


@kernel
def _round(values: Array, levels: Array, codes: Array) -> None:
    for i in range(len(values)):
        codes[i] = 0
    for level in range(1, len(levels)):
        threshold = (levels[level - 1] + levels[level]) / np.float32(2)
        for i in range(len(values)):
            codes[i] += values[i] > threshold


@kernel
def _look_up(codes: Array, levels: Array, values: Array) -> None:
    for i in range(len(codes)):
        values[i] = levels[codes[i]]


@summing_kernel
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += np.float64(first[i]) * second[i]
    return total
