"""The simulator: both halves in one process, with all clients and lanes stacked."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors.message import Message
from thinwire.methods.cohort import Cohort
from thinwire.methods.halves import ClientHalf, ServerHalf
from thinwire.methods.lanes import Lanes
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Problem

COHORT_FLOATS = 2**19
"""Clients are taken in cohorts of about this much working memory, so that it stays in cache."""


class Simulator:
    def __init__(self, problem: Problem, method: Method, plan: Plan) -> None:
        start = np.tile(problem.start(), (len(plan.lanes), 1, 1))
        self.problem = problem
        self.method = method
        self.plan = plan
        self.clients = ClientHalf(method, plan, start)
        self.server = ServerHalf(method, plan, start.copy())
        self.rounds = 0
        self.bytes_up = 0
        """Summed over all clients, for one lane; `bytes_down` likewise."""
        self.bytes_down = 0
        self._everyone = np.arange(len(problem.sizes))
        self._cohorts = self._form_cohorts(self._everyone)

    @property
    def x(self) -> Array:
        """`[lanes, d]`: the server's model."""
        return self.server.x[:, 0]

    def run_round(self) -> None:
        round = Round(self.plan, self.rounds, self._everyone)
        broadcast = self.server.step(self._replies(), round)
        self.clients.receive(broadcast)
        self.bytes_down += broadcast.nbytes * len(self._everyone)
        self.rounds += 1

    def keep(self, lanes: Array) -> None:
        """Drop all lanes but these."""
        settings = self.plan.lanes.settings
        self.plan = replace(self.plan, lanes=Lanes([settings[lane] for lane in lanes]))
        for state in (*self.clients.state.values(), *self.server.state.values()):
            for name, array in state.items():
                state[name] = array[lanes]

    def _replies(self) -> Iterator[Message]:
        for cohort in self._cohorts:
            round = Round(self.plan, self.rounds, cohort.clients)
            proposal = self.clients.propose(cohort, round)
            self.clients.commit(cohort, round, proposal)
            self.bytes_up += proposal.message.nbytes * len(cohort.clients)
            yield proposal.message

    def _form_cohorts(self, clients: Array) -> list[Cohort]:
        rows = self.problem.sizes[clients] / self.plan.rounds_per_epoch
        floats = len(self.plan.lanes) * (
            self.problem.dimension + rows * self.problem.floats_per_row
        )
        cuts = np.flatnonzero(np.diff(np.cumsum(floats) // COHORT_FLOATS)) + 1
        return [Cohort(self.problem, members) for members in np.split(clients, cuts)]
