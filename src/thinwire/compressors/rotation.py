"""A fast random rotation of any length, with no padding.

A pass turns all pairs of values by one random angle, flips random signs, and then mixes through
about log2 n butterflies. For a power of two those are the Hadamard transform. One pass leaves a
vector with a few large entries far from uniformly rotated, so there are several. Signs and
butterflies alone would reach only finitely many rotations of a very short vector; the angle
cures that.

All arithmetic is basic float32, so the inverse gives the same bits on any machine.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.jit import inlined, kernel
from thinwire.randomness import bits, uniform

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
