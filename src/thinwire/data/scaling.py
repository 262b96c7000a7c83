"""Scaling features and adding an intercept, from statistics that each client can report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from thinwire.arrays import Array
from thinwire.data.dataset import Data, Dataset, as_clients, as_dataset
from thinwire.errors import InputError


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
        centre, spread = np.zeros(parts[0].width), np.ones(parts[0].width)
        if scale and any(part.is_sparse for part in parts):
            spread = _largest_magnitudes(parts)
        elif scale:
            centre, spread = _centre_and_deviation(parts, centred=intercept)
        return cls(centre, np.where(spread > 0, spread, 1.0), intercept)

    def apply(self, data: Data) -> Dataset:
        dataset = as_dataset(data)
        if dataset.width != len(self.scale):
            raise InputError(f"Expected {len(self.scale):,} features, not {dataset.width:,}.")
        ones = np.ones((len(dataset), int(self.intercept)))
        if not dataset.is_sparse:
            scaled = (dataset.features - self.centre) / self.scale
            return Dataset(np.hstack([scaled, ones]), dataset.labels)
        if self.centre.any():
            raise InputError("The training data is dense and centred, so this must be dense too.")
        scaled = dataset.features.copy()
        scaled.data /= self.scale[scaled.indices]
        return Dataset(sparse.hstack([scaled, sparse.csr_array(ones)], "csr"), dataset.labels)


def _largest_magnitudes(parts: Sequence[Dataset]) -> Array:
    largest = np.zeros(parts[0].width)
    for part in parts:
        matrix = sparse.csr_array(part.features)
        np.maximum.at(largest, matrix.indices, np.abs(matrix.data))
    return largest


def _centre_and_deviation(parts: Sequence[Dataset], *, centred: bool) -> tuple[Array, Array]:
    rows = sum(len(part) for part in parts)
    # Measured from a value of each column, a constant column has a deviation of exactly zero.
    centre = parts[0].features[0] * centred
    if centred:
        centre = centre + sum((part.features - centre).sum(axis=0) for part in parts) / rows
    unit = np.max([np.abs(part.features - centre).max(axis=0) for part in parts], axis=0)
    unit[unit == 0] = 1.0
    squares = sum((((part.features - centre) / unit) ** 2).sum(axis=0) for part in parts)
    return centre, unit * np.sqrt(squares / rows)
