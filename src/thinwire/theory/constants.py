"""What the theorems need to know of a problem."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import InputError, whole_number
from thinwire.problems.base import Problem, Selection, UnknownSmoothness
from thinwire.theory.theorem import NotProved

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


def measure(problem: Problem, *, solve: bool = True) -> Constants:
    """The constants of a problem. Without `solve`, those that need x* stay unknown."""
    found: dict[str, Any] = {
        "clients": len(problem.sizes),
        "dimension": problem.dimension,
        "rows": problem.sizes,
        "weights": problem.weights,
    }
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
    found["client_gap"], found["row_gap"] = np.maximum(best - lowest, 0), 0 * lowest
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
