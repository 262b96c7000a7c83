"""Compressing the model updates of someone else's training: DIANA up, model differences down."""

import json
import re
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import InputError
from thinwire.lossy import ledger
from thinwire.lossy.feed import Feed, follow
from thinwire.lossy.letters import Letter, Memory, entry, unpacked
from thinwire.methods.assembly import method
from thinwire.methods.lanes import Lanes, Setting
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round

Arrays: TypeAlias = Mapping[str, Array]

_STATISTICS = re.compile(r"(running|moving)_(mean|var)|batch_stats|num_batches_tracked")
_LONGEST_STATISTIC = 4096


@dataclass(frozen=True)
class Terms:
    """What both ends work from. The server sends it with every letter."""

    compressor: str
    downlink: str
    alpha: float
    seed: int
    layout: tuple[Any, ...] = ()
    """For each array its name, shape and type, and whether it is compressed."""

    @property
    def method(self) -> Method:
        return method("diana-gd", compressor=self.compressor, downlink=self.downlink)

    def plan(self, size: int, client: int = 0) -> Plan:
        compressor = self.method.compressor
        alpha = min(self.alpha, 1 / (1 + compressor.variance(size)))
        lanes = Lanes([Setting(alpha=alpha)], np.zeros(0, np.float32))
        return Plan(size, np.ones(1), compressor, lanes, self.seed, segment=client % 2**63)

    def fits(self, arrays: Arrays) -> bool:
        return {name: list(own.shape) for name, own in arrays.items()} == {
            n: s for n, s, *_ in self.layout
        }

    def split(self, arrays: Arrays) -> tuple[Array, dict[str, Array]]:
        """The vector to compress, and the arrays that go as they are."""
        flat = [arrays[name].ravel() for name, _, _, packed in self.layout if packed]
        vector = np.concatenate([np.zeros(0), *flat], dtype=np.float32)[None, None]
        return vector, {name: arrays[name] for name, _, _, packed in self.layout if not packed}

    def join(self, vector: Array, exact: Arrays) -> dict[str, Array]:
        arrays, at = {}, 0
        for name, shape, kind, packed in self.layout:
            size = int(np.prod(shape)) * packed
            arrays[name] = (
                vector[0, 0, at : at + size].reshape(shape).astype(kind) if packed else exact[name]
            )
            at += size
        return arrays


class UpdateServer:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.accounts: dict[int, ledger.Account] = {}
        self.round = 0
        self._x = np.zeros((1, 1, 0), np.float32)
        self._asked: set[int] = set()

    def publish(self, arrays: Arrays, nodes: Collection[int]) -> dict[str, Array] | None:
        """Start a round with this model. Returns the exact arrays, unless that is all of them."""
        # Averaging turns an array of integers into floats, which must not change how it travels.
        known = bool(self.terms.layout) and self.terms.fits(arrays)
        packed = {name: own for name, _, _, own in self.terms.layout} if known else {}
        layout = tuple(
            [
                n,
                list(arrays[n].shape),
                arrays[n].dtype.name,
                packed.get(n, _is_compressed(n, arrays[n])),
            ]
            for n in packed or arrays
        )
        self.terms = replace(self.terms, layout=layout)
        x, exact = self.terms.split(arrays)
        if not x.size:
            return None
        downlink, plan = self.terms.method.downlink, self.terms.plan(x.size)
        if not known:
            self._run, self.accounts = secrets.token_hex(8), {}
            self._feed, self._copy = Feed(downlink, plan), downlink.start(x)
        elif not np.array_equal(x, self._x):
            broadcast = downlink.propose(
                self._copy, x, Round(plan, self._feed.version, plan.everyone)
            )
            downlink.commit(self._copy, broadcast)
            self._feed.record(broadcast)
        self.accounts = {node: own for node, own in self.accounts.items() if node in nodes}
        self._x, self._asked, self.round = x, set(), self.round + 1
        return exact

    def request(self, node: int) -> Letter:
        account = self.accounts.setdefault(node, ledger.Account())
        self._asked.add(node)
        terms = json.dumps(asdict(self.terms), separators=(",", ":"))
        letter = {"run": self._run, "round": self.round, "ack": account.tag, "terms": terms}
        return letter | self._feed.entries(self._copy["copy"], account.version)

    def accept(self, node: int, reply: Mapping[str, Any], arrays: Arrays) -> Arrays:
        """The client's model, as x plus its update: what the downlink has not yet sent stays in."""
        if entry(reply, "run", str) != self._run or node not in self._asked:
            raise InputError("it is from another run, or was not asked for")
        account = self.accounts[node]
        if "behind" in reply:
            account.version = None
            raise InputError("the client had lost the model, and will be sent it whole")
        account.check(reply, self.round)
        if not all(np.isfinite(own).all() for own in arrays.values() if own.dtype.kind == "f"):
            raise InputError("it holds values that are not finite")
        if "message" in reply:
            arrays = self._decoded(node, dict(reply), arrays)
        self._asked.remove(node)
        account.version = self._feed.version
        return arrays

    def _decoded(self, node: int, reply: Letter, exact: Arrays) -> Arrays:
        exchange, plan = self.terms.method.exchange, self.terms.plan(self._x.size, node)
        round, account = Round(plan, self.round, plan.everyone), self.accounts[node]
        payload = unpacked(reply, {"update": exchange.codec(round)})["update"]
        if {n: list(a.shape) for n, a in exact.items()} != {
            n: s for n, s, _, packed in self.terms.layout if not packed
        }:
            raise InputError("its arrays are not those of the model")
        account.mirror.setdefault("shift", np.zeros_like(self._x))
        account.acknowledge(reply)
        update = exchange.aggregate(
            {"shift": account.mirror["shift"].copy()}, payload.decode(self._x), round
        )
        exchange.commit(account.mirror, payload, round)
        return self.terms.join(self._x + update, exact)


def respond(
    memory: Memory, node: int, request: Letter, exact: Arrays, train: Callable[[Arrays], Arrays]
) -> tuple[Letter, Arrays]:
    """The client's end. `train` gets the whole model, and may give back a new one."""
    terms = Terms(**json.loads(request["terms"]))
    size, parts = (
        sum(int(np.prod(shape)) for _, shape, _, packed in terms.layout if packed),
        terms.method,
    )
    reply = {"run": request["run"], "round": request["round"], "base": ledger.FRESH}
    if (y := follow(memory, request, parts.downlink, terms.plan(size))) is None:
        return reply | {"behind": 1}, {}
    if not terms.fits(trained := train(terms.join(y, exact))):
        return reply, trained
    x, exact = terms.split(trained)
    if not np.isfinite(x).all():  # A sparsifier could hide that from the server.
        raise InputError("Training gave a model that is not finite.")
    base, state = ledger.recall(memory, request["ack"])
    state.setdefault("shift", np.zeros_like(y))
    round = Round(plan := terms.plan(size, node), request["round"], plan.everyone)
    payload = parts.exchange.propose(state, x - y, round)
    parts.exchange.commit(state, payload, round)
    return reply | ledger.propose(memory, request, base, state, payload.pack().tobytes()), exact


def _is_compressed(name: str, array: Array) -> bool:
    """In a model that is a plain list, any short vector could be a normalisation statistic."""
    unnamed = name.isdecimal() and array.ndim < 2 and array.size <= _LONGEST_STATISTIC
    return array.dtype.kind == "f" and not unnamed and not _STATISTICS.search(name)
