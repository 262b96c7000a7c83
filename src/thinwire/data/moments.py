"""Means and deviations of columns, which clients can report and a server can merge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinwire.arrays import Array


class Moments(NamedTuple):
    """Of each column's values that are not NaN."""

    known: Array
    mean: Array
    deviation: Array

    @classmethod
    def of(cls, matrix: Array) -> "Moments":
        known = ~np.isnan(matrix)
        return cls._weighted(known, np.where(known, matrix, 0), np.zeros(()))

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        return cls._weighted(*map(np.array, zip(*parts, strict=True)))

    def spread(self, rows: int, *, centred: bool) -> Array:
        """The root mean square of `rows` values, of which the unknown ones are the mean."""
        return np.hypot(self.deviation * np.sqrt(self.known / rows), 0 if centred else self.mean)

    @classmethod
    def _weighted(cls, counts: Array, means: Array, deviations: Array) -> "Moments":
        total = counts.sum(axis=0)
        shares = counts / np.maximum(total, 1)
        # Measured from one of its values, a constant column has a deviation of exactly zero.
        origin = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
        mean = origin + (shares * (means - origin)).sum(axis=0)
        distances = np.hypot(means - mean, deviations) * (counts > 0)
        unit = np.maximum(distances.max(axis=0), np.finfo(float).tiny)  # Squares could overflow.
        return cls(total, mean, unit * np.sqrt((shares * (distances / unit) ** 2).sum(axis=0)))
