"""The engine for several ranks. Each holds some clients, and rank 0 the server too."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from thinwire.arrays import Array, namespace, on_host
from thinwire.compressors.message import Message
from thinwire.distributed.group import Group
from thinwire.distributed.sharded import Sharded
from thinwire.engines.simulator import Holding, Simulator
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Problem

T = TypeVar("T")


class Distributed(Simulator):
    def __init__(self, problem: Problem, method: Method, plan: Plan, ranks: Group) -> None:
        self.ranks = ranks
        self.sharded = isinstance(problem, Sharded)
        if isinstance(problem, Sharded):
            self.shares = problem.shares
            holding = Holding(problem.local, own := self.shares[ranks.rank], own.start)
        else:
            self.shares = [ranks.share_of(len(problem.sizes), rank) for rank in range(ranks.size)]
            holding = Holding(problem, self.shares[ranks.rank])
        super().__init__(problem, method, plan, holding)
        if not ranks.leads:
            self.server.state = {"model": self.server.state["model"]}

    @property
    def x(self) -> Array:
        """Where each rank measures its own rows, it does so at the copy that it already has."""
        if self.ranks.leads and not self.sharded:
            return super().x
        y = on_host(self.clients.x)[:, 0]
        return self.plan.frame.to_model(y) if self.plan.frame else y

    def final_x(self) -> Array:
        return self.ranks.broadcast(np.array(super().x if self.ranks.leads else self.x))

    def tuned(self, name: str) -> Array:
        own = super().tuned
        return np.array(self.ranks.on_leader(lambda: own(name).tolist()))

    def measured(self, measure: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        if self.sharded:
            metrics = measure()
        else:
            shared = self.ranks.on_leader(lambda: {n: own.tolist() for n, own in measure().items()})
            metrics = {name: np.array(own) for name, own in shared.items()}
        if not self.problem.loss_reveals_overflow:  # Any rank may have seen an infinite gradient.
            metrics["loss"] += self.ranks.total(0 * on_host(self.server.x[:, 0, 0]))
        return metrics

    def _exchange(self, round: Round) -> Message:
        if self.ranks.leads:
            broadcast = self.server.step(self._all_replies(round), round)
            self.ranks.broadcast(
                namespace(self.server.x).concat([broadcast.pack()])
            )  # In one piece.
            return broadcast
        for message in self._replies(round.clients):
            self.ranks.send(message.pack(), 0)
        others = len(round.clients) - sum(map(len, self._groups(round.clients, self.held.clients)))
        self.traffic.count_replies(
            sum(c.nbytes for c in self.server.expects(round).values()), others
        )
        codecs = self.clients.expects(round)
        return Message.unpack(codecs, self.ranks.broadcast(self._room(codecs, 1)))

    def _all_replies(self, round: Round) -> Iterator[Message]:
        yield from self._replies(round.clients)
        for rank in range(1, self.ranks.size):
            for clients in self._groups(round.clients, self.shares[rank]):
                codecs = self.server.expects(Round(self.plan, self.rounds, clients))
                message = Message.unpack(
                    codecs, self.ranks.receive(self._room(codecs, len(clients)), rank)
                )
                self.traffic.count_replies(message.nbytes, len(clients))
                yield message

    def _room(self, codecs: Any, clients: int) -> Array:
        kind, shape = (
            self.problem.kind,
            (len(self.plan.lanes), clients, sum(c.nbytes for c in codecs.values())),
        )
        return namespace(kind).empty(shape, dtype=namespace(kind).uint8, device=kind.device)
