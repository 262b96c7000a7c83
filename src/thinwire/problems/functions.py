"""Problems that are evaluated one lane and one client at a time, such as a user's functions."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from thinwire.arrays import Array, checksum, like, zeros
from thinwire.errors import InputError, positive_number, whole_number
from thinwire.problems.base import Batch, Convexity, Optimum, Problem, Selection
from thinwire.randomness import Draws, generator


class LoopedProblem(Problem):
    @abstractmethod
    def add_gradient(
        self, out: Array, x: Array, client: int, rows: Array, weights: Array, key: int
    ) -> None:
        """Add Σ weight·∇f_mj(x), less the penalty, to `out[d]`.

        `rows` count from the client's first. All that is random must follow from `key`.
        """

    def client_loss(self, x: Array, client: int) -> float:
        """f_m at `x[d]`, for the server steps that steer by it."""
        raise InputError("The clients of this problem cannot report their loss.")

    def batch(self, selection: Selection) -> Batch:
        return LoopedBatch(self, selection, np.zeros(len(selection.clients), np.uint64))


@dataclass
class LoopedBatch(Batch):
    problem: LoopedProblem
    selection: Selection
    keys: Array

    def seeded(self, draws: Callable[[str], Draws]) -> Batch:
        return replace(self, keys=draws("model").keys())

    def gradient(self, x: Array) -> Array:
        clients, d = len(self.keys), self.problem.dimension
        if x.shape[1:] not in ((1, d), (clients, d)):
            raise self.misfit(x, d)
        out = zeros((len(x), clients, d), x)
        for lane, i, span in self._stretches(len(x)):
            self._add(out[lane, i], x[lane], i, span, self.selection.weights[span])
        if self.problem.penalty.strength:
            out += like(self.selection.mass()[:, None], x) * self.problem.penalty.gradient(x)
        return out

    def losses(self, x: Array) -> Array:
        clients = self.selection.clients.tolist()
        return np.array([[[self.problem.client_loss(own[0], m)] for m in clients] for own in x])

    def terms(self, x: Array) -> Array:
        out = zeros((len(x), len(self.selection.rows), self.problem.dimension), x)
        for lane, i, span in self._stretches(len(x)):
            for place in range(span.start, span.stop):
                self._add(out[lane, place], x[lane], i, slice(place, place + 1), np.ones(1))
        return out.mT

    def combine(self, terms: Array, weights: Array) -> Array:
        out = zeros((len(terms), len(self.keys), self.problem.dimension), terms)
        for lane, i, span in self._stretches(len(terms)):
            out[lane, i] = terms[lane, :, span] @ like(weights[span], terms)
        return out

    def _stretches(self, lanes: int) -> Iterator[tuple[int, int, slice]]:
        bounds = self.selection.bounds
        for lane, i in np.ndindex(lanes, len(self.keys)):
            if bounds[i] < bounds[i + 1]:
                yield lane, i, slice(bounds[i], bounds[i + 1])

    def _add(self, out: Array, points: Array, i: int, span: slice, weights: Array) -> None:
        client = int(self.selection.clients[i])
        rows = self.selection.rows[span] - self.problem.first_rows[client]
        point = points[min(i, len(points) - 1)]
        self.problem.add_gradient(out, point, client, rows, weights, int(self.keys[i]))


class FiniteSum(LoopedProblem):
    """f_m is the mean loss of client m's rows.

    >>> problem = FiniteSum(
    ...     lambda x, rows: ((x - rows) ** 2).mean() / 2,
    ...     lambda x, rows: x - rows.mean(),
    ...     clients=[[1.0, 2.0], [6.0]],
    ...     start=[0.0],
    ... )
    >>> problem.gradient([0.0])
    array([-3.])

    Args:
        loss: `loss(x, *rows)` is the mean loss of some rows.
        gradient: `gradient(x, *rows)` is the gradient of that.
        clients: For each client an array of rows, or a tuple of such arrays, like `(A, y)`.
        start: The point x0.
        weights: `rows` weighs a client by its rows, and `uniform` all equally.
        minimiser: x*, for gaps and targets.
        smoothness: A Lipschitz constant of every row's gradient; or for each client, one a row.
        mu: The μ of f: its strong convexity if `convex`, and otherwise its PL constant.
        convex: Whether every row's loss is convex.
        lower_bound: A number that no row's loss falls below.
    """

    name = "functions"

    def __init__(
        self,
        loss: Callable[..., float],
        gradient: Callable[..., Array],
        clients: Sequence[Any],
        start: Any,
        *,
        weights: str = "rows",
        minimiser: Any = None,
        smoothness: float | Sequence[Any] | None = None,
        mu: float = 0.0,
        convex: bool = False,
        lower_bound: float | None = None,
    ) -> None:
        if not (callable(loss) and callable(gradient)):
            raise InputError("The loss and the gradient must be functions.")
        self._loss, self._gradient = loss, gradient
        self._clients = [_as_columns(rows, m) for m, rows in enumerate(clients)]
        if not self._clients:
            raise InputError("There are no clients.")
        self._start = _as_point(start, "The start")
        sizes = np.array([columns[0].shape[0] for columns in self._clients])
        super().__init__(len(self._start), sizes, weights)
        self._minimiser = minimiser
        self._smoothness = smoothness
        self._convexity = Convexity(positive_number("mu", mu, or_zero=True), convex)
        self.has_optimum = minimiser is not None
        self.lower_bound = math.nan if lower_bound is None else float(lower_bound)

    def start(self) -> Array:
        return self._start.copy()

    def add_gradient(
        self, out: Array, x: Array, client: int, rows: Array, weights: Array, key: int
    ) -> None:
        # The user's function takes a plain mean, so rows go to it in groups of equal weight.
        for weight in set(weights.tolist()):
            group = rows[weights == weight]
            out += weight * len(group) * self._slope(x, self._take(client, group, key))

    def identity(self) -> dict[str, Any]:
        columns = (column for own in self._clients for column in own)
        first_loss = f"{self.loss(self._start):.9g}"
        return super().identity() | {"training data": checksum(*columns), "first loss": first_loss}

    def client_loss(self, x: Array, client: int) -> float:
        return float(self._value(x, self._clients[client]))

    def loss(self, x: Array) -> Array:
        return self._mean_at(x, self._value)[()]

    def gradient(self, x: Array) -> Array:
        return self._mean_at(x, self._slope)

    @cached_property
    def row_smoothness(self) -> Array:
        given = self._smoothness
        if given is None:
            return super().row_smoothness
        if not isinstance(given, Sequence | np.ndarray):
            return np.full(self.sizes.sum(), positive_number("The smoothness", given))
        if [np.shape(own) for own in given] != [(size,) for size in self.sizes]:
            raise InputError("The smoothness must be one number, or for each client one a row.")
        values = [value for own in given for value in own]
        return np.array([positive_number("A smoothness", v, or_zero=True) for v in values])

    @property
    def convexity(self) -> Convexity:
        return self._convexity

    @cached_property
    def optimum(self) -> Optimum:
        if self._minimiser is None:
            raise InputError("A gap or a target needs x*: give the problem its minimiser.")
        x = _as_point(self._minimiser, "The minimiser")
        slope, first = np.linalg.norm(self.gradient(np.stack([x, self._start])), axis=1)
        if slope > 1e-3 * first + 1e-9 and not self.streaming:
            raise InputError(f"The minimiser is none: the gradient there has the norm {slope:.3g}.")
        return Optimum(x, float(self.loss(x)))

    def _take(self, client: int, rows: Array, key: int) -> tuple[Any, ...]:
        return tuple(column[rows] for column in self._clients[client])

    def _value(self, x: Array, rows: tuple[Any, ...]) -> Array:
        return _checked("loss", self._loss(x.copy(), *rows), ())

    def _slope(self, x: Array, rows: tuple[Any, ...]) -> Array:
        return _checked("gradient", self._gradient(x.copy(), *rows), x.shape)

    def _mean_at(self, x: Array, function: Callable[[Array, tuple[Any, ...]], Array]) -> Array:
        def mean(point: Array) -> Array:
            return self.weights @ np.array([function(point, rows) for rows in self._clients])

        return np.apply_along_axis(mean, -1, self.as_points(x))


class Stream(FiniteSum):
    """Each client has a source of fresh rows: `draw(count, rng)` returns so many.

    An epoch is `rows` rows of each client. The loss and the gradient that a run reports are those
    of one fixed sample of that size, which training never sees. The rest is as in `FiniteSum`.
    """

    streaming = True

    def __init__(
        self,
        loss: Callable[..., float],
        gradient: Callable[..., Array],
        clients: Sequence[Callable[[int, np.random.Generator], Any]],
        start: Any,
        *,
        rows: int = 1000,
        **known: Any,
    ) -> None:
        if not all(map(callable, clients)):
            raise InputError("Each client of a stream must be a function draw(count, rng).")
        self._sources = list(clients)
        keys = Draws(0, "evaluation", 0, np.arange(len(clients))).keys()
        count = whole_number("The number of rows", rows)
        samples = [self._take(m, np.arange(count), int(key)) for m, key in enumerate(keys)]
        super().__init__(loss, gradient, samples, start, **known)

    def _take(self, client: int, rows: Array, key: int) -> tuple[Any, ...]:
        columns = _as_columns(self._sources[client](len(rows), generator(key)), client)
        if (count := columns[0].shape[0]) != len(rows):
            raise InputError(f"Client {client} drew {count:,} rows when asked for {len(rows):,}.")
        return columns


def _as_columns(rows: Any, client: int) -> tuple[Any, ...]:
    given = rows if isinstance(rows, tuple) else (rows,)
    columns = tuple(c.tocsr() if hasattr(c, "tocsr") else np.asarray(c) for c in given)
    lengths = {column.shape[0] if column.ndim else 0 for column in columns}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(f"Client {client} needs rows: an array, or a tuple of equally long ones.")
    return columns


def _as_point(given: Any, what: str) -> Array:
    point = np.array(given, dtype=np.float64)
    if point.ndim != 1 or not point.size or not np.isfinite(point).all():
        raise InputError(f"{what} must be a vector of finite numbers.")
    return point


def _checked(what: str, value: Any, shape: tuple[int, ...]) -> Array:
    if value is None or np.shape(value) != shape:
        expected = f"a vector of length {shape[0]:,}" if shape else "one number"
        found = "None" if value is None else f"shape {np.shape(value)}"
        raise InputError(f"The {what} function must return {expected}, not {found}.")
    return np.asarray(value, np.float64)
