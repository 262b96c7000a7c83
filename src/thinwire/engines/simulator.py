"""The simulator: both halves in one process, with all clients and lanes stacked."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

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


class Simulator:
    def __init__(self, problem: Problem, method: Method, plan: Plan) -> None:
        start = like(np.tile(problem.start(), (len(plan.lanes), 1, 1)), problem.kind)
        self.problem = problem
        self.method = method
        self.plan = plan
        self.clients = ClientHalf(method, plan, problem, start)
        self.server = ServerHalf(method, plan, 1 * start)
        self.rounds = 0
        self.traffic = Traffic(plan)
        self._roster = Roster(problem)
        self._all_cohorts = self._form_cohorts(plan.everyone)
        for cohort in self._all_cohorts:
            self.clients.start(cohort, Round(plan, 0, cohort.clients))

    @property
    def x(self) -> Array:
        """`[lanes, d]`: the server's model."""
        return on_host(self.server.model(self.plan))

    def tuned(self, name: str) -> Array:
        """`[lanes]`: a number that a self-tuning server step keeps, or else zeros."""
        return self.server.state["step"].get(name, np.zeros(len(self.plan.lanes))).ravel()

    def run_round(self) -> None:
        round = Round(self.plan, self.rounds, self.plan.participants(self.rounds))
        broadcast = self.server.step(self._replies(round.clients), round)
        self.clients.receive(broadcast)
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

    def _replies(self, participants: Array) -> Iterator[Message]:
        everyone = self.plan.participation is None
        for cohort in self._all_cohorts if everyone else self._form_cohorts(participants):
            round = Round(self.plan, self.rounds, cohort.clients)
            proposal = self.clients.propose(cohort, round)
            self.clients.commit(cohort, round, proposal)
            self.traffic.count_replies(proposal.message, len(cohort.clients))
            if not self.problem.loss_reveals_overflow:
                self._spoil_lanes_not_finite(proposal.gradient)
            yield proposal.message

    def _spoil_lanes_not_finite(self, g: Array) -> None:
        """A sparsifier can drop an infinity, and the run would go on as if all were well."""
        xp = namespace(g)
        self.server.x[:, 0, 0] += 0 * xp.sum(g, axis=(1, 2))

    def _form_cohorts(self, clients: Array, old: list[Cohort] | None = None) -> list[Cohort]:
        problem = self.problem
        rows = problem.sizes[clients] / self.plan.batches
        floats = len(self.plan.lanes) * (problem.dimension + rows * problem.floats_per_row)
        if floats.sum() <= COHORT_FLOATS:
            groups = [clients]
        else:
            cuts = np.flatnonzero(np.diff(np.cumsum(floats) // COHORT_FLOATS)) + 1
            groups = np.split(clients, cuts)
        if old is not None and len(old) == len(groups):
            return old
        return [Cohort(self._roster, members) for members in groups]
