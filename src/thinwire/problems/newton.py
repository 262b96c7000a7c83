"""The reference solver: Newton's method with conjugate gradients, which forms no Hessian."""

from collections.abc import Callable

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import InputError
from thinwire.problems.base import Optimum, Problem

_MAX_STEPS = 200
_MAX_PRODUCTS = 5000
_PRECISION = 1e-16


def minimise(
    problem: Problem, hessian_at: Callable[[Array], Callable[[Array], Array]], diagonal: Array
) -> Optimum:
    """Minimise a convex problem until the Newton decrement is lost in f's rounding.

    `diagonal` is a rough diagonal of the Hessian, which makes up for badly scaled features.
    """
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import LinearOperator, cg

    x = problem.start()
    loss = first_loss = float(problem.loss(x))
    preconditioner = diags_array(1 / np.where(diagonal > 0, diagonal, 1.0))
    for _ in range(_MAX_STEPS):
        gradient = problem.gradient(x)
        hessian = LinearOperator((len(x), len(x)), hessian_at(x), dtype=float)
        step, _ = cg(hessian, -gradient, rtol=1e-3, maxiter=_MAX_PRODUCTS, M=preconditioner)
        decrement = -float(gradient @ step)
        for length in 0.5 ** np.arange(40):
            trial = float(problem.loss(x + length * step))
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
