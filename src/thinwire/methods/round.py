"""A round: the clients and the server of a method, which share nothing but messages."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Protocol

import numpy as np

from thinwire.arrays import Array, State, difference, namespace, product, zeros
from thinwire.compressors.base import Codecs, Message, Payload
from thinwire.errors import InputError
from thinwire.methods.cohort import Cohort, Roster
from thinwire.methods.exchange import Sender
from thinwire.methods.method import Method
from thinwire.methods.part import Part
from thinwire.methods.plan import SETUP, Plan, Round
from thinwire.problems.base import Problem

COHORT_FLOATS = 2**19
"""Clients are taken in cohorts of about this much working memory, so that it stays in cache."""

Shapes = dict[str, dict[str, tuple[int, int]]]
"""For each part, the shape that each of its arrays has in one lane."""


class Clients(Protocol):
    """All clients, wherever they are."""

    def replies(self, round: Round) -> Iterable[Message]:
        """The messages of `round.clients`, some clients at a time."""

    def deliver(self, broadcast: Message, round: Round) -> None:
        """Pass the broadcast on to those in other processes."""


def run_round(clients: Clients, server: "Server", round: Round) -> Message:
    """One round of any method, on any transport. Returns the broadcast."""
    for reply in clients.replies(round):  # e_m, from g_m at the copy y
        server.collect(reply, round)  # Σ w_m·e_m
    g = server.aggregate(round)
    if round.number != SETUP:
        server.advance(g, round)  # x moves
    broadcast = server.announce(round)
    clients.deliver(broadcast, round)
    receive(server.method.parts, broadcast, round)  # y follows x
    return broadcast


def shared_state(method: Method, plan: Plan, start: Array) -> State:
    """What all parties hold alike at first."""
    shapes = declared(method.parts, "shared_state", plan)
    state = {"copy": start}
    for role, own in _allocate(shapes, plan).items():
        if taken := state.keys() & own.keys():
            raise InputError(
                f"{method.parts[role]} cannot share {min(taken)!r}: the name is taken."
            )
        state.update(own)
    return state


def receive(parts: Mapping[str, Part], broadcast: Message, round: Round) -> None:
    for role, sent in broadcast.items():
        parts[role].receive(sent, round)


def broadcast_codecs(parts: Mapping[str, Part], round: Round) -> Codecs:
    """How to unpack the broadcast that ends `round`."""
    return Codecs({role: part.broadcasts(round) for role, part in parts.items()})


class Server:
    """Sums the replies as they come, moves the model, and says what to broadcast."""

    def __init__(self, method: Method, plan: Plan, start: Array) -> None:
        self.method = method
        self.state = _allocate(declared(method.parts, "server_state", plan), plan)
        self.state["downlink"]["x"] = start
        self.reply_bytes = 0
        """The length of each reply in the latest round."""

    @property
    def x(self) -> Array:
        """`[lanes, 1, d]`: the iterate."""
        return self.state["downlink"]["x"]

    def model(self, shared: State) -> Array:
        """`[lanes, d]`: the model that a run would return now."""
        answer = self.method.server.answer(self.state["server"], self.x)
        return self.method.preconditioner.to_model(answer, shared)[:, 0]

    def expects(self, round: Round) -> Codecs:
        """How to unpack the replies of `round.clients`."""
        senders = self.method.senders(round)
        return Codecs.of({role: part.payloads(round) for role, part in senders.items()})

    def collect(self, reply: Message, round: Round) -> None:
        self.reply_bytes = reply.nbytes
        for role, sent in reply.items():
            if role not in round.reports:
                round.reports[role] = sent.empty_sum(round.plan.kind)
            self.method.parts[role].collect(self.state[role], sent, round.reports[role], round)

    def aggregate(self, round: Round) -> Any:
        """Turn the sums in `round.reports` into what each sender makes of them, and return g."""
        for role, sender in self.method.senders(round).items():
            round.reports[role] = sender.aggregate(self.state[role], round.reports[role], round)
        return round.reports.get("exchange")

    def advance(self, g: Array, round: Round) -> None:
        method, x = self.method, self.state["downlink"]["x"]
        if getattr(g, "shape", None) != x.shape:
            raise _wrong_shape(method.exchange, "aggregate", g, x.shape)
        if method.weight_decay:
            g = difference(g, product(x, -method.weight_decay))
        moved = method.server.advance(self.state["server"], x, g, round)
        if getattr(moved, "shape", None) != x.shape:
            raise _wrong_shape(method.server, "advance", moved, x.shape)
        self.state["downlink"]["x"] = moved

    def announce(self, round: Round) -> Message:
        broadcast = Message()
        for role, part in self.method.announcers(round).items():
            broadcast[role] = part.announce(self.state[role], round)
        return broadcast


class LocalClients:
    """The clients whose rows are in this process.

    Args:
        held: Their numbers among all clients. By default, all of the problem's.
        first: The number, among all clients, of the problem's client 0.
    """

    def __init__(
        self,
        method: Method,
        plan: Plan,
        problem: Problem,
        held: range | None = None,
        first: int = 0,
    ) -> None:
        self.method, self.problem, self.first = method, problem, first
        self.held = held or range(first, first + len(problem.sizes))
        self.state = _allocate(self.shapes(method, plan, problem, len(self.held)), plan)
        self._roster = Roster(problem)
        self._cohorts: tuple[Plan | None, list[Cohort]] = (None, [])

    @staticmethod
    def shapes(method: Method, plan: Plan, problem: Problem, clients: int) -> Shapes:
        rows, lengths = int(problem.sizes.sum()), method.estimator.row_state(problem)
        return declared(method.parts, "client_state", plan, clients) | {
            "rows": {name: (length, rows) for name, length in lengths.items()},
            "checks": {"overflows": (1, 1)},
        }

    def start(self, round: Round) -> None:
        """Fill the estimator's state, before the first round that these clients see."""
        x = self.method.preconditioner.to_model(round.shared["copy"], round.shared)
        for cohort in self.cohorts(round.plan, np.array(self.held)):
            memory = StateView(self.state["estimator"], cohort.index, self.state["rows"])
            self.method.estimator.start(memory, cohort, x, round.of(cohort.numbers))
            memory.give_back()

    def replies(self, round: Round) -> Iterator[Message]:
        for cohort in self.cohorts(round.plan, round.clients):
            yield self.reply(cohort, round.of(cohort.numbers))[0]

    def deliver(self, broadcast: Message, round: Round) -> None:
        """They read the same `round.shared` as the server beside them."""

    def reply(self, cohort: Cohort, round: Round) -> tuple[Message, Array | None]:
        """Propose and commit the cohort's message. The estimates behind it stay here."""
        method, shared = self.method, round.shared
        estimator, exchange, senders = method.estimator, method.exchange, method.senders(round)
        x = method.preconditioner.to_model(shared["copy"], shared)
        memory = StateView(self.state["estimator"], cohort.index, self.state["rows"])
        shape = (len(x), len(cohort.clients), x.shape[2])

        def at(point: Array, **extras: Array) -> Array:
            g = estimator.gradient(memory, cohort, point, round, **extras)
            if getattr(g, "shape", None) != shape:
                raise _wrong_shape(estimator, "gradient", g, shape)
            return method.preconditioner.from_model(g, shared)

        message, views, g = Message(), {}, None
        for role, sender in senders.items():
            views[role] = view = StateView(self.state[role], cohort.index)
            if sender is exchange:
                g = exchange.estimate(view, at, x, round)
                sent = exchange.propose(view, g, round)
            else:
                sent = sender.propose(view, cohort, x, round)
            message[role] = sent if isinstance(sent, Payload) else _checked(sender, sent, round)

        for role, view in views.items():
            senders[role].commit(view, message[role], round)
            view.give_back()
        if g is not None:
            estimator.commit(memory, cohort, x, g, round)
            memory.give_back()
            if not self.problem.loss_reveals_overflow:  # A sparsifier can drop an infinity.
                xp = namespace(g)
                self.state["checks"]["overflows"][:, 0, 0] += ~xp.isfinite(xp.sum(g, axis=(1, 2)))
        return message, g

    def cohorts(self, plan: Plan, clients: Array) -> list[Cohort]:
        """Those of `clients` that are held here. Cohorts keep batches, so they are kept too."""
        made_for, cohorts = self._cohorts
        if made_for is plan and plan.participation is None:
            return cohorts
        own = clients[(clients >= self.held.start) & (clients < self.held.stop)] - self.first
        groups = in_groups(own, self.problem.sizes[own], self.problem.floats_per_row, plan)
        if plan.participation or list(map(len, groups)) != [len(c.clients) for c in cohorts]:
            cohorts = [Cohort(self._roster, own, self.first, self.held.start) for own in groups]
        self._cohorts = plan, cohorts
        return cohorts


def in_groups(clients: Array, rows: Array, floats_per_row: int, plan: Plan) -> list[Array]:
    """The clients, cut into the members of cohorts."""
    floats = len(plan.lanes) * (plan.dimension + rows / plan.batches * floats_per_row)
    if floats.sum() <= COHORT_FLOATS:
        return [clients] if len(clients) else []
    return np.split(clients, np.flatnonzero(np.diff(np.cumsum(floats) // COHORT_FLOATS)) + 1)


class StateView(MutableMapping[str, Array]):
    """Some clients' part of a state. Changes are certain to reach the whole after `give_back`.

    The arrays in `common` have no client axis, and are lent whole.
    """

    __slots__ = ("_clients", "_common", "_lent", "_whole")

    def __init__(self, whole: State, clients: slice | Array, common: State | None = None) -> None:
        self._whole, self._clients, self._common = whole, clients, common or {}
        self._lent: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._lent:
            if name in self._common:
                return self._common[name]
            self._lent[name] = self._whole[name][:, self._clients]
        return self._lent[name]

    def __setitem__(self, name: str, value: Array) -> None:
        if value is not self[name]:
            self[name][...] = value

    def __delitem__(self, name: str) -> None:
        raise TypeError("State is declared once and cannot be removed.")

    def __iter__(self) -> Iterator[str]:
        return iter([*self._whole, *self._common])

    def __len__(self) -> int:
        return len(self._whole) + len(self._common)

    def give_back(self) -> None:
        if not isinstance(self._clients, slice):  # A slice lends views, which need no return.
            for name, part in self._lent.items():
                self._whole[name][:, self._clients] = part


def declared(parts: Mapping[str, Part], kind: str, plan: Plan, holders: int = 1) -> Shapes:
    """The shapes of one `kind` of state, such as `server_state`."""
    return {
        role: {name: (holders, length) for name, length in getattr(part, kind)(plan).items()}
        for role, part in parts.items()
    }


def _allocate(shapes: Shapes, plan: Plan) -> dict[str, State]:
    return {
        role: {name: zeros((len(plan.lanes), *shape), plan.kind) for name, shape in own.items()}
        for role, own in shapes.items()
    }


def _checked(sender: Sender, sent: Any, round: Round) -> Message:
    """Named payloads, in the order in which a receiver expects them."""
    names = sender.payloads(round)
    if not (isinstance(names, Mapping) and isinstance(sent, Mapping)):
        raise InputError(f"{sender}.propose must return what self.compress gives.")
    if set(sent) != set(names) or not all(isinstance(own, Payload) for own in sent.values()):
        raise InputError(f"{sender}.propose must return a payload for each of {', '.join(names)}.")
    return Message({name: sent[name] for name in names})


def _wrong_shape(part: Part, function: str, value: object, shape: tuple[int, ...]) -> InputError:
    found = getattr(value, "shape", type(value).__name__)
    return InputError(f"{part}.{function} must return an array of shape {shape}, not {found}.")
