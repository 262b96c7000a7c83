"""Estimators: what a client computes in a round, g_m."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from thinwire.amounts import Amount
from thinwire.arrays import Array, State, like
from thinwire.errors import InputError, positive_number, unknown
from thinwire.methods.cohort import SAMPLINGS, Cohort
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Batch, Problem

DEFAULT_BATCH = 32


class Estimator(ABC):
    """Estimates each client's gradient. An estimator is immutable: what changes is in `state`."""

    def __str__(self) -> str:
        return type(self).__name__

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

    def client_state(self, plan: Plan) -> dict[str, int]:
        """The name and length of each vector that a client keeps. They start at zero."""
        return {}

    def row_state(self, problem: Problem) -> dict[str, int]:
        """The same for each row. These arrays are `[lanes, length, all rows]`."""
        return {}

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:  # noqa: B027
        """Fill `state` before the first round, if zeros will not do."""

    @abstractmethod
    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        """This round's estimate at `x`, as a new `[lanes, clients, d]` array.

        It changes no state, and the same round gives the same draw at any `x`.
        """

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:  # noqa: B027
        """Update `state`, now that the estimate `g` at `x` has counted."""


@dataclass(frozen=True)
class Full(Estimator):
    """g_m = ∇f_m(x)."""

    def __str__(self) -> str:
        return "full"

    @property
    def needs_rows(self) -> bool:
        return True

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        if not round.plan.reports_loss or "loss" in round.notes:
            return _as_needed(cohort.everything(round), x, round)
        g, round.notes["loss"] = cohort.everything(round).gradient_and_loss(x)
        return g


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
        return _as_needed(self.draw(cohort, round), x, round)

    @abstractmethod
    def draw(self, cohort: Cohort, round: Round) -> Batch: ...


@dataclass(frozen=True)
class Sampled(Batched):
    """The mean gradient of a fresh batch."""

    sampling: str = SAMPLINGS[0]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling not in SAMPLINGS:
            raise unknown("sampling", self.sampling, SAMPLINGS)

    def __str__(self) -> str:
        return "sampled" if type(self) is Sampled else super().__str__()

    @property
    def needs_rows(self) -> bool:
        return self.sampling != SAMPLINGS[0]

    def draw(self, cohort: Cohort, round: Round) -> Batch:
        return cohort.sample(self.batch, round, self.sampling)


@dataclass(frozen=True)
class Reshuffled(Batched):
    """Each epoch, or only `once`, cut a permutation of the rows into batches; take them in turn."""

    once: bool = False

    def __str__(self) -> str:
        return "shuffled-once" if self.once else "reshuffled"

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def fixed_batches(self) -> bool:
        return self.once

    def draw(self, cohort: Cohort, round: Round) -> Batch:
        return cohort.shuffled(round, once=self.once)


@dataclass(frozen=True)
class Wrapper(Estimator):
    """An estimator that is built on another, and has its needs and its state."""

    inner: Estimator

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


def _as_needed(batch: Batch, x: Array, round: Round) -> Array:
    if (sparsifier := round.plan.sparing) is None:
        return batch.gradient(x)
    return batch.gradient_at(x, sparsifier.places(round.plan.dimension, round.draws("uplink")))
