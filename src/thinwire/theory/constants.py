"""The terms of the theory: the constants of a problem and an estimator, and a theorem on them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.errors import InputError, naming, whole_number
from thinwire.methods.estimators import Batched, Estimator, Full, LSvrg, Noisy, Saga, Sampled
from thinwire.problems.base import Problem, Selection, Shape, UnknownSmoothness

PerClient: TypeAlias = Any
"""One number for all clients, or one each. A `Constants` holds it as a `[clients]` array."""

UNKNOWN = math.nan
_ROUNDING = 1 + 1e-6


@dataclass(frozen=True, kw_only=True, eq=False)
class Constants:
    """Leave out what you do not know. A smoothness then falls back on the next larger one."""

    clients: int
    dimension: int
    rows: PerClient = UNKNOWN
    weights: PerClient = 1.0
    """In proportion to the w_m."""
    L: float = UNKNOWN
    """The smoothness of f."""
    L_client: PerClient = UNKNOWN
    L_mean: PerClient = UNKNOWN
    """The mean smoothness of a client's rows; then their root mean square, and their largest."""
    L_rms: PerClient = UNKNOWN
    Lmax: PerClient = UNKNOWN
    mu: float = 0.0
    """The PL constant of f."""
    convex: bool = False
    """Whether every row's loss is convex, and f is `mu`-strongly convex."""
    mu_row: float = 0.0
    """The strong convexity of every row's loss."""
    free_intercept: bool = False
    """Whether the penalty leaves out the intercept, and so gives no strong convexity."""
    start_gap: float = UNKNOWN
    """f(x0) − f*."""
    client_gap: float = UNKNOWN
    """f* − mean f_m*."""
    row_gap: PerClient = UNKNOWN
    """f_m* less the mean of its rows' infima."""
    start_gradient: PerClient = UNKNOWN
    """‖∇f_m(x0)‖²."""
    start_distance: float = UNKNOWN
    """‖x0 − x*‖²."""
    heterogeneity: PerClient = UNKNOWN
    """‖∇f_m(x*)‖², whose mean is ζ²."""
    variance: PerClient = UNKNOWN
    """Of one row's gradient at x*."""
    variance_bound: PerClient = UNKNOWN
    """Of one row's gradient, at every x."""

    def __post_init__(self) -> None:
        whole_number("The number of clients", self.clients, most=10**7)
        whole_number("The dimension", self.dimension)
        own = vars(self)
        for field in fields(self):
            if field.type in (PerClient, float):
                shape = (self.clients,) if field.type is PerClient else ()
                own[field.name] = numbers(field.name, own[field.name], shape)
        if ((self.rows < 1) | (self.rows % 1 > 0) | ~(self.weights > 0)).any():
            raise InputError("Every client needs a whole number of rows and a positive weight.")
        own["weights"] = self.weights / self.weights.sum()
        for name, larger in [("L_rms", "Lmax"), ("L_mean", "L_rms"), ("L_client", "L_mean")]:
            own[name] = np.where(np.isnan(own[name]), own[larger], own[name])
        if math.isnan(self.L):
            own["L"] = self.mean(self.L_client)
        ladder = {"mu": max(self.mu, self.mu_row), "L": self.L}
        ladder |= {name: self.mean(own[name]) for name in ("L_client", "L_mean", "L_rms", "Lmax")}
        for (name, value), (larger, limit) in pairwise(ladder.items()):
            if value > limit * _ROUNDING:
                raise InputError(f"{name} cannot exceed {larger}, which is {limit:.6g}.")

    @cached_property
    def sizes(self) -> Array:
        """The rows, for a result that cannot do without them."""
        if np.isnan(self.rows).any():
            raise NotProved("it needs rows, the number that a client has")
        return self.rows.astype(np.int64)

    def mean(self, values: PerClient) -> float:
        """Σ w_m·values."""
        return float(np.sum(self.weights * values))

    @cached_property
    def W(self) -> float:
        """The largest weight, which stands where the papers have 1/M."""
        return float(self.weights.max())

    @property
    def unknown(self) -> list[str]:
        return [f.name for f in fields(self) if np.isnan(getattr(self, f.name)).any()]

    def summary(self) -> dict[str, Any]:
        """One number each: the largest over clients of a smoothness, and otherwise the mean."""

        def one(name: str) -> Any:
            value = getattr(self, name)
            if isinstance(value, np.ndarray):
                value = float(value.max()) if name.startswith("L") else self.mean(value)
            return None if math.isnan(value) else value

        return {field.name: one(field.name) for field in fields(self) if field.name != "weights"}


def numbers(name: str, given: object, shape: tuple[int, ...]) -> Any:
    try:
        values = np.broadcast_to(np.asarray(given, float), shape)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number{', or one a client' * len(shape)}.") from None
    if (values < 0).any() or np.isinf(values).any():
        raise InputError(f"{name} must be finite and not negative.")
    return values if shape else float(values)


def measure(problem: Shape, *, solve: bool = True) -> Constants:
    """The constants of a problem. Without `solve`, those that need x* stay unknown."""
    found: dict[str, Any] = {
        "clients": len(problem.sizes),
        "dimension": problem.dimension,
        "rows": problem.sizes,
        "weights": problem.weights,
    }
    if not isinstance(problem, Problem):
        return Constants(**found)
    try:
        smoothness = problem.row_smoothness
    except UnknownSmoothness:
        return Constants(**found)
    found |= {
        "L": problem.L,
        "L_client": problem.client_smoothness,
        "L_mean": problem.client_means(smoothness),
        "L_rms": np.sqrt(problem.client_means(smoothness**2)),
        "Lmax": np.maximum.reduceat(smoothness, problem.first_rows),
        **problem.convexity._asdict(),
        "free_intercept": problem.penalty.convex and problem.penalty.free_every > 0,
        "variance_bound": problem.variance_bound,
    }
    if problem.streaming:  # Its values at x0 and x* would be estimates.
        return Constants(**found)
    # One lower bound stands in for every f_m* and f_mj*, and for f* where that is not known.
    x0, lowest = problem.start(), problem.lower_bound
    best = lowest if not problem.convexity.mu else UNKNOWN
    if solve and problem.has_optimum:
        x, best = problem.optimum
        found["heterogeneity"], found["variance"] = _gradient_moments(problem, x)
        found["start_distance"] = float((x0 - x) @ (x0 - x))
    if (least := np.fmin(best, problem.loss(x0))) < lowest - 1e-9 * abs(lowest):
        raise InputError(f"The lower bound {lowest:g} is none: the loss reaches {least:.6g}.")
    found["start_gap"] = np.maximum(problem.loss(x0) - best, 0)
    found["client_gap"] = np.maximum(best - lowest, 0)
    found["row_gap"] = UNKNOWN if math.isnan(lowest) else 0.0
    return Constants(**found, start_gradient=_gradient_moments(problem, x0)[0])


def _gradient_moments(problem: Problem, x: Array) -> tuple[Array, Array]:
    """For each client ‖∇f_m(x)‖², and the variance of its rows' gradients."""
    squares, variances = np.empty((2, len(problem.sizes)))
    penalty = problem.penalty.gradient(x)
    for m, (first, size) in enumerate(zip(problem.first_rows, problem.sizes, strict=True)):
        rows, weights = np.arange(first, first + size), np.full(size, 1 / size)
        batch = problem.batch(Selection(np.array([m]), np.array([0, size]), rows, weights))
        terms = batch.terms(x[None, None])
        mean = batch.combine(terms, weights)[0, 0]
        lengths = (terms[0] ** 2).sum(axis=0) * problem.term_scales[batch.selection.rows]
        squares[m] = (mean + penalty) @ (mean + penalty)
        variances[m] = max(lengths.mean() - mean @ mean, 0)
    return squares, variances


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


class NotProved(Exception):
    """Says why a theorem does not cover a case."""


class Bound(NamedTuple):
    floor: float
    """The error that no number of rounds removes."""
    after: Callable[[Array], Array]
    """The error after so many rounds."""
    rounds_to: Callable[[float], float]
    """The rounds that reach a target: infinite if the step is too large for it."""
    terms: Mapping[str, float]
    """The constants behind it, under the papers' names."""


@dataclass(frozen=True)
class Theorem:
    name: str
    mode: Literal["convex", "pl", "nonconvex"]
    """A `nonconvex` bound is on the gradient norm, and the others are on f − f*."""
    assumptions: tuple[str, ...]
    step: float
    at: Callable[[float, float], Bound]
    """The bound for a step and a local step."""
    local_step: float | None = None


def largest(holds: Callable[[float], bool], most: float) -> float:
    """The largest step up to `most` at which a condition holds, if it only gets harder; or 0."""
    low = most
    while not holds(low):
        if (low := low / 16) < 1e-200:
            return 0.0
    high = min(16 * low, most)
    while high > low * (1 + 1e-12):
        middle = low * math.sqrt(high / low)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def geometric(
    first: float, shrink: float, floor: float, terms: Mapping[str, float], period: int = 1
) -> Bound:
    """first·(1 − shrink)^k + floor after k rounds, proved at each multiple of `period`."""
    rate = -math.log1p(-min(shrink, 1 - 1e-16))

    def rounds_to(target: float) -> float:
        if floor > target / 2:
            return math.inf
        periods = float(np.ceil(halvings(first, target) / (rate * period)))
        return math.nan if math.isnan(floor) else period * periods

    return Bound(floor, lambda k: first * np.exp(-rate * k) + floor, rounds_to, terms)


def halvings(first: float, target: float) -> float:
    """ln(2·first/target), or zero if the start is already close enough."""
    return float(np.log(np.maximum(2 * first / target, 1)))


def averaged(first: float, floor: float) -> Callable[[Array], Array]:
    """The root of first/k + floor, which bounds a mean of squared gradient norms."""
    return lambda k: np.sqrt(np.where(k > 0, first / np.maximum(k, 1), np.inf) + floor)


def times(factor: Array | float, value: Array | float) -> Array:
    """A product in which a factor of zero makes an unknown value harmless."""
    return np.where(np.equal(factor, 0), 0.0, np.multiply(factor, value))
