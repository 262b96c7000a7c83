"""Cohorts: clients that are handled together, and the batches that they can draw."""

from functools import cached_property

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.errors import unknown
from thinwire.methods import sampling
from thinwire.methods.plan import Round
from thinwire.problems.base import Batch, Problem, Selection
from thinwire.randomness import Draws

SAMPLINGS = ("with-replacement", "without-replacement", "importance")


class Roster:
    """A problem's clients, and what their cohorts share. All of it is a cache, never state."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.order = np.empty(problem.sizes.sum(), np.int64)
        self.order_keys = np.zeros(len(problem.sizes), np.uint64)
        self.taken = np.zeros(len(self.order), bool)
        self._counts: dict[int | str | Amount, Array] = {}

    def counts(self, batch: int | str | Amount) -> Array:
        """`[clients]`: the rows in a batch of this size."""
        if batch not in self._counts:
            self._counts[batch] = Amount.parse(batch, "The batch").of_each(self.problem.sizes)
        return self._counts[batch]

    @cached_property
    def importance(self) -> tuple[Array, Array]:
        """Each row's chance within its client, in proportion to L_mj, and their running sums."""
        smoothness = np.maximum(self.problem.row_smoothness, np.finfo(float).tiny)
        chances = [own / own.sum() for own in np.split(smoothness, self.problem.first_rows[1:])]
        return np.concatenate(chances), np.concatenate([own.cumsum() for own in chances])


class Cohort:
    """Some clients, in ascending order. In one round, asking twice gives the same batch."""

    def __init__(self, roster: Roster, clients: Array, first_held: int = 0) -> None:
        self.roster = roster
        self.problem = roster.problem
        self.clients = clients
        consecutive = clients[-1] - clients[0] == len(clients) - 1
        places = clients - first_held
        self.index = slice(places[0], places[-1] + 1) if consecutive else places
        """Where they are in the state of the clients that this process holds."""
        self.sizes = self.problem.sizes[clients]
        self.first_rows = self.problem.first_rows[clients]
        self._kept: dict[object, Batch] = {}

    def everything(self, round: Round) -> Batch:
        """All rows, so that its gradient is ∇f_m."""
        if "all" not in self._kept:
            self._kept["all"] = self._batch(sampling.all_rows(self.first_rows, self.sizes)).kept()
        return self._kept["all"].seeded(round.draws)

    def sample(
        self, batch: int | str | Amount, round: Round, how: str = "with-replacement"
    ) -> Batch:
        """A fresh batch of each client, weighted so that its gradient is ∇f_m on average."""
        counts = self.roster.counts(batch)[self.clients]
        draw = (round.draws("sample").keys(), self.first_rows, self.sizes, counts)
        match how:
            case "with-replacement":
                chosen = sampling.with_replacement(*draw)
            case "without-replacement":
                chosen = sampling.without_replacement(*draw, self.roster.taken)
            case "importance":
                chosen = sampling.by_chance(*draw, *self.roster.importance)
            case _:
                raise unknown("sampling", how, SAMPLINGS)
        return self._batch(chosen).seeded(round.draws)

    def shuffled(self, round: Round, *, once: bool = False) -> Batch:
        """This round's piece of a permutation that is drawn each epoch, or only `once`."""
        plan, roster = round.plan, self.roster
        epoch, turn = divmod(round.number, plan.batches)
        name = (plan.seed, turn, plan.batches)
        batch = self._kept.get(name) if once else None
        if batch is None:
            keys = Draws(plan.seed, "shuffle", 0 if once else epoch, round.clients).keys()
            rows = (self.first_rows, self.sizes)
            sampling.shuffle(keys, self.clients, *rows, roster.order, roster.order_keys)
            batch = self._batch(sampling.cut(roster.order, *rows, turn, plan.batches))
            if once:
                self._kept[name] = batch = batch.kept()
        return batch.seeded(round.draws)

    def _batch(self, chosen: sampling.Chosen) -> Batch:
        return self.problem.batch(Selection(self.clients, *chosen))
