"""The rotated quantiser, EDEN of Vargaftik et al. 2022, and its rotation, which fits any length.

A pass turns all pairs of values by one random angle, flips random signs, and then mixes through
about log2 n butterflies. For a power of two those are the Hadamard transform. One pass leaves a
vector with a few large entries far from uniformly rotated, so there are several. Signs and
butterflies alone would reach only finitely many rotations of a very short vector; the angle
cures that.

All arithmetic is basic float32, so the inverse gives the same bits on any machine.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import Array, empty
from thinwire.compressors.base import Compressor
from thinwire.compressors.wire import (
    Codes,
    Dense,
    Fields,
    Layout,
    Numbers,
    block_count,
    block_slice,
)
from thinwire.jit import inlined, kernel, on_all_cores, summing_kernel
from thinwire.randomness import Draws, bits, uniform

BLOCK = 2048

LLOYD_MAX = {
    1: ([0.79788], 0.571),
    2: ([0.45278, 1.51042], 0.1332),
    3: ([0.24509, 0.75601, 1.34391, 2.15195], 0.0358),
    4: ([0.12840, 0.38805, 0.65676, 0.94234, 1.25623, 1.61805, 2.06902, 2.73259], 0.0096),
}
"""By bits: the best positive levels for a standard normal variable, and the ω that they give."""
_FINE = [u * math.sqrt(4 / (1 - u * u)) for u in np.arange(1, 256, 2) / 256]
"""Evenly spaced in u = r/√(r² + 4): nearly the best 256 levels, and found without a search."""
_LEVELS = LLOYD_MAX | {8: (_FINE, 5.2e-5)}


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
        positive = np.array(_LEVELS[self.bits][0], np.float32)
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
        codes, scales = fields["codes"], fields["scales"]
        values = empty(codes.shape, np.float32)
        on_all_cores(_decode, values.size, codes, scales, draws.keys(), self.levels, values)
        return Dense(values)

    def variance(self, size: int) -> float:
        omega = _LEVELS[self.bits][1]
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
    if len(levels) == 256:
        for i in range(len(values)):
            u = values[i] / np.sqrt(values[i] * values[i] + np.float32(4))
            codes[i] = np.int32(np.float32(128) * (u + np.float32(1)))
        return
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


Rotation: TypeAlias = tuple[Array, Array]
"""For each value a word whose bit p is its sign in pass p; for each pass a cosine and a sine."""

_HALF = np.float32(math.sqrt(0.5))


@kernel
def draw_rotation(key: Any, length: int) -> Rotation:
    words = np.empty(length // 4 + 1, np.uint64)
    for i in range(len(words)):
        words[i] = bits(key, i)
    return words.view(np.uint16), draw_angles(key, length)


@kernel
def draw_angles(key: Any, length: int) -> Array:
    angles = np.empty((3 if length > 64 else 5 if length > 16 else 12, 2), np.float32)
    counter = length // 4 + 1  # Past those of the signs.
    for turn in range(len(angles)):
        x, y = 1.0, 1.0
        while not 0 < x * x + y * y < 1:  # A point in the disc gives an angle without a cosine.
            x, y = 2 * uniform(key, counter) - 1, 2 * uniform(key, counter + 1) - 1
            counter += 2
        radius = math.sqrt(x * x + y * y)
        angles[turn, 0], angles[turn, 1] = x / radius, y / radius
    return angles


@kernel
def rotate(values: Array, spare: Array, rotation: Rotation) -> Array:
    """Returns whichever of the two arrays holds the result; both are overwritten."""
    signs, angles = rotation
    for turn in range(len(angles)):
        _butterfly(values, spare, angles[turn, 0], angles[turn, 1])
        _flip(spare, signs, turn)
        values, spare = spare, values
        for _ in range(stages_of(len(values))):
            _butterfly(values, spare, _HALF, _HALF)
            values, spare = spare, values
    return values


@kernel
def rotate_back(values: Array, spare: Array, rotation: Rotation) -> Array:
    signs, angles = rotation
    for turn in range(len(angles) - 1, -1, -1):
        for _ in range(stages_of(len(values))):
            _butterfly_back(values, spare, _HALF, _HALF)
            values, spare = spare, values
        _flip(values, signs, turn)
        _butterfly_back(values, spare, angles[turn, 0], angles[turn, 1])
        values, spare = spare, values
    return values


@kernel
def stages_of(length: int) -> int:
    """log2(length), rounded. Just past a power of two, one more stage would undo the first."""
    stages = 0
    while 2 << 2 * stages < length * length:
        stages += 1
    return stages


@inlined
def _flip(values: Array, signs: Array, turn: int) -> None:
    mask = np.uint16(1 << turn)
    for i in range(len(values)):
        values[i] = -values[i] if signs[i] & mask else values[i]


@inlined
def _butterfly(source: Array, out: Array, cosine: Any, sine: Any) -> None:
    """Pairs the two halves and interleaves the results. An odd value out moves to the front."""
    half, odd = len(source) >> 1, len(source) & 1
    out[0] = source[len(source) - 1]
    upper, pairs = source[half:], out[odd:]
    for i in range(half):
        a, b = source[i], upper[i]
        pairs[2 * i], pairs[2 * i + 1] = cosine * a + sine * b, sine * a - cosine * b


@inlined
def _butterfly_back(source: Array, out: Array, cosine: Any, sine: Any) -> None:
    half, odd = len(source) >> 1, len(source) & 1
    out[len(out) - 1] = source[0]
    pairs, upper = source[odd:], out[half:]
    for i in range(half):
        a, b = pairs[2 * i], pairs[2 * i + 1]
        out[i], upper[i] = cosine * a + sine * b, sine * a - cosine * b
