"""Pieces of parameters, each with its own shifts. Buckets come and go; these stay."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thinwire.arrays import Array, State, product, zeros
from thinwire.compressors.base import Compressor
from thinwire.compressors.floats import FLOAT32
from thinwire.compressors.message import Payload
from thinwire.errors import InputError
from thinwire.methods.exchange import Exchange
from thinwire.methods.lanes import Lanes, Setting
from thinwire.methods.plan import Plan, Round
from thinwire.methods.state import allocate, vectors

MOST_GATHERING = 3
"""Up to so many ranks, each sends its message to all. Past that, each aggregates a shard."""

Commit = Callable[[], None]


class Channel:
    """Both ends of an exchange rule. Nothing changes until the commits that it returns are made."""

    def __init__(self, exchange: Exchange, plan: Plan, *, sends: bool, receives: bool) -> None:
        self.exchange, self.plan = exchange, plan
        self.nbytes = plan.compressor.nbytes(plan.dimension)
        shapes = {
            "own": vectors(exchange.client_state(plan) if sends else {}),
            "mean": vectors(exchange.server_state(plan) if receives else {}),
        }
        self.state = allocate(shapes, plan.lanes.step)

    def announce(self, g: Array, step: int) -> Payload:
        """For a lone sender, whose shift is the one that everyone has."""
        return self.exchange.propose(
            self.state["mean"], g, Round(self.plan, step, self.plan.everyone)
        )

    def propose(self, g: Array, step: int, sender: int) -> tuple[Payload, Commit]:
        round, own = Round(self.plan, step, np.array([sender])), self.state["own"]
        payload = self.exchange.propose(own, g, round)
        return payload, lambda: self.exchange.commit(own, payload, round)

    def unpack(self, data: Array, step: int, sender: int) -> Payload:
        return self.exchange.codec(Round(self.plan, step, np.array([sender]))).unpack(data)

    def aggregate(self, payloads: Sequence[Payload], step: int) -> tuple[Array, Commit]:
        round = Round(self.plan, step, self.plan.everyone)
        state: State = {name: product(shift, 1) for name, shift in self.state["mean"].items()}
        mean = zeros((1, 1, self.plan.dimension), self.plan.lanes.kind)
        for payload in payloads:
            self.exchange.collect(state, payload, mean, round)
        return self.exchange.aggregate(state, mean, round), lambda: self.state["mean"].update(state)


@dataclass(frozen=True)
class Segment:
    name: str
    start: int
    stop: int
    owner: int | None
    """The rank that aggregates it, unless all do."""
    up: Channel
    down: Channel | None


@dataclass(frozen=True)
class Layout:
    exchange: Exchange
    compressor: Compressor
    alpha: float | None
    seed: int
    rank: int
    ranks: int

    def segments(self, parameters: Mapping[str, Tensor]) -> dict[str, list[Segment]]:
        """Pieces are short enough that no rank's shard is much above the average."""
        total, sharded = (
            sum(own.numel() for own in parameters.values()),
            self.ranks > MOST_GATHERING,
        )
        longest = max(total // self.ranks**2, 32) if sharded else total
        loads, number = [(0, rank) for rank in range(self.ranks)], 0
        found: dict[str, list[Segment]] = {name: [] for name in parameters}
        for name, parameter in sorted(parameters.items(), key=lambda item: -item[1].numel()):
            pieces = -(-parameter.numel() // longest)
            for start, stop in (
                (parameter.numel() * i // pieces, parameter.numel() * (i + 1) // pieces)
                for i in range(pieces)
            ):
                plan, (load, owner) = self._plan(parameter, stop - start, number), loads[0]
                heapq.heapreplace(loads, (load + plan.compressor.nbytes(stop - start), owner))
                up = Channel(
                    self.exchange, plan, sends=True, receives=not sharded or owner == self.rank
                )
                back = replace(plan, weights=np.ones(1), segment=number + 1)
                down = Channel(self.exchange, back, sends=False, receives=True) if sharded else None
                found[name].append(
                    Segment(f"{name}[{start}:]", start, stop, owner if sharded else None, up, down)
                )
                number += 2
        return found

    def _plan(self, parameter: Tensor, size: int, segment: int) -> Plan:
        try:
            compressor = (
                self.compressor
                if self.compressor.lossless or self.compressor.nbytes(size) < 4 * size
                else FLOAT32
            )
        except InputError:  # It keeps more values than there are.
            compressor = FLOAT32
        empty = parameter.new_zeros(0, dtype=torch.promote_types(parameter.dtype, torch.float32))
        setting = Setting(alpha=min(self.alpha or 0.1, 1 / (1 + compressor.variance(size))))
        lanes = Lanes([setting], as_array(empty))
        return Plan(
            size, np.full(self.ranks, 1 / self.ranks), compressor, lanes, self.seed, segment=segment
        )


def as_array(tensor: Tensor) -> Any:
    """The Numba kernels take what is on the CPU."""
    return tensor.numpy() if tensor.device.type == "cpu" else tensor
