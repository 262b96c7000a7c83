"""Ranks that talk through a process group. Nothing that they exchange is a pickle."""

import atexit
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor
from torch import distributed as dist

from thinwire.arrays import Array
from thinwire.errors import InputError, RankLost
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
        outcomes = (
            [own] if not self.leads else [own, *map(self._receive_bytes, range(1, self.size))]
        )
        if not self.leads:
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
        return (
            self.broadcast(self._tensor(data if self.leads else bytes(length)))
            .cpu()
            .numpy()
            .tobytes()
        )

    def _tensor(self, data: bytes) -> Tensor:
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).to(self.device)


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rpartition("] ")[2]
        raise RankLost(
            f"Lost contact with another rank ({cause}). A run with --out can go on with --resume."
        ) from None


def _attempt(work: Callable[[], object]) -> bytes:
    try:
        outcome = [True, work()]
    except InputError as error:
        outcome = [False, str(error)]
    return json.dumps(outcome, separators=(",", ":")).encode()


def _value(outcome: list[Any], prefix: str = "") -> Any:
    if not outcome[0]:
        raise InputError(prefix + outcome[1])
    return outcome[1]


def _as_bytes(arrays: Mapping[str, Array]) -> bytes:
    return save({name: np.require(array, requirements="C") for name, array in arrays.items()})
