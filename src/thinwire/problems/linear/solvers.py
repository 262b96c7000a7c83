"""The reference solvers: Newton's method with conjugate gradients, and eigenvalues of Aᵀ·W·A."""

from collections.abc import Callable

import numpy as np

from thinwire.arrays import Array
from thinwire.data.dataset import Matrix
from thinwire.errors import InputError
from thinwire.problems.base import Optimum

_MAX_STEPS = 200
_MAX_PRODUCTS = 5000
_PRECISION = 1e-16


def minimise(
    x: Array,
    loss_at: Callable[[Array], Array],
    gradient_at: Callable[[Array], Array],
    hessian_at: Callable[[Array], Callable[[Array], Array]],
    diagonal: Array,
) -> Optimum:
    """Minimise a convex f from `x` on, until the Newton decrement is lost in f's rounding.

    `diagonal` is a rough diagonal of the Hessian, which makes up for badly scaled features.
    """
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import LinearOperator, cg

    loss = first_loss = float(loss_at(x))
    preconditioner = diags_array(1 / np.where(diagonal > 0, diagonal, 1.0))
    for _ in range(_MAX_STEPS):
        gradient = gradient_at(x)
        hessian = LinearOperator((len(x), len(x)), hessian_at(x), dtype=float)
        step, _ = cg(hessian, -gradient, rtol=1e-3, maxiter=_MAX_PRODUCTS, M=preconditioner)
        decrement = -float(gradient @ step)
        for length in 0.5 ** np.arange(40):
            trial = float(loss_at(x + length * step))
            if trial <= loss - 1e-4 * length * decrement + 8 * _PRECISION * loss:
                x, loss = x + length * step, trial
                break
        else:
            if decrement <= 1e4 * _PRECISION * first_loss:
                return Optimum(x, loss)
            break
        # A loss that can reach zero is measured against where it began.
        if decrement <= _PRECISION * max(loss, 1e-2 * first_loss):
            return Optimum(x, loss)
    raise InputError(
        "The optimum could not be found to full precision, so no gap can be measured. "
        "Scale the features or raise l2."
    )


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


def smallest_eigenvalues(matrix: Matrix, weights: Array, diagonal: Array) -> tuple[float, float]:
    """With `diagonal` added: the smallest, and the smallest that is not zero. It takes d × d."""
    gram = (matrix.T * weights) @ matrix
    values = np.linalg.eigvalsh(gram + np.diag(diagonal))
    values = np.maximum(values - len(values) * np.finfo(float).eps * values[-1], 0)
    return float(values[0]), float(values[np.argmax(values > 0)])
