"""Scaling features and adding an intercept, from moments that each client can report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from thinwire.arrays import Array
from thinwire.data.dataset import Data, Dataset, Matrix, as_clients, as_dataset
from thinwire.errors import InputError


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


@dataclass(frozen=True)
class Scaling:
    """Maps a row a to (a − centre) / scale, followed by a 1 if there is an intercept.

    >>> clients = [([[1.0], [3.0]], [0, 1])]
    >>> Scaling.fit(clients).apply(clients[0]).features
    array([[-1.,  1.],
           [ 1.,  1.]])
    """

    centre: Array
    scale: Array
    intercept: bool

    @classmethod
    def fit(
        cls, clients: Sequence[Data], *, scale: bool = True, intercept: bool = True
    ) -> "Scaling":
        """Standardise dense features, and divide sparse ones by their largest magnitude.

        Dense features are centred only with an intercept: without one it would change the model.
        """
        parts = as_clients(clients)
        if any(part.is_sparse for part in parts):
            largest = reduce(np.maximum, map(largest_magnitudes, parts))
            return cls.by_magnitude(largest, scale=scale, intercept=intercept)
        moments = Moments.merge([Moments.of(part.features) for part in parts])
        return cls.standard(moments, sum(map(len, parts)), scale=scale, intercept=intercept)

    @classmethod
    def by_magnitude(cls, largest: Array, *, scale: bool, intercept: bool) -> "Scaling":
        return cls(np.zeros(len(largest)), np.where(scale & (largest > 0), largest, 1.0), intercept)

    @classmethod
    def standard(cls, moments: Moments, rows: int, *, scale: bool, intercept: bool) -> "Scaling":
        spread = moments.spread(rows, centred=intercept)
        centre = np.where(scale and intercept, moments.mean, 0.0)
        return cls(centre, np.where(scale & (spread > 0), spread, 1.0), intercept)

    def apply(self, data: Data) -> Dataset:
        dataset = as_dataset(data)
        return Dataset(self.transform(dataset.features), dataset.labels)

    def transform(self, features: Matrix) -> Matrix:
        if features.shape[1] != len(self.scale):
            raise InputError(f"There are {features.shape[1]:,} features, not {len(self.scale):,}.")
        ones = np.ones((features.shape[0], int(self.intercept)))
        if not sparse.issparse(features):
            return np.hstack([(features - self.centre) / self.scale, ones])
        scaled = features.copy()
        if len(centred := np.flatnonzero(self.centre)):  # Only these columns fill up.
            rows = features.shape[0]
            places = np.tile(centred, rows), np.arange(rows + 1) * len(centred)
            scaled -= sparse.csr_array((self.centre[places[0]], *places), shape=features.shape)
        scaled.data /= self.scale[scaled.indices]
        return sparse.hstack([scaled, sparse.csr_array(ones)], "csr")


def largest_magnitudes(part: Dataset) -> Array:
    largest, matrix = np.zeros(part.width), sparse.csr_array(part.features)
    np.maximum.at(largest, matrix.indices, np.abs(matrix.data))
    return largest
