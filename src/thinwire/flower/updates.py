"""Compressing the model updates of someone else's training: DIANA up, model differences down."""

import json
import re
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import Array, ParameterLayout, State
from thinwire.engines.federation import protocol
from thinwire.engines.federation.protocol import (
    Memory,
    entry,
    is_finite,
)
from thinwire.errors import InputError
from thinwire.methods.catalogue import method
from thinwire.methods.channel import Channel
from thinwire.methods.method import Method
from thinwire.methods.plan import Round
from thinwire.methods.shifts import Diana

Arrays: TypeAlias = Mapping[str, Array]

_STATISTICS = re.compile(r"(running|moving)_(mean|var)|batch_stats|num_batches_tracked")
_LONGEST_STATISTIC = 4096
_FLOAT32 = np.zeros(0, np.float32)


@dataclass(frozen=True)
class Terms:
    """What both ends work from. The server sends it with every request."""

    compressor: str
    downlink: str
    alpha: float
    seed: int
    arrays: tuple[Any, ...] = ()
    """For each array its name, shape and type, and whether it is compressed."""

    @cached_property
    def method(self) -> Method:
        return method("diana-gd", compressor=self.compressor, downlink=self.downlink)

    @cached_property
    def layout(self) -> ParameterLayout:
        """Of the arrays that are compressed."""
        return ParameterLayout({n: tuple(shape) for n, shape, _, packed in self.arrays if packed})

    def channel(self, node: int = 0) -> Channel:
        rule, size = Diana(max_alpha=self.alpha), self.layout.size
        return Channel(rule, self.method.compressor, size, _FLOAT32, 1, self.seed, node % 2**63)

    def fits(self, arrays: Arrays) -> bool:
        shapes = {name: tuple(shape) for name, shape, *_ in self.arrays}
        return ParameterLayout.of(arrays).shapes == shapes

    def split(self, arrays: Arrays) -> tuple[Array, dict[str, Array]]:
        """The vector to compress, and the arrays that go as they are."""
        vector = self.layout.flatten(arrays).astype(np.float32, copy=False)[None, None]
        return vector, {name: own for name, own in arrays.items() if name not in self.layout.shapes}

    def join(self, vector: Array, exact: Arrays) -> dict[str, Array]:
        views = self.layout.views(vector[0, 0])
        return {
            name: views[name].astype(kind) if packed else exact[name]
            for name, _, kind, packed in self.arrays
        }


class UpdateServer:
    """Publishes the model as changes, and turns compressed updates back into whole models."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.accounts: dict[int, protocol.Account] = {}
        self.round = 0
        self._x = _FLOAT32
        self._asked: set[int] = set()

    def publish(self, arrays: Arrays, nodes: Collection[int]) -> dict[str, Array] | None:
        """Start a round with this model. Returns the exact arrays, unless that is all of them."""
        # Averaging turns an array of integers into floats, which must not change how it travels.
        known = bool(self.terms.arrays) and self.terms.fits(arrays)
        if known:
            packed = {name: own for name, _, _, own in self.terms.arrays}
        else:
            packed = {name: _is_compressed(name, array) for name, array in arrays.items()}
        listed = [(n, arrays[n].shape, arrays[n].dtype.name, own) for n, own in packed.items()]
        self.terms = replace(self.terms, arrays=tuple(listed))
        if not self.terms.layout.size:
            return None
        x, exact = self.terms.split(arrays)
        if not known:
            self._run, self.accounts = secrets.token_hex(8), {}
            self._sync, self._shared = protocol.ModelSync(), dict[str, Array](copy=x)
        elif not np.array_equal(x, self._x):
            downlink, plan = self.terms.method.downlink, self.terms.channel().plan
            round = Round(plan, self._sync.version, plan.everyone, self._shared)
            broadcast = downlink.announce({"x": x}, round)
            downlink.receive(broadcast, round)
            self._sync.record(broadcast.pack().tobytes(), self._shared)
        self.accounts = {node: own for node, own in self.accounts.items() if node in nodes}
        self._x, self._asked, self.round = x, set(), self.round + 1
        return exact

    def request(self, node: int) -> dict[str, Any]:
        account = self.accounts.setdefault(node, protocol.Account())
        self._asked.add(node)
        terms = json.dumps(asdict(self.terms), separators=(",", ":"))
        request = {"run": self._run, "round": self.round, "ack": account.tag, "terms": terms}
        return {**request, **self._sync.catch_up(self._shared, account.version)}

    def accept(self, node: int, reply: Any, arrays: Arrays) -> Arrays:
        """The client's model, as x plus its update: what the downlink has not yet sent stays in."""
        if entry(reply, "run", str) != self._run or node not in self._asked:
            raise InputError("it is from another run, or was not asked for")
        account = self.accounts[node]
        if "fault" in reply:
            account.version = None
            raise InputError("the client had lost the model, and will be sent it whole")
        account.check(reply, self.round)
        if not all(np.isfinite(own).all() for own in arrays.values() if own.dtype.kind == "f"):
            raise InputError("it holds values that are not finite")
        if "message" in reply:
            arrays = self._decoded(node, reply, arrays)
        self._asked.remove(node)
        account.version = self._sync.version
        return arrays

    def _decoded(self, node: int, reply: Any, exact: Arrays) -> Arrays:
        channel, account = self.terms.channel(node), self.accounts[node]
        payload = channel.unpack(entry(reply, "message", bytes), self.round)
        if not is_finite(payload):
            raise InputError("it holds values that are not finite")
        if not self.terms.fits({**exact, **self.terms.layout.views(self._x[0, 0])}):
            raise InputError("its arrays are not those of the model")
        account.mirror.setdefault("exchange", channel.receiver_state())
        account.acknowledge(reply)
        update, _ = channel.aggregate(account.mirror["exchange"], [payload], self.round)
        channel.commit(account.mirror["exchange"], payload, self.round)
        return self.terms.join(self._x + update, exact)


def respond(
    memory: Memory, node: int, request: Any, exact: Arrays, train: Callable[[Arrays], Arrays]
) -> tuple[dict[str, Any], Arrays]:
    """The client's end. `train` gets the whole model, and may give back a new one."""
    terms = Terms(**json.loads(request["terms"]))
    reply = {"run": request["run"], "round": request["round"], "base": protocol.FRESH}
    shared: State = {"copy": np.zeros((1, 1, terms.layout.size), np.float32)}
    if not protocol.follow(memory, request, shared, terms.method.announcers, terms.channel().plan):
        return reply | {"fault": "behind"}, {}
    if not terms.fits(trained := train(terms.join(shared["copy"], exact))):
        return reply, trained
    x, exact = terms.split(trained)
    if not np.isfinite(x).all():  # A sparsifier could hide that from the server.
        raise InputError("Training gave a model that is not finite.")
    channel, (base, state) = terms.channel(node), protocol.recall(memory, request["ack"])
    state = {**channel.sender_state(), **state}
    payload, commit = channel.propose(state, x - shared["copy"], request["round"])
    commit()
    return {
        **reply,
        **protocol.keep_pending(memory, request, base, state, payload.pack().tobytes()),
    }, exact


def _is_compressed(name: str, array: Array) -> bool:
    """In a model that is a plain list, any short vector could be a normalisation statistic."""
    unnamed = name.isdecimal() and array.ndim < 2 and array.size <= _LONGEST_STATISTIC
    return array.dtype.kind == "f" and not unnamed and not _STATISTICS.search(name)
