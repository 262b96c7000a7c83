"""The constants that each estimator contributes."""

from typing import NamedTuple

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.errors import InputError, naming
from thinwire.methods.estimators import Batched, Estimator, Full, Noisy, Sampled
from thinwire.methods.variance_reduction import LSvrg, Saga
from thinwire.theory.constants import Constants, PerClient, numbers
from thinwire.theory.theorem import NotProved, times


class EstimatorConstants(NamedTuple):
    """What an unbiased estimator promises, with a memory term Z_m ≥ 0 that starts at zero:

        E‖g_m‖²    ≤ 2·A·(f_m − f_m*) + B·‖∇f_m‖² + Z_m + C
        E Z_m,next ≤ (1 − rho)·Z_m + U·‖∇f‖² + V·E‖g‖²

    Each is one number, or one a client. `rho` is None for an estimator with no memory. Clients
    must draw independently of each other.
    """

    A: PerClient = 0.0
    B: PerClient = 1.0
    C: PerClient = 0.0
    rho: PerClient | None = None
    U: PerClient = 0.0
    V: PerClient = 0.0


def estimator_constants(estimator: Estimator, c: Constants, step: float) -> EstimatorConstants:
    """Those that the estimator declares, or else those of exactly this built-in type."""
    if hasattr(estimator, "constants"):
        return _checked(estimator.constants(c, step), f"{estimator}.constants", c.clients)
    if type(estimator) is Noisy:
        inner = estimator_constants(estimator.inner, c, step)
        return inner._replace(C=inner.C + c.dimension * estimator.noise**2)
    if type(estimator) is Full:
        return EstimatorConstants()
    if type(estimator) is Sampled:
        if estimator.sampling == "importance":
            share = 1 / batch_rows(estimator, c)
            A = share * c.L_mean
        else:
            share = variance_share(estimator, c)
            A = times(share, c.Lmax)
        return EstimatorConstants(A, 1 - share, times(2 * A, c.row_gap))
    if type(estimator) is LSvrg or type(estimator) is Saga:
        return _with_memory(estimator, c, step)
    raise NotProved(f"the {estimator} estimator declares no constants")


def _checked(declared: object, source: str, clients: int) -> EstimatorConstants:
    if not isinstance(declared, EstimatorConstants):
        raise InputError(f"{source} must return EstimatorConstants, not {declared!r}.")
    with naming(source):
        given = {name: v for name, v in declared._asdict().items() if v is not None}
        own = EstimatorConstants(**{n: numbers(n, v, (clients,)) for n, v in given.items()})
        if own.rho is not None and not ((own.rho > 0) & (own.rho <= 1)).all():
            raise InputError("rho must be above 0 and at most 1.")
        if np.any((own.A == 0) & (own.B < 1)):
            raise InputError("With A = 0, an unbiased estimator has a B of at least 1.")
    return own


def batch_rows(estimator: Batched, c: Constants) -> Array:
    batch = Amount.parse(estimator.batch, "The batch")
    return batch.of_each(c.sizes) if batch.denominator else np.full(c.clients, batch.numerator)


def variance_share(estimator: Sampled, c: Constants) -> Array:
    """A uniform batch's variance over one row's."""
    rows = batch_rows(estimator, c)
    if estimator.sampling == "importance":
        raise NotProved(f"{estimator} is analysed only for uniform batches")
    if estimator.sampling == "with-replacement":
        return 1 / rows
    return np.maximum(c.sizes - rows, 0) / np.maximum(c.sizes - 1, 1) / rows


def _with_memory(estimator: LSvrg | Saga, c: Constants, step: float) -> EstimatorConstants:
    n, b = c.sizes, batch_rows(estimator, c)
    renewal: PerClient
    slip: PerClient = 0.0
    if isinstance(estimator, LSvrg):
        renewal = estimator.probability or 1 / estimator.batches(n)
    else:
        replaced = estimator.sampling == "with-replacement"
        renewal = 1 - (1 - 1 / n) ** b if replaced else np.minimum(b / n, 1)
        # The next point depends on the batch that is renewed, which the paper leaves out.
        slip = 2 * step * c.weights * (1 - renewal) * c.Lmax / np.maximum(n - 1, 1)
    V = variance_share(estimator, c) * (c.L_rms * step) ** 2
    rho = renewal * (1 + renewal) / 2 - slip
    return EstimatorConstants(rho=rho, U=2 * V * (1 - renewal) / renewal, V=V)
