"""The client half and the server half of a method. They share nothing but messages."""

from collections.abc import Iterable
from typing import NamedTuple

from thinwire.arrays import Array, State, difference, product, zeros
from thinwire.compressors.floats import FLOAT32
from thinwire.compressors.message import Codec, Message, Payload
from thinwire.errors import InputError
from thinwire.methods.cohort import Cohort
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round
from thinwire.methods.self_tuning import SelfTuning
from thinwire.methods.state import Shapes, Share, allocate, vectors
from thinwire.problems.base import Problem


class Proposal(NamedTuple):
    message: Message
    gradient: Array
    """The estimate behind the message. It stays with the clients."""


class ClientHalf:
    """All the clients that one process holds."""

    def __init__(
        self, method: Method, plan: Plan, problem: Problem, start: Array, clients: int
    ) -> None:
        self.method = method
        self.state: dict[str, State] = {
            "downlink": method.downlink.start(start),
            **allocate(self.shapes(method, plan, problem, clients), start),
        }

    @staticmethod
    def shapes(method: Method, plan: Plan, problem: Problem, clients: int) -> Shapes:
        rows = int(problem.sizes.sum())
        servers = method.exchange.server_state(plan)
        return {
            "estimator": vectors(method.estimator.client_state(plan), clients),
            "rows": {name: (n, rows) for name, n in method.estimator.row_state(problem).items()},
            "exchange": vectors(method.exchange.client_state(plan), clients),
            "report": vectors({"loss": 1} if plan.reports_loss else {}, clients),
            "announced": vectors({f"server_{n}": servers[n] for n in method.exchange.announced}),
        }

    @property
    def x(self) -> Array:
        """`[lanes, 1, d]`: the model as the clients know it."""
        return self.state["downlink"]["copy"]

    def start(self, cohort: Cohort, round: Round) -> None:
        memory, _ = self._shares(cohort)
        self.method.estimator.start(memory, cohort, self.x, round)
        memory.give_back()

    def propose(self, cohort: Cohort, round: Round) -> Proposal:
        """The cohort's message for this round. Nothing changes until `commit`."""
        estimator, exchange, x = self.method.estimator, self.method.exchange, self.x
        memory, shifts = self._shares(cohort)

        def at(point: Array, **extras: Array) -> Array:
            if (frame := round.plan.frame) is None:
                return estimator.gradient(memory, cohort, point, round, **extras)
            return frame.from_model(
                estimator.gradient(memory, cohort, frame.to_model(point), round)
            )

        g = exchange.estimate(shifts, at, x, round)
        _check_shape(estimator, "gradient", g, (len(x), len(cohort.clients), x.shape[2]))
        payload = exchange.propose(shifts, g, round)
        if not isinstance(payload, Payload):
            raise InputError(f"{exchange}.propose must return what self.compress gives.")
        message = Message(gradient=payload)
        if round.plan.reports_loss:  # Its changes keep digits that float32 would round off.
            change = round.notes["loss"] - self.state["report"]["loss"][:, cohort.index]
            message["loss"] = _loss_codec(round).encode(change)
        return Proposal(message, g)

    def commit(self, cohort: Cohort, round: Round, proposal: Proposal) -> None:
        memory, shifts = self._shares(cohort)
        self.method.estimator.commit(memory, cohort, self.x, proposal.gradient, round)
        self.method.exchange.commit(shifts, proposal.message["gradient"], round)
        memory.give_back()
        shifts.give_back()
        if round.plan.reports_loss:
            self.state["report"]["loss"][:, cohort.index] += proposal.message["loss"].decode()

    def expects(self, round: Round) -> dict[str, Codec]:
        """How to unpack the broadcast that ends `round`."""
        downlink, announced = self.method.downlink, self.state["announced"]
        whole = {name: downlink.in_full(old.shape[2], round) for name, old in announced.items()}
        return {"model": downlink.codec(round), **whole}

    def receive(self, broadcast: Message) -> None:
        self.method.downlink.commit(self.state["downlink"], broadcast["model"])
        for name, vector in self.state["announced"].items():
            vector[...] = broadcast[name].decode(vector)

    def _shares(self, cohort: Cohort) -> tuple[Share, Share]:
        state, index = self.state, cohort.index
        memory = Share(state["estimator"], index, state["rows"])
        return memory, Share(state["exchange"], index, state["announced"])


class ServerHalf:
    def __init__(self, method: Method, plan: Plan, start: Array) -> None:
        self.method = method
        self.state: dict[str, State] = {
            "model": {"x": start},
            "downlink": method.downlink.start(start),
            **allocate(self.shapes(method, plan), start),
        }

    @staticmethod
    def shapes(method: Method, plan: Plan) -> Shapes:
        return {
            "exchange": vectors(method.exchange.server_state(plan)),
            "step": vectors(method.server.server_state(plan)),
            "report": vectors({"loss": 1} if plan.reports_loss else {}),
        }

    @property
    def x(self) -> Array:
        """`[lanes, 1, d]`: the iterate, in the plan's frame if it has one."""
        return self.state["model"]["x"]

    def model(self, plan: Plan) -> Array:
        """`[lanes, d]`: the model that a run would return now."""
        step = self.method.server
        x = step.answer(self.state["step"], self.x) if isinstance(step, SelfTuning) else self.x
        return (plan.frame.to_model(x) if plan.frame else x)[:, 0]

    def expects(self, round: Round) -> dict[str, Codec]:
        """How to unpack the messages of `round.clients`."""
        report = {"loss": _loss_codec(round)} if round.plan.reports_loss else {}
        return {"gradient": self.method.exchange.codec(round), **report}

    def step(self, replies: Iterable[Message], round: Round) -> Message:
        """Sum the replies as they come, move the model, and return the broadcast."""
        method, model, shifts = self.method, self.state["model"], self.state["exchange"]
        mean = zeros(self.x.shape, self.x)
        for reply in replies:
            method.exchange.collect(shifts, reply["gradient"], mean, round)
            if "loss" in reply:
                weights = round.plan.weights[reply["loss"].clients].reshape(1, -1, 1)
                reply["loss"].add_to(self.state["report"]["loss"], weights)
        g = method.exchange.aggregate(shifts, mean, round)
        _check_shape(method.exchange, "aggregate", g, mean.shape)
        if method.weight_decay:
            g = difference(g, product(self.x, -method.weight_decay))
        if round.plan.reports_loss:
            round.notes |= {**self.state["report"], **self.state["downlink"]}
        model["x"] = method.server.advance(self.state["step"], self.x, g, round)
        return self._broadcast(round)

    def _broadcast(self, round: Round) -> Message:
        downlink, copy = self.method.downlink, self.state["downlink"]
        broadcast = Message(model=downlink.propose(copy, self.x, round))
        downlink.commit(copy, broadcast["model"])
        for name in self.method.exchange.announced:
            vector = self.state["exchange"][name]
            broadcast[f"server_{name}"] = downlink.in_full(vector.shape[2], round).encode(vector)
        return broadcast


def _loss_codec(round: Round) -> Codec:
    return Codec(FLOAT32, 1, round.draws("loss"))


def _check_shape(part: object, function: str, value: object, shape: tuple[int, ...]) -> None:
    if (found := getattr(value, "shape", type(value).__name__)) != shape:
        raise InputError(f"{part}.{function} must return an array of shape {shape}, not {found}.")
