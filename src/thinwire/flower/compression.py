"""Compression for an existing Flower app: DIANA up, model differences down."""

import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from thinwire.arrays import Array, ParameterLayout, State
from thinwire.compressors.base import Message
from thinwire.engines.federation import protocol
from thinwire.engines.federation.protocol import (
    LOG,
    Memory,
    entry,
    is_finite,
    log_dropped,
)
from thinwire.errors import InputError, chance, whole_number
from thinwire.flower.records import KEY, as_arrays, as_record, entries_of, memory_of
from thinwire.methods.catalogue import method
from thinwire.methods.channel import Channel
from thinwire.methods.method import Method
from thinwire.methods.plan import Round
from thinwire.methods.shifts import Diana


class Compressed(Strategy):
    """Wraps a strategy, which goes on seeing whole models. Clients need `compression_mod`.

    Args:
        strategy: Such as FedAvg, FedAdam or FedProx.
        compressor: For the clients' updates.
        downlink: For the model's changes. By default the same.
        alpha: The rate at which DIANA's shifts learn, or 1/(1 + ω) if that is less.
        seed: Fixes the compressors' draws.
    """

    def __init__(
        self,
        strategy: Strategy,
        compressor: str = "rotated:2",
        *,
        downlink: str | None = None,
        alpha: float = 0.1,
        seed: int = 0,
    ) -> None:
        if not isinstance(strategy, Strategy):
            raise InputError("Compressed wraps a strategy from flwr.serverapp.strategy.")
        alpha, seed = chance("alpha", alpha), whole_number("The seed", seed, least=0)
        terms = Terms(str(compressor), str(downlink or compressor), alpha, seed)
        terms.method  # noqa: B018  (Refuses an unknown compressor now.)
        self.strategy = strategy
        self.server = UpdateServer(terms)
        self._compressed: set[int] = set()

    def summary(self) -> None:
        LOG.info("Compressed with %s", self.server.terms.compressor)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._compress(
            self.strategy.configure_train(server_round, arrays, config, grid), arrays, grid
        )

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._compress(
            self.strategy.configure_evaluate(server_round, arrays, config, grid), arrays, grid
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self.strategy.aggregate_train(server_round, list(filter(self._restore, replies)))

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return self.strategy.aggregate_evaluate(server_round, list(filter(self._restore, replies)))

    def _compress(self, given: Iterable[Message], arrays: ArrayRecord, grid: Grid) -> list[Message]:
        messages, self._compressed = list(given), set()
        if (
            not messages
            or (exact := self.server.publish(as_arrays(arrays), set(grid.get_node_ids()))) is None
        ):
            return messages
        record = as_record(exact)
        for message in messages:
            node, content = message.metadata.dst_node_id, message.content
            if key := next((k for k, own in content.array_records.items() if own is arrays), None):
                entries = ConfigRecord(self.server.request(node) | {"key": key})
                message.content = RecordDict({**content, key: record, KEY: entries})
                self._compressed.add(node)
        return messages

    def _restore(self, reply: Message) -> bool:
        """Put the whole model back into a reply, or say that it is to be dropped."""
        if reply.has_error() or (node := reply.metadata.src_node_id) not in self._compressed:
            return reply.has_error() or not entries_of(reply)
        try:
            if not (entries := entries_of(reply)):
                raise InputError("it is not compressed. Has the ClientApp got compression_mod?")
            key, arrays = _first_arrays(reply.content)
            if key is None and "message" in entries:
                raise InputError("it lacks its array record")
            whole = self.server.accept(node, entries, arrays)
        except InputError as error:
            log_dropped(node, error)
            return False
        reply.content = _with(reply.content, key, whole)
        return True


def compression_mod(
    message: Message, context: Context, call_next: Callable[[Message, Context], Message]
) -> Message:
    """The handler behind this mod gets, and returns, whole models."""
    if not (request := entries_of(message)):
        return call_next(message, context)
    replies: list[Message] = []

    def handle(model: Arrays) -> Arrays:
        message.content = _with(message.content, request["key"], model)
        replies.append(reply := call_next(message, context))
        return {} if reply.has_error() else _first_arrays(reply.content)[1]

    exact = as_arrays(message.content.array_records[request["key"]])
    with memory_of(context) as memory:
        entries, arrays = respond(memory, message.metadata.dst_node_id, request, exact, handle)
    reply = replies[0] if replies else Message(RecordDict(), reply_to=message)
    if not reply.has_error():
        reply.content = _with(reply.content, next(iter(reply.content.array_records), None), arrays)
        reply.content[KEY] = ConfigRecord(entries)
    return reply


def _first_arrays(content: RecordDict) -> tuple[str | None, Arrays]:
    for key, record in content.array_records.items():
        return key, as_arrays(record)
    return None, {}


def _with(content: RecordDict, key: str | None, arrays: Arrays) -> RecordDict:
    """A copy with these arrays, and without our own record."""
    records: dict[str, Any] = {name: own for name, own in content.items() if name != KEY}
    return RecordDict(records if key is None else records | {key: as_record(arrays)})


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
            broadcast: Message = downlink.announce({"x": x}, round)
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
