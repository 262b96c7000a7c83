"""The simulator: both halves in one process, with all clients and lanes stacked."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thinwire.arrays import Array, State, like, namespace, on_host
from thinwire.compressors.message import Message
from thinwire.engines.traffic import Traffic
from thinwire.methods.cohort import Cohort, Roster
from thinwire.methods.halves import ClientHalf, ServerHalf
from thinwire.methods.lanes import Lanes
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Problem

COHORT_FLOATS = 2**19
"""Clients are taken in cohorts of about this much working memory, so that it stays in cache."""


class Holding(NamedTuple):
    """The clients that one process holds."""

    problem: Problem
    clients: range
    first: int = 0
    """The number, among all clients, of that problem's client 0."""


class Simulator:
    def __init__(
        self, problem: Problem, method: Method, plan: Plan, holding: Holding | None = None
    ) -> None:
        start = like(np.tile(problem.start(), (len(plan.lanes), 1, 1)), problem.kind)
        self.problem = problem
        self.method = method
        self.plan = plan
        self.held = holding or Holding(problem, range(len(problem.sizes)))
        self.clients = ClientHalf(method, plan, self.held.problem, start, len(self.held.clients))
        self.server = ServerHalf(method, plan, 1 * start)
        self.rounds = 0
        self.traffic = Traffic(plan)
        self._roster = Roster(self.held.problem)
        self._all_cohorts = self._form_cohorts(plan.everyone)
        for cohort in self._all_cohorts:
            self.clients.start(cohort, Round(plan, 0, cohort.clients + self.held.first))

    @property
    def x(self) -> Array:
        """`[lanes, d]`: the model to measure along the way."""
        return on_host(self.server.model(self.plan))

    def final_x(self) -> Array:
        return self.x

    def measured(self, measure: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """Where there are several processes, all must get the same figures."""
        return measure()

    def tuned(self, name: str) -> Array:
        """`[lanes]`: a number that a self-tuning server step keeps, or else zeros."""
        return self.server.state["step"].get(name, np.zeros(len(self.plan.lanes))).ravel()

    def run_round(self) -> None:
        round = Round(self.plan, self.rounds, self.plan.participants(self.rounds))
        self.clients.receive(broadcast := self._exchange(round))
        self.rounds += 1
        self.traffic.count_broadcast(broadcast, self.rounds)

    def keep(self, lanes: Array) -> None:
        """Drop all lanes but these."""
        settings = self.plan.lanes.settings
        self.plan = replace(
            self.plan, lanes=Lanes([settings[lane] for lane in lanes], self.problem.kind)
        )
        for _, state, key in self._arrays():
            state[key] = state[key][lanes]
        self._all_cohorts = self._form_cohorts(self.plan.everyone, self._all_cohorts)

    def snapshot(self) -> dict[str, Array]:
        """All that changes during a run, as named arrays."""
        counts = np.array([self.rounds, self.traffic.up, self.traffic.down, self.traffic.replies])
        arrays = {name: on_host(state[key]) for name, state, key in self._arrays()}
        return arrays | {"counts": counts, "known": self.traffic.known}

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        traffic = self.traffic
        self.rounds, traffic.up, traffic.down, traffic.replies = snapshot["counts"].tolist()
        traffic.known = snapshot["known"]
        for name, state, key in self._arrays():
            state[key] = like(snapshot[name], state[key])

    def _arrays(self) -> Iterator[tuple[str, State, str]]:
        for side, half in (("clients", self.clients), ("server", self.server)):
            for part, state in half.state.items():
                yield from ((f"{side}.{part}.{key}", state, key) for key in list(state))

    def _exchange(self, round: Round) -> Message:
        return self.server.step(self._replies(round.clients), round)

    def _replies(self, participants: Array) -> Iterator[Message]:
        everyone, first = self.plan.participation is None, self.held.first
        for cohort in self._all_cohorts if everyone else self._form_cohorts(participants):
            round = Round(
                self.plan, self.rounds, cohort.clients + first if first else cohort.clients
            )
            proposal = self.clients.propose(cohort, round)
            self.clients.commit(cohort, round, proposal)
            self.traffic.count_replies(proposal.message.nbytes, len(cohort.clients))
            if not self.problem.loss_reveals_overflow:
                self._spoil_lanes_not_finite(proposal.gradient)
            yield proposal.message

    def _spoil_lanes_not_finite(self, g: Array) -> None:
        """A sparsifier can drop an infinity, and the run would go on as if all were well."""
        self.server.x[:, 0, 0] += 0 * namespace(g).sum(g, axis=(1, 2))

    def _form_cohorts(self, clients: Array, old: list[Cohort] | None = None) -> list[Cohort]:
        _, held, first = self.held
        groups = [own - first for own in self._groups(clients, held)]
        if old is not None and [len(own.clients) for own in old] == list(map(len, groups)):
            return old
        return [Cohort(self._roster, members, held.start - first) for members in groups]

    def _groups(self, clients: Array, among: range) -> list[Array]:
        problem, own = self.problem, clients[(clients >= among.start) & (clients < among.stop)]
        rows = problem.sizes[own] / self.plan.batches
        floats = len(self.plan.lanes) * (problem.dimension + rows * problem.floats_per_row)
        if floats.sum() <= COHORT_FLOATS:
            return [own] if len(own) else []
        return np.split(own, np.flatnonzero(np.diff(np.cumsum(floats) // COHORT_FLOATS)) + 1)
