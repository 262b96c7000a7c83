"""Estimators: what a client computes in a round, g_m."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from thinwire.amounts import Amount
from thinwire.arrays import Array, State
from thinwire.errors import InputError
from thinwire.methods.cohort import Cohort
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Batch
from thinwire.randomness import Draws

DEFAULT_BATCH = 32


class Estimator(ABC):
    """Estimates each client's gradient. An estimator is immutable: what changes is in `state`."""

    def with_batch(self, batch: Amount) -> "Estimator":
        """This estimator with another size of batch, if it takes batches."""
        return self

    def rounds_per_epoch(self, sizes: Array) -> int:
        """How many rounds make a pass over clients with these numbers of rows."""
        return 1

    def client_state(self, plan: Plan) -> dict[str, int]:
        """The name and length of each vector that a client keeps. They start at zero."""
        return {}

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

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        return cohort.everything.gradient(x)


@dataclass(frozen=True)
class Batched(Estimator):
    """The gradient of one batch a round. `batch` is rows (`32`) or a share of them (`"10%"`)."""

    batch: int | str | Amount = DEFAULT_BATCH

    def __post_init__(self) -> None:
        object.__setattr__(self, "batch", Amount.parse(self.batch, "The batch"))

    @property
    def size(self) -> Amount:
        assert isinstance(self.batch, Amount)
        return self.batch

    def with_batch(self, batch: Amount) -> Estimator:
        return replace(self, batch=batch)

    def rounds_per_epoch(self, sizes: Array) -> int:
        batches = self.size.pieces_in(int(sizes.max()))
        if batches > max(sizes.max(), 100):
            raise InputError(f"A batch of {self.size} is less than one row on every client.")
        return batches

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        return self.draw(cohort, round).gradient(x)

    @abstractmethod
    def draw(self, cohort: Cohort, round: Round) -> Batch: ...


@dataclass(frozen=True)
class Sampled(Batched):
    """The mean gradient of a fresh batch, drawn with replacement."""

    def __str__(self) -> str:
        return "sampled"

    def draw(self, cohort: Cohort, round: Round) -> Batch:
        return cohort.sample(self.size, round.draws("sample"))


@dataclass(frozen=True)
class Reshuffled(Batched):
    """Each epoch, or only `once`, cut a permutation of the rows into batches; take them in turn."""

    once: bool = False

    def __str__(self) -> str:
        return "shuffled once" if self.once else "reshuffled"

    def draw(self, cohort: Cohort, round: Round) -> Batch:
        batches = round.plan.rounds_per_epoch
        epoch, turn = divmod(round.number, batches)
        draws = Draws(round.plan.seed, "shuffle", 0 if self.once else epoch, round.clients)
        return cohort.shuffled(turn, batches, draws, keep=self.once)
