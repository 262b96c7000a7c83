"""Cohorts: clients that are handled together, and the batches that they can draw.

Each kernel that chooses rows returns the bounds, rows and weights of a `Selection`.
"""

from functools import cached_property
from typing import TypeAlias

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.errors import unknown
from thinwire.jit import inlined, kernel
from thinwire.methods.plan import Round
from thinwire.problems.base import Batch, Problem, Selection
from thinwire.randomness import Draws, below, uniform

Chosen: TypeAlias = tuple[Array, Array, Array]


@inlined
def _room(counts: Array) -> Chosen:
    """Every row starts with the weight that makes a client's sum a mean."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    for m, count in enumerate(counts):
        bounds[m + 1] = bounds[m] + count
    weights = np.empty(bounds[-1])
    for m, count in enumerate(counts):
        weights[bounds[m] : bounds[m + 1]] = 1 / count
    return bounds, np.empty(bounds[-1], np.int64), weights


@kernel
def all_rows(first_rows: Array, sizes: Array) -> Chosen:
    bounds, rows, weights = _room(sizes)
    for m in range(len(sizes)):
        own = rows[bounds[m] : bounds[m + 1]]
        for i in range(len(own)):
            own[i] = first_rows[m] + i
    return bounds, rows, weights


@kernel
def with_replacement(keys: Array, first_rows: Array, sizes: Array, counts: Array) -> Chosen:
    bounds, rows, weights = _room(counts)
    for m in range(len(sizes)):
        own, key, first, size = rows[bounds[m] : bounds[m + 1]], keys[m], first_rows[m], sizes[m]
        for i in range(len(own)):
            own[i] = first + below(key, i, size)
    return bounds, rows, weights


@kernel
def without_replacement(
    keys: Array, first_rows: Array, sizes: Array, counts: Array, taken: Array
) -> Chosen:
    """Floyd's sampling. `taken` is scratch: false for every row, before and after."""
    bounds, rows, weights = _room(np.minimum(counts, sizes))
    for m in range(len(sizes)):
        own = rows[bounds[m] : bounds[m + 1]]
        for i in range(len(own)):
            last = sizes[m] - len(own) + i
            pick = first_rows[m] + below(keys[m], last, last + 1)
            own[i] = first_rows[m] + last if taken[pick] else pick
            taken[own[i]] = True
    for row in rows:
        taken[row] = False
    return bounds, rows, weights


@kernel
def by_chance(
    keys: Array, first_rows: Array, sizes: Array, counts: Array, chances: Array, cumulated: Array
) -> Chosen:
    """Draws with replacement by each row's chance p, and divides its term by n·p."""
    bounds, rows, weights = _room(counts)
    for m in range(len(sizes)):
        ladder = cumulated[first_rows[m] : first_rows[m] + sizes[m] - 1]
        for i in range(counts[m]):
            row = first_rows[m] + np.searchsorted(ladder, uniform(keys[m], i), side="right")
            rows[bounds[m] + i] = row
            weights[bounds[m] + i] /= sizes[m] * chances[row]
    return bounds, rows, weights


@kernel
def shuffle(
    keys: Array, clients: Array, first_rows: Array, sizes: Array, order: Array, order_keys: Array
) -> None:
    """Make each client's stretch of `order` the permutation of its key, unless it already is."""
    for m, client in enumerate(clients):
        key, first = keys[m], first_rows[m]
        if order_keys[client] == key:
            continue
        order_keys[client] = key
        own = order[first : first + sizes[m]]
        for i in range(len(own)):
            j = np.uint64(below(key, i, i + 1))
            own[i] = own[j]
            own[j] = first + i


@kernel
def cut(order: Array, first_rows: Array, sizes: Array, piece: int, pieces: int) -> Chosen:
    """A row's weight is pieces/n, so that all rows count equally even where pieces differ."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    for m, size in enumerate(sizes):
        bounds[m + 1] = bounds[m] + (piece + 1) * size // pieces - piece * size // pieces
    rows, weights = np.empty(bounds[-1], np.int64), np.empty(bounds[-1])
    for m, size in enumerate(sizes):
        source = order[first_rows[m] + piece * size // pieces :]
        own = rows[bounds[m] : bounds[m + 1]]
        for i in range(len(own)):
            own[i] = source[i]
        weights[bounds[m] : bounds[m + 1]] = pieces / size
    return bounds, rows, weights


SAMPLINGS = ("with-replacement", "without-replacement", "importance")


class Roster:
    """A problem's clients, and what their cohorts share. All of it is a cache, never state."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.order = np.empty(problem.sizes.sum(), np.int64)
        self.order_keys = np.zeros(len(problem.sizes), np.uint64)
        self.latest_shuffle: object = None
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

    def __init__(self, roster: Roster, clients: Array, first: int = 0, first_held: int = 0) -> None:
        self.roster = roster
        self.problem = roster.problem
        self.clients = clients
        consecutive = clients[-1] - clients[0] == len(clients) - 1
        self.numbers = clients + first
        """Among all clients, where the problem's own start at `first`."""
        places = self.numbers - first_held
        self.index = slice(places[0], places[-1] + 1) if consecutive else places
        """Where they are in the state of the clients that this process holds."""
        self.sizes = self.problem.sizes[clients]
        self.first_rows = self.problem.first_rows[clients]
        self._kept: dict[object, Batch] = {}

    def everything(self, round: Round) -> Batch:
        """All rows, so that its gradient is ∇f_m."""
        if "all" not in self._kept:
            self._kept["all"] = self._batch(all_rows(self.first_rows, self.sizes)).kept()
        return self._kept["all"].seeded(round.draws)

    def sample(
        self, batch: int | str | Amount, round: Round, how: str = "with-replacement"
    ) -> Batch:
        """A fresh batch of each client, weighted so that its gradient is ∇f_m on average."""
        counts = self.roster.counts(batch)[self.clients]
        draw = (round.draws("sample").keys(), self.first_rows, self.sizes, counts)
        match how:
            case "with-replacement":
                chosen = with_replacement(*draw)
            case "without-replacement":
                chosen = without_replacement(*draw, self.roster.taken)
            case "importance":
                chosen = by_chance(*draw, *self.roster.importance)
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
            rows, shuffling = (self.first_rows, self.sizes), (self, plan.seed, 0 if once else epoch)
            if roster.latest_shuffle != shuffling:
                keys = Draws(plan.seed, "shuffle", shuffling[2], round.clients).keys()
                shuffle(keys, self.clients, *rows, roster.order, roster.order_keys)
                roster.latest_shuffle = shuffling
            batch = self._batch(cut(roster.order, *rows, turn, plan.batches))
            if once:
                self._kept[name] = batch = batch.kept()
        return batch.seeded(round.draws)

    def _batch(self, chosen: Chosen) -> Batch:
        return self.problem.batch(Selection(self.clients, *chosen))
