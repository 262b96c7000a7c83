"""The random bits and the random rotation, for tensors."""

import math

import numpy as np
import torch
from torch import Tensor

from thinwire import randomness
from thinwire.arrays import Array
from thinwire.compressors.rotation import draw_angles, stages_of
from thinwire.jit import kernel
from thinwire.randomness import Draws

_GOLDEN, _FIRST, _SECOND = (int(own.astype(np.int64)) for own in randomness.MULTIPLIERS)
_HALF = float(np.float32(math.sqrt(0.5)))


def keys_of(draws: Draws, kind: Tensor) -> Tensor:
    return torch.from_numpy(draws.keys().view(np.int64)).to(kind.device)


def shifted(words: Tensor, places: int) -> Tensor:
    """To the right, as if they had no sign."""
    return (words >> places) & ((1 << 64 - places) - 1)


def bits(keys: Tensor, counters: Tensor) -> Tensor:
    z = keys + (counters + 1) * _GOLDEN
    z = (z ^ shifted(z, 30)) * _FIRST
    z = (z ^ shifted(z, 27)) * _SECOND
    return z ^ shifted(z, 31)


class Rotation:
    """That of these blocks of each client, for tensors `[lanes, clients, blocks, length]`."""

    def __init__(self, draws: Draws, blocks: slice, shaped: Tensor) -> None:
        length, device = shaped.shape[3], shaped.device
        keys, angles = _draw(draws.keys(), blocks.start, blocks.stop, length)
        counters = torch.arange(length // 4 + 1, device=device)
        words = bits(torch.from_numpy(keys.view(np.int64)).to(device)[..., None], counters)
        self._signs = words.view(torch.int16)[..., :length]
        self._angles = list(
            enumerate(torch.from_numpy(angles).to(device).movedim((2, 3), (0, 1))[..., None])
        )
        self._stages = stages_of(length)

    def forward(self, values: Tensor) -> Tensor:
        for turn, (cosine, sine) in self._angles:
            values = self._flip(_butterfly(values, cosine, sine), turn)
            for _ in range(self._stages):
                values = _butterfly(values, _HALF, _HALF)
        return values

    def back(self, values: Tensor) -> Tensor:
        for turn, (cosine, sine) in reversed(self._angles):
            for _ in range(self._stages):
                values = _butterfly_back(values, _HALF, _HALF)
            values = _butterfly_back(self._flip(values, turn), cosine, sine)
        return values

    def _flip(self, values: Tensor, turn: int) -> Tensor:
        return torch.where((self._signs & 1 << turn) != 0, -values, values)


def _butterfly(values: Tensor, cosine: Tensor | float, sine: Tensor | float) -> Tensor:
    half = values.shape[3] // 2
    a, b, odd = values[..., :half], values[..., half : 2 * half], values[..., 2 * half :]
    pairs = torch.stack([cosine * a + sine * b, sine * a - cosine * b], 4).flatten(3)
    return torch.cat([odd, pairs], 3) if odd.numel() else pairs


def _butterfly_back(values: Tensor, cosine: Tensor | float, sine: Tensor | float) -> Tensor:
    odd = values.shape[3] % 2
    a, b = values[..., odd::2], values[..., odd + 1 :: 2]
    return torch.cat([cosine * a + sine * b, sine * a - cosine * b, values[..., :odd]], 3)


@kernel
def _draw(clients: Array, first: int, last: int, length: int) -> tuple[Array, Array]:
    keys = np.empty((len(clients), last - first), np.uint64)
    angles = np.empty((*keys.shape, len(draw_angles(clients[0], length)), 2), np.float32)
    for m, block in np.ndindex(keys.shape):
        keys[m, block] = randomness.bits(clients[m], first + block)
        angles[m, block] = draw_angles(keys[m, block], length)
    return keys, angles
