"""The engine for the ranks of torch.distributed. Each holds some clients, and rank 0 the server.

Nothing that ranks exchange is a pickle.
"""

import atexit
import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor
from torch import distributed as dist

from thinwire.arrays import Array, State, namespace, on_host
from thinwire.compressors.base import Codecs, Message
from thinwire.engines.engine import Metrics, Simulator
from thinwire.errors import InputError, LinkError, StorageError
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round
from thinwire.methods.round import LocalClients, Server, broadcast_codecs, in_groups
from thinwire.problems.base import Shape
from thinwire.problems.evidence import Ask, Finding
from thinwire.problems.sharded import Sharded
from thinwire.ranks import Ranks

T = TypeVar("T")

TIMEOUT = 600
"""The seconds to wait for a silent rank, unless THINWIRE_TIMEOUT says otherwise."""


@cache
def world() -> "Group":
    """CPU tensors travel by gloo, and GPU tensors by NCCL."""
    gpus = torch.cuda.is_available() and dist.is_nccl_available()
    options: Any = {
        "backend": "cpu:gloo,cuda:nccl" if gpus else "gloo",
        "timeout": timedelta(seconds=float(os.environ.get("THINWIRE_TIMEOUT", TIMEOUT))),
    }
    with _in_contact():
        if dist.is_initialized():
            group = Group(dist.new_group(**options))
        else:
            if gpus:
                torch.cuda.set_device(
                    int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
                )
            dist.init_process_group(**options)
            group = Group(dist.group.WORLD)
    atexit.register(_leave, group)
    return group


def _leave(ranks: "Group") -> None:
    group, ranks.group = ranks.group, None
    if dist.is_initialized():
        with suppress(ValueError):  # The user has destroyed it, and begun another.
            dist.destroy_process_group(group)


@atexit.register
def _let_threads_finish() -> None:
    """gloo's threads free their last tensors late, and abort the process if Python has ended."""
    time.sleep(0.1)


class Group(Ranks):
    def __init__(self, group: Any, device: torch.device | str = "cpu") -> None:
        self.group = group
        self.device = device
        """Where small messages must be for the group's backend."""
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)

    def send(self, data: Any, rank: int) -> None:
        with _in_contact():
            dist.send(torch.as_tensor(data).contiguous(), group=self.group, group_dst=rank)

    def receive(self, room: Any, rank: int) -> Any:
        """Fills `room`, which is an array or a tensor, and returns it."""
        with _in_contact():
            dist.recv(torch.as_tensor(room), group=self.group, group_src=rank)
        return room

    def broadcast(self, data: Any) -> Any:
        """Overwrites `data` with that of rank 0."""
        with _in_contact():
            dist.broadcast(torch.as_tensor(data), group=self.group, group_src=0)
        return data

    def total(self, values: Array) -> Array:
        sums = np.array(values, np.float64)
        with _in_contact():
            dist.all_reduce(torch.from_numpy(sums), group=self.group)
        return sums

    def each(self, work: Callable[[], T]) -> list[T]:
        own = _attempt(work)
        if self.leads:
            outcomes = [own, *map(self._receive_bytes, range(1, self.size))]
        else:
            outcomes = []
            self._send_bytes(own, 0)
        results = json.loads(self._broadcast_bytes(b"[" + b",".join(outcomes) + b"]"))
        return [_value(outcome, f"Rank {rank}: ") for rank, outcome in enumerate(results)]

    def on_leader(self, work: Callable[[], T]) -> T:
        return _value(json.loads(self._broadcast_bytes(_attempt(work) if self.leads else b"")))

    def collect(self, arrays: Mapping[str, Array]) -> list[dict[str, Array]]:
        if self.leads:
            return [dict(arrays), *(load(self._receive_bytes(r)) for r in range(1, self.size))]
        self._send_bytes(_as_bytes(arrays), 0)
        return []

    def deal(self, arrays: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        if not self.leads:
            return load(self._receive_bytes(0))
        for rank in range(1, self.size):
            self._send_bytes(_as_bytes(arrays[rank]), rank)
        return dict(arrays[0])

    def _send_bytes(self, data: bytes, rank: int) -> None:
        self.send(torch.tensor([len(data)], device=self.device), rank)
        self.send(self._tensor(data), rank)

    def _receive_bytes(self, rank: int) -> bytes:
        length = int(self.receive(torch.tensor([0], device=self.device), rank))
        return self.receive(self._tensor(bytes(length)), rank).cpu().numpy().tobytes()

    def _broadcast_bytes(self, data: bytes) -> bytes:
        length = int(self.broadcast(torch.tensor([len(data)], device=self.device)))
        buffer = self._tensor(data if self.leads else bytes(length))
        return self.broadcast(buffer).cpu().numpy().tobytes()

    def _tensor(self, data: bytes) -> Tensor:
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).to(self.device)


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rpartition("] ")[2]
        raise LinkError(
            f"Lost contact with another rank ({cause}). A saved run can go on with `resume=True`."
        ) from None


def _attempt(work: Callable[[], object]) -> bytes:
    try:
        outcome = ["", work()]
    except InputError as error:
        outcome = ["storage" if isinstance(error, StorageError) else "input", str(error)]
    return json.dumps(outcome, separators=(",", ":")).encode()


def _value(outcome: list[Any], prefix: str = "") -> Any:
    fault, value = outcome
    if fault:
        raise (StorageError if fault == "storage" else InputError)(prefix + value)
    return value


def _as_bytes(arrays: Mapping[str, Array]) -> bytes:
    return save({name: np.require(array, requirements="C") for name, array in arrays.items()})


class RankEngine(Simulator):
    """Every rank makes the same calls, and gets the same answers."""

    def __init__(self, problem: Shape, method: Method, plan: Plan, ranks: Ranks) -> None:
        assert isinstance(ranks, Group)
        self.ranks = ranks
        super().__init__(problem, method, plan)

    def model(self) -> Array:
        return self.ranks.broadcast(np.array(super().model()))

    def measure(self, wanted: Collection[str], *, last: bool) -> Metrics:
        if not isinstance(self.problem, Sharded):
            metrics = self._on_leader(lambda: self.problem.measure(Simulator.model(self), wanted))
        elif "grad_norm" in wanted:
            metrics = self.problem.measure(self.model(), wanted)
        else:  # Each rank measures its own rows, at the copy that it already has.
            y = self.method.preconditioner.to_model(self.shared["copy"], self.shared)
            metrics = self.problem.measure(on_host(y)[:, 0], wanted)
        if not self.clients.problem.loss_reveals_overflow:
            metrics["loss"][self.ranks.total(self._overflows()) > 0] = np.nan
        return metrics

    def answering(self, examine: Callable[[Ask], Finding]) -> Finding:
        if isinstance(self.problem, Sharded):
            return Finding(*self.problem.answering(examine))
        return Finding(*self.ranks.on_leader(lambda: Simulator.answering(self, examine)))

    def on_server(self, read: Callable[[State], Metrics]) -> Metrics:
        return self._on_leader(lambda: read(self.server.state["server"]))

    def _on_leader(self, work: Callable[[], Metrics]) -> Metrics:
        lists = self.ranks.on_leader(lambda: {name: own.tolist() for name, own in work().items()})
        return {name: np.array(own) for name, own in lists.items()}

    def _new_server(self, start: Array) -> Server:
        if self.ranks.leads:
            return super()._new_server(start)
        return _ServerElsewhere(self.method, self.ranks)

    def _new_clients(self) -> LocalClients:
        return _RankClients(self.method, self.plan, self.problem, self.ranks, self.server)


class _RankClients(LocalClients):
    """This rank's clients. On rank 0, the replies of the other ranks follow their own."""

    def __init__(
        self, method: Method, plan: Plan, problem: Shape, ranks: Group, server: Server
    ) -> None:
        self.ranks, self.server, self.sizes = ranks, server, problem.sizes
        if isinstance(problem, Sharded):
            self.shares, first = problem.shares, problem.shares[ranks.rank].start
        else:
            self.shares = [ranks.share_of(len(problem.sizes), rank) for rank in range(ranks.size)]
            first = 0
        assert problem.local is not None
        super().__init__(method, plan, problem.local, self.shares[ranks.rank], first)

    def replies(self, round: Round) -> Iterator[Message]:
        yield from super().replies(round)
        for rank in range(1, self.ranks.size) if self.ranks.leads else ():
            theirs = round.clients[np.isin(round.clients, self.shares[rank])]
            for clients in in_groups(
                theirs, self.sizes[theirs], self.problem.floats_per_row, round.plan
            ):
                codecs = self.server.expects(round.of(clients))
                yield codecs.unpack(self.ranks.receive(_buffer(codecs, round, len(clients)), rank))

    def deliver(self, broadcast: Message, round: Round) -> None:
        if self.ranks.leads and broadcast:
            self.ranks.broadcast(namespace(round.plan.kind).concat([broadcast.pack()]))


class _ServerElsewhere(Server):
    """Stands for rank 0's server: replies go there, and the broadcast comes back."""

    def __init__(self, method: Method, ranks: Group) -> None:
        self.method, self.ranks, self.state = method, ranks, {}

    def model(self, shared: State) -> Array:
        """An array of its shape, for the broadcast to fill."""
        return shared["copy"][:, 0]

    def collect(self, reply: Message, round: Round) -> None:
        self.ranks.send(reply.pack(), 0)

    def aggregate(self, round: Round) -> None:
        self.reply_bytes = self.expects(round).nbytes

    def advance(self, g: Array, round: Round) -> None:
        pass

    def announce(self, round: Round) -> Message:
        codecs = broadcast_codecs(self.method.announcers(round), round)
        if not codecs:
            return Message()
        return codecs.unpack(self.ranks.broadcast(_buffer(codecs, round, 1)))


def _buffer(codecs: Codecs, round: Round, clients: int) -> Any:
    plan, xp = round.plan, namespace(round.plan.kind)
    shape = (len(plan.lanes), clients, codecs.nbytes)
    return xp.empty(shape, dtype=xp.uint8, device=plan.kind.device)
