"""A change of variables that makes a linear model well conditioned, agreed before round one."""

from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array, empty
from thinwire.compressors.floats import BFloat16
from thinwire.compressors.message import Codec
from thinwire.jit import summing_kernel
from thinwire.randomness import Draws

_MEAN_LENGTH = 0.5
"""What the mean row is shrunk to: about the deviation of a 0/1 column."""


@dataclass(frozen=True)
class Frame:
    """x = scale·(I − u·uᵀ)·z, for each output's weights. The method then works on z.

    `scale` evens out the columns' units. Columns that are not centred, as sparse ones never are,
    also make the loss far steeper along the mean row than across it, and u takes that away.
    """

    scale: Array
    u: Array

    @classmethod
    def agree(cls, summaries: Array, weights: Array, ridge: float) -> "Frame":
        """From each client's `Problem.column_summaries`. They, and the answer, go as bfloat16."""
        mean, magnitude = pooled(summaries, weights)
        scale = (np.where(magnitude > 0, magnitude, 1) ** 2 + ridge) ** -0.5
        length = max(float(np.linalg.norm(scale * mean)), _MEAN_LENGTH)
        return cls(scale, scale * mean / length * np.sqrt(1 - _MEAN_LENGTH / length))

    @property
    def nbytes(self) -> int:
        """What agreeing costs a client in each direction."""
        return BFloat16().nbytes(2 * len(self.scale))

    def to_model(self, z: Array) -> Array:
        return self._times(z, self.u, self.scale * self.u)

    def from_model(self, gradient: Array) -> Array:
        """The gradient in z, given that in x."""
        return self._times(gradient, self.scale * self.u, self.u)

    def _times(self, vectors: Array, along: Array, away: Array) -> Array:
        out, rows = empty(vectors.shape, np.float64), (-1, len(self.u))
        _scale_less_rank_one(vectors.reshape(rows), self.scale, along, away, out.reshape(rows))
        return out


@summing_kernel
def _scale_less_rank_one(rows: Array, scale: Array, along: Array, away: Array, out: Array) -> None:
    for row in range(len(rows)):
        overlap = 0.0
        for i in range(len(scale)):
            overlap += rows[row, i] * along[i]
        for i in range(len(scale)):
            out[row, i] = scale[i] * rows[row, i] - overlap * away[i]


def pooled(summaries: Array, weights: Array) -> Array:
    """`[2, width]`: the server's answer."""
    means, magnitudes = as_sent(summaries).swapaxes(0, 1)
    return as_sent(np.stack([weights @ means, magnitudes.max(axis=0)])[None])[0]


def as_sent(vectors: Array) -> Array:
    return Codec(BFloat16(), vectors.shape[2], Draws(0, "frame")).encode(vectors).decode()
