"""What all engines share: the server, the count of bytes, and the state of a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from thinwire.arrays import Array, State, like, on_host
from thinwire.methods.method import Method
from thinwire.methods.plan import SETUP, Lanes, Plan, Round
from thinwire.methods.round import Clients, LocalClients, Server, run_round, shared_state
from thinwire.problems.base import Problem, Shape
from thinwire.problems.evidence import QUESTIONS, Ask, Finding

Metrics = dict[str, Array]
"""Named figures, each with one value a lane."""


class Traffic:
    """The bytes of one lane's payloads, summed over all clients."""

    def __init__(self, clients: int, announced: int) -> None:
        self.announced = announced
        """How many values of a broadcast replace the last ones, so that none is ever missed."""
        self.up = self.down = self.replies = 0
        self.missed = np.zeros(clients, np.int64)
        """With partial participation: the bytes of the broadcasts that each has yet to get."""

    def count(self, round: Round, reply_bytes: int, broadcast_bytes: int) -> None:
        """A client that was away gets what it missed, or all that is shared if that is less."""
        plan, senders = round.plan, len(round.clients)
        self.up += reply_bytes * senders
        if round.number != SETUP:
            self.replies += senders
        if plan.participation is None:
            self.down += broadcast_bytes * len(plan.weights)
            return
        latest = plan.floats.nbytes(self.announced)
        whole = plan.floats.nbytes(sum(own.shape[2] for own in round.shared.values())) - latest
        readers = plan.participants(round.number + 1)
        self.missed += broadcast_bytes - latest
        self.down += int(np.sum(np.minimum(self.missed[readers], whole) + latest))
        self.missed[readers] = 0


class Engine(ABC):
    """Runs a method's rounds among clients that a subclass knows how to reach and to measure."""

    clients: Clients

    def __init__(self, problem: Shape, method: Method, plan: Plan) -> None:
        self.problem, self.method, self.plan = problem, method, plan
        starts = np.tile(problem.start(), (len(plan.lanes), 1, 1))
        self.shared = shared_state(method, plan, like(starts, plan.kind))
        self.server = self._new_server(like(starts.copy(), plan.kind))
        announced = [self.shared[name] for part in method.parts.values() for name in part.announced]
        self.traffic = Traffic(len(plan.weights), sum(own.shape[2] for own in announced))
        setup = Round(plan, SETUP, plan.everyone, self.shared)
        self.rounds = SETUP if self.server.expects(setup).nbytes else 0
        """The number of the next round."""

    def next_round(self) -> Round:
        return Round(self.plan, self.rounds, self.plan.participants(self.rounds), self.shared)

    def set_up(self) -> None:
        """Make the exchange that comes before round 0, if it is still to be made."""
        if self.rounds == SETUP:
            self.run_round()

    def run_round(self) -> None:
        round = self.next_round()
        broadcast = run_round(self.clients, self.server, round)
        self.traffic.count(round, self.server.reply_bytes, broadcast.nbytes)
        self.rounds += 1

    def model(self) -> Array:
        """`[lanes, d]`: the model that the run would return now."""
        return on_host(self.server.model(self.shared))

    @abstractmethod
    def measure(self, wanted: Collection[str], *, last: bool) -> Metrics:
        """The loss, and those of `grad_norm` and `scores` that are wanted."""

    @abstractmethod
    def answering(self, examine: Callable[[Ask], Finding]) -> Finding:
        """What `examine` makes of the answers of those who hold the rows."""

    def on_server(self, read: Callable[[State], Metrics]) -> Metrics:
        """What `read` makes of the optimizer's state."""
        return read(self.server.state["server"])

    def keep(self, lanes: Array) -> None:
        """Drop all lanes but these."""
        settings = [self.plan.lanes.settings[lane] for lane in lanes]
        self.plan = replace(self.plan, lanes=Lanes(settings, self.plan.kind))
        for _, state, key in self._arrays():
            state[key] = state[key][lanes]

    def snapshot(self) -> dict[str, Array]:
        """All that changes during a run, as named arrays."""
        counts = np.array([self.rounds, self.traffic.up, self.traffic.down, self.traffic.replies])
        arrays = {name: on_host(state[key]) for name, state, key in self._arrays()}
        return arrays | {"counts": counts, "missed": self.traffic.missed}

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        traffic = self.traffic
        self.rounds, traffic.up, traffic.down, traffic.replies = snapshot["counts"].tolist()
        traffic.missed = snapshot["missed"]
        for name, state, key in self._arrays():
            state[key] = like(snapshot[name], self.plan.kind)

    def _new_server(self, start: Array) -> Server:
        return Server(self.method, self.plan, start)

    def _states(self) -> dict[str, State]:
        return {"shared": self.shared} | {f"server.{n}": s for n, s in self.server.state.items()}

    def _arrays(self) -> Iterator[tuple[str, State, str]]:
        for owner, state in self._states().items():
            yield from ((f"{owner}.{key}", state, key) for key in list(state))


class Simulator(Engine):
    """The server and all clients in one process, with clients and lanes stacked in arrays."""

    problem: Problem
    clients: LocalClients

    def __init__(self, problem: Shape, method: Method, plan: Plan) -> None:
        super().__init__(problem, method, plan)
        self.clients = self._new_clients()
        self.clients.start(Round(plan, 0, plan.everyone, self.shared))

    def measure(self, wanted: Collection[str], *, last: bool) -> Metrics:
        metrics = self.problem.measure(self.model(), wanted)
        metrics["loss"][self._overflows() > 0] = np.nan
        return metrics

    def answering(self, examine: Callable[[Ask], Finding]) -> Finding:
        return examine(lambda question, x: QUESTIONS[question](self.problem, x))

    def _overflows(self) -> Array:
        return on_host(self.clients.state["checks"]["overflows"]).ravel()

    def _new_clients(self) -> LocalClients:
        return LocalClients(self.method, self.plan, self.problem)

    def _states(self) -> dict[str, State]:
        return super()._states() | {f"clients.{n}": own for n, own in self.clients.state.items()}
