"""Eigenvalues of Aᵀ·diag(w)·A."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from thinwire.arrays import Array
from thinwire.data.dataset import Matrix


def squared_row_norms(matrix: Matrix) -> Array:
    return np.asarray((matrix * matrix).sum(axis=1))


def largest_eigenvalue(matrix: Matrix, weights: Array) -> float:
    """From products with A alone."""
    trace = float(weights @ squared_row_norms(matrix))
    if trace == 0 or min(matrix.shape) == 1:
        return trace
    transposed, shares = matrix.T, weights / trace
    return trace * largest_of(lambda v: transposed @ (shares * (matrix @ v)), matrix.shape[1])


def largest_of(times: Callable[[Array], Array], width: int) -> float:
    """That of a symmetric matrix, given its product with a vector."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    if width == 1:
        return float(times(np.ones(1))[0])
    start = np.random.default_rng(0).standard_normal(width)
    matrix = LinearOperator((width, width), times, dtype=float)
    return float(eigsh(matrix, k=1, v0=start, tol=1e-10, return_eigenvectors=False)[0])


def smallest_eigenvalues(matrix: Matrix, weights: Array) -> tuple[float, float]:
    """The smallest, and the smallest that is not zero. This forms a d × d matrix."""
    gram = (matrix.T * weights) @ matrix
    values = np.linalg.eigvalsh(gram.toarray() if sparse.issparse(gram) else gram)
    values = np.maximum(values - len(values) * np.finfo(float).eps * values[-1], 0)
    return float(values[0]), float(values[np.argmax(values > 0)])
