"""The client half and the server half of a method. They share nothing but messages."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from thinwire.arrays import Array, State
from thinwire.compressors.message import Codec, Message
from thinwire.methods.cohort import Cohort
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round
from thinwire.methods.state import Share, allocate


class Proposal(NamedTuple):
    message: Message
    gradient: Array
    """The estimate behind the message. It stays with the clients."""


class ClientHalf:
    """All the clients that one process holds."""

    def __init__(self, method: Method, plan: Plan, start: Array) -> None:
        self.method = method
        clients = len(plan.weights)
        self.state: dict[str, State] = {
            "downlink": method.downlink.start(start),
            "estimator": allocate(method.estimator.client_state(plan), clients, start),
            "exchange": allocate(method.exchange.client_state(plan), clients, start),
        }

    @property
    def x(self) -> Array:
        """`[lanes, 1, d]`: the model as the clients know it."""
        return self.state["downlink"]["copy"]

    def propose(self, cohort: Cohort, round: Round) -> Proposal:
        """The cohort's message for this round. Nothing changes until `commit`."""
        memory, shifts = self._shares(cohort)
        g = self.method.estimator.gradient(memory, cohort, self.x, round)
        return Proposal(Message(gradient=self.method.exchange.propose(shifts, g, round)), g)

    def commit(self, cohort: Cohort, round: Round, proposal: Proposal) -> None:
        memory, shifts = self._shares(cohort)
        self.method.estimator.commit(memory, cohort, self.x, proposal.gradient, round)
        self.method.exchange.commit(shifts, proposal.message["gradient"], round)
        memory.give_back()
        shifts.give_back()

    def expects(self, round: Round) -> dict[str, Codec]:
        """How to unpack the broadcast that ends `round`."""
        return {"model": self.method.downlink.codec(round)}

    def receive(self, broadcast: Message) -> None:
        self.method.downlink.commit(self.state["downlink"], broadcast["model"])

    def _shares(self, cohort: Cohort) -> tuple[Share, Share]:
        return Share(self.state["estimator"], cohort.index), Share(
            self.state["exchange"], cohort.index
        )


class ServerHalf:
    def __init__(self, method: Method, plan: Plan, start: Array) -> None:
        self.method = method
        self.state: dict[str, State] = {
            "model": {"x": start},
            "downlink": method.downlink.start(start),
            "exchange": allocate(method.exchange.server_state(plan), 1, start),
            "step": allocate(method.server.server_state(plan), 1, start),
        }

    @property
    def x(self) -> Array:
        """`[lanes, 1, d]`: the model."""
        return self.state["model"]["x"]

    def expects(self, round: Round) -> dict[str, Codec]:
        """How to unpack the messages of `round.clients`."""
        return {"gradient": self.method.exchange.codec(round)}

    def step(self, replies: Iterable[Message], round: Round) -> Message:
        """Sum the replies as they come, move the model, and return the broadcast."""
        method, model = self.method, self.state["model"]
        mean = np.zeros(self.x.shape)
        for reply in replies:
            sent = reply["gradient"]
            sent.add_to(mean, round.plan.weights[sent.clients].reshape(1, -1, 1))
        g = method.exchange.aggregate(self.state["exchange"], mean, round)
        direction = method.server.direction(self.state["step"], g, round)
        model["x"] = model["x"] - method.schedule(round) * round.lanes.step * direction
        broadcast = method.downlink.propose(self.state["downlink"], model["x"], round)
        method.downlink.commit(self.state["downlink"], broadcast)
        return Message(model=broadcast)
