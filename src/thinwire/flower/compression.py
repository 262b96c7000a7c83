"""Compression for an existing Flower app: a strategy wrapper and a client mod."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from thinwire.engines.federation.protocol import (
    LOG,
    log_dropped,
)
from thinwire.errors import InputError, chance, whole_number
from thinwire.flower.records import KEY, as_arrays, as_record, entries_of, memory_of
from thinwire.flower.updates import Arrays, Terms, UpdateServer, respond

_CLIPPING_NORM = "clipping_norm"
"""Under this name, Flower's privacy wrappers tell the clients how far to clip."""


class _Tripwire(FlowerArray):
    """Stands in a reply for the compressed arrays, which an outer mod would silently miss."""

    def numpy(self) -> Any:
        raise InputError(
            "A mod outside compression_mod reads the reply's arrays, and cannot reach those that "
            "are compressed. Nothing was sent. Put compression_mod first in `mods`."
        )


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
        self._published: Arrays = {}
        self._norms: dict[int, Any] = {}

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
        if not messages:
            return messages
        self._published, self._norms = as_arrays(arrays), {}
        if (exact := self.server.publish(self._published, set(grid.get_node_ids()))) is None:
            return messages
        # With the same keys as the reply, a mod that compares them gets as far as the tripwire.
        record = as_record({**exact, KEY: np.zeros(0)})
        for message in messages:
            node, content = message.metadata.dst_node_id, message.content
            if key := next((k for k, own in content.array_records.items() if own is arrays), None):
                entries = ConfigRecord(self.server.request(node) | {"key": key})
                message.content = RecordDict({**content, key: record, KEY: entries})
                self._compressed.add(node)
                for config in content.config_records.values():
                    if _CLIPPING_NORM in config:
                        self._norms[node] = config[_CLIPPING_NORM]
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
        if node in self._norms and "message" in entries:
            whole = _clipped(whole, self._published, self._norms[node])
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

    exact = _own_arrays(message.content.array_records[request["key"]])
    with memory_of(context) as memory:
        entries, arrays = respond(memory, message.metadata.dst_node_id, request, exact, handle)
    reply = replies[0] if replies else Message(RecordDict(), reply_to=message)
    if not reply.has_error():
        key = next(iter(reply.content.array_records), None)
        reply.content = _with(reply.content, key, arrays)
        if key is not None and "message" in entries:
            reply.content.array_records[key][KEY] = _Tripwire(np.zeros(0))
        reply.content[KEY] = ConfigRecord(entries)
    return reply


def _clipped(model: Arrays, published: Arrays, most: float) -> Arrays:
    """Compression can lengthen a clipped update, and the noise is sized for its first length."""
    updates = {name: model[name] - own.astype(np.float64) for name, own in published.items()}
    norm = np.sqrt(sum(np.vdot(own, own) for own in updates.values()))
    if norm <= most:
        return model
    return {
        name: np.asarray(own + updates[name] * (most / norm), np.result_type(model[name], "f4"))
        for name, own in published.items()
    }


def _own_arrays(record: ArrayRecord) -> Arrays:
    return as_arrays(ArrayRecord({name: own for name, own in record.items() if name != KEY}))


def _first_arrays(content: RecordDict) -> tuple[str | None, Arrays]:
    for key, record in content.array_records.items():
        return key, _own_arrays(record)
    return None, {}


def _with(content: RecordDict, key: str | None, arrays: Arrays) -> RecordDict:
    """A copy with these arrays, and without our own record."""
    records: dict[str, Any] = {name: own for name, own in content.items() if name != KEY}
    return RecordDict(records if key is None else records | {key: as_record(arrays)})
