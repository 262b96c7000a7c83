"""Estimators: what a client computes in a round, g_m."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array, State, like
from thinwire.errors import InputError, chance, positive_number, unknown, whole_number
from thinwire.methods.cohort import SAMPLINGS, Cohort
from thinwire.methods.part import Hyperparameter, Part
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Batch, Problem, Shape, as_evaluator

if TYPE_CHECKING:
    from thinwire.methods.method import Method

DEFAULT_BATCH = 32


class Estimator(Part, ABC):
    """Estimates each client's gradient from its rows."""

    is_exact = False
    """Whether the estimate is ∇f_m itself."""

    @property
    def needs_rows(self) -> bool:
        """Whether it comes back to the same rows, which a stream cannot offer."""
        return False

    @property
    def fixed_batches(self) -> bool:
        """Whether each turn of an epoch always has the same rows."""
        return False

    @property
    def remembers(self) -> bool:
        """Whether it carries anything from one round to the next."""
        return type(self).commit is not Estimator.commit

    def batches(self, sizes: Array) -> int:
        """How many batches make a pass over clients with these numbers of rows."""
        return 1

    def rounds_per_epoch(self, sizes: Array) -> int:
        return self.batches(sizes)

    def row_state(self, problem: Problem) -> dict[str, int]:
        """The vectors that a client keeps for each row, as `[lanes, length, all rows]`."""
        return {}

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:
        """Fill `state` before the first round, if zeros will not do."""

    @abstractmethod
    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        """This round's estimate at `x`, as a new `[lanes, clients, d]` array.

        It changes no state, and the same round gives the same draw at any `x`.
        """

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:
        """Update `state`, now that the estimate `g` at `x` has counted."""


@dataclass(frozen=True)
class Full(Estimator):
    """The gradient of all rows: g_m = ∇f_m(x)."""

    name = "full"
    needs_rows = is_exact = coordinatewise = True

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        return _gradient_of(cohort.everything(round), x, round)


@dataclass(frozen=True)
class Batched(Estimator):
    """The gradient of one batch a round. `batch` is rows (`32`) or a share of them (`"10%"`)."""

    batch: int | str | Amount = DEFAULT_BATCH

    def __post_init__(self) -> None:
        object.__setattr__(self, "batch", Amount.parse(self.batch, "The batch"))

    def batches(self, sizes: Array) -> int:
        batches = Amount.parse(self.batch, "The batch").pieces_in(int(sizes.max()))
        if batches > max(sizes.max(), 100):
            raise InputError(f"A batch of {self.batch} is less than one row on every client.")
        return batches

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        return _gradient_of(self.draw(cohort, round), x, round)

    @abstractmethod
    def draw(self, cohort: Cohort, round: Round) -> Batch: ...


@dataclass(frozen=True)
class Sampled(Batched):
    """The mean gradient of a fresh batch."""

    sampling: str = SAMPLINGS[0]
    name = "sampled"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling not in SAMPLINGS:
            raise unknown("sampling", self.sampling, SAMPLINGS)

    @property
    def needs_rows(self) -> bool:
        return self.sampling != SAMPLINGS[0]

    def draw(self, cohort: Cohort, round: Round) -> Batch:
        return cohort.sample(self.batch, round, self.sampling)


@dataclass(frozen=True)
class Reshuffled(Batched):
    """Each epoch, or only `once`, cut a permutation of the rows into batches; take them in turn."""

    once: bool = field(default=False, repr=False)
    needs_rows = coordinatewise = True

    def __str__(self) -> str:
        return "shuffled-once" if self.once else "reshuffled"

    @property
    def fixed_batches(self) -> bool:
        return self.once

    def draw(self, cohort: Cohort, round: Round) -> Batch:
        return cohort.shuffled(round, once=self.once)


@dataclass(frozen=True)
class Wrapper(Estimator):
    """An estimator that is built on another, and has its needs and its state."""

    inner: Estimator = field(repr=False)

    def options(self) -> dict[str, Any]:
        return self.inner.options() | super().options()

    def with_option(self, name: str, value: object) -> Self:
        if name in self.inner.options():
            return replace(self, inner=self.inner.with_option(name, value))
        return super().with_option(name, value)

    def is_notable(self, option: str) -> bool:
        if option in self.inner.options():
            return self.inner.is_notable(option)
        return super().is_notable(option)

    def hyperparameters(self) -> Mapping[str, float | Hyperparameter]:
        return self.inner.hyperparameters()

    @property
    def needs_rows(self) -> bool:
        return self.inner.needs_rows

    @property
    def remembers(self) -> bool:
        return self.inner.remembers

    def batches(self, sizes: Array) -> int:
        return self.inner.batches(sizes)

    def client_state(self, plan: Plan) -> dict[str, int]:
        return self.inner.client_state(plan)

    def row_state(self, problem: Problem) -> dict[str, int]:
        return self.inner.row_state(problem)

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:
        self.inner.start(state, cohort, x, round)

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:
        self.inner.commit(state, cohort, x, g, round)


@dataclass(frozen=True)
class Noisy(Wrapper):
    """Adds independent Gaussian noise, with the deviation `noise` in each coordinate."""

    noise: float

    def __post_init__(self) -> None:
        positive_number("The noise", self.noise)

    def __str__(self) -> str:
        return f"{self.inner} with noise {self.noise:g}"

    @property
    def fixed_batches(self) -> bool:
        return self.inner.fixed_batches

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        noise = self.noise * round.draws("noise").normals(round.plan.dimension)
        return self.inner.gradient(state, cohort, x, round) + like(noise, x)


@dataclass(frozen=True)
class Local(Wrapper):
    """Take a step of γ on each of B batches, for E epochs, from x to x_m; g_m = (x − x_m)/(γBE).

    If `tied`, the method's one step is γ and g_m = (x − x_m)/γ, so the server averages the x_m.
    """

    local_epochs: int = 1
    tied: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        whole_number("The number of local epochs", self.local_epochs)
        if self.inner.remembers:
            raise InputError(f"Local steps cannot use {self.inner}, which has a memory.")

    def __str__(self) -> str:
        return f"local-{self.inner}, averaged" if self.tied else f"local-{self.inner}"

    def hyperparameters(self) -> Mapping[str, float | Hyperparameter]:
        def unit(shape: Shape) -> float:
            steps = self.batches(shape.sizes) * self.local_epochs
            return 1 / (as_evaluator(shape, "local_step").curvature * steps)

        def candidates(method: "Method", shape: Shape) -> list[float]:
            return [2.0 ** (round(math.log2(unit(shape))) + power) for power in (-6, -3, 0, 3)]

        small = Hyperparameter(lambda method, shape: unit(shape) / 16, positive_number, candidates)
        return {**super().hyperparameters(), **({} if self.tied else {"local_step": small})}

    def rounds_per_epoch(self, sizes: Array) -> int:
        return 1

    def gradient(
        self, state: State, cohort: Cohort, x: Array, round: Round, correction: Array | None = None
    ) -> Array:
        """`correction` bends every step, but is no part of the estimate."""
        steps = round.plan.batches * self.local_epochs
        size = round.step if self.tied else round.lanes.local_step

        def slope(point: Array, taken: int) -> Array:
            turn = Round(round.plan, round.number * steps + taken, round.clients, round.shared)
            return self.inner.gradient(state, cohort, point, turn)

        # Summing the gradients, rather than subtracting points, loses no digits to a tiny γ.
        total = slope(x, 0)
        for taken in range(1, steps):
            point = -size * (total if correction is None else total + taken * correction)
            point += x
            total += slope(point, taken)
        return total if self.tied else total / steps


def _gradient_of(batch: Batch, x: Array, round: Round) -> Array:
    if (sparsifier := round.plan.sparsifier) is None:
        return batch.gradient(x)
    return batch.gradient_at(x, sparsifier.places(round.plan.dimension, round.draws("uplink")))


@dataclass(frozen=True)
class LSvrg(Sampled):
    """g_m = batch(x) − batch(y) + ∇f_m(y). On a shared coin, the anchor y becomes x.

    Kovalev, Horváth & Richtárik 2020.
    """

    probability: float | None = None
    """Of the coin. By default it falls once an epoch."""
    name = "l-svrg"
    needs_rows = True
    cheaper = "fewer clients, or plain sampling"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.probability is not None:
            chance("The probability", self.probability)

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"anchor": plan.dimension, "anchor_gradient": plan.dimension}

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:
        state["anchor"] = x
        state["anchor_gradient"] = cohort.everything(round).gradient(x)

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        batch = self.draw(cohort, round)
        return batch.gradient(x) - batch.gradient(state["anchor"]) + state["anchor_gradient"]

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:
        if round.coin("anchor", self.probability or 1 / round.plan.batches):
            self.start(state, cohort, x, round)


@dataclass(frozen=True)
class Saga(Sampled):
    """g_m = batch(x) − the batch's stored gradients + the mean of all stored gradients.

    The batch's rows are then stored anew. Defazio, Bach & Lacoste-Julien 2014.
    """

    name = "saga"
    needs_rows = True
    cheaper = "L-SVRG, which keeps two vectors a client and none a row"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"table_mean": plan.dimension}

    def row_state(self, problem: Problem) -> dict[str, int]:
        return {"table": problem.term_length}

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:
        batch = cohort.everything(round)
        state["table"][..., batch.selection.rows] = terms = batch.terms(x)
        state["table_mean"] = batch.combine(terms, batch.selection.weights)

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        batch = self.draw(cohort, round)
        terms = batch.terms(x)
        change = terms - state["table"][..., batch.selection.rows]
        round.notes["saga"] = batch, terms, change
        correction = batch.combine(change, batch.selection.weights)
        return correction + state["table_mean"] + cohort.problem.penalty.gradient(x)

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:
        batch, terms, change = round.notes["saga"]
        _, bounds, rows, _ = batch.selection
        shares = np.repeat(1 / cohort.sizes, bounds[1:] - bounds[:-1])
        state["table_mean"] += batch.combine(change, shares * _once_each(rows, cohort.problem))
        state["table"][..., rows] = terms


def _once_each(rows: Array, problem: Problem) -> Array:
    """True at just one of the places that each row has."""
    places = np.arange(len(rows))
    winners = np.empty(problem.first_rows[-1] + problem.sizes[-1], np.int64)
    winners[rows] = places
    return winners[rows] == places
