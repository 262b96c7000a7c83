"""A gradient on its way: the segments that keep its shifts, and the buckets that carry them."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from thinwire.arrays import Array, ParameterLayout, State, product
from thinwire.compressors.base import Compressor, Payload
from thinwire.compressors.quantisers import FLOAT32
from thinwire.engines.ranks import Group
from thinwire.errors import InputError
from thinwire.methods.channel import Channel, Commit
from thinwire.methods.exchange import Exchange

MOST_GATHERING = 3
"""Up to so many ranks, each sends its message to all. Past that, each aggregates a shard."""


@dataclass(frozen=True)
class Segment:
    name: str
    start: int
    stop: int
    owner: int
    """The rank that aggregates it, if it has a way `down`. Otherwise all do."""
    up: Channel
    down: Channel | None
    """From the owner back to all."""
    states: dict[str, State]
    """`up.own` is this rank's shift. `up.mean` and `down.mean` are those of the receivers."""


@dataclass(frozen=True)
class Sharding:
    """How a model's gradient is cut into segments, and which rank aggregates each."""

    exchange: Exchange
    compressor: Compressor
    alpha: float | None
    seed: int
    rank: int
    ranks: int

    def segments(self, parameters: Mapping[str, Tensor]) -> dict[str, list[Segment]]:
        """Pieces are short enough that no rank's shard is much above the average."""
        layout, sharded = ParameterLayout.of(parameters), self.ranks > MOST_GATHERING
        longest = max(layout.size // self.ranks**2, 32) if sharded else layout.size
        loads, number = [(0, rank) for rank in range(self.ranks)], 0
        found: dict[str, list[Segment]] = {name: [] for name in parameters}
        for name, size in sorted(layout.sizes.items(), key=lambda item: -item[1]):
            pieces = -(-size // longest)
            for start, stop in pairwise(size * i // (pieces or 1) for i in range(pieces + 1)):
                up = self._channel(parameters[name], stop - start, self.ranks, number)
                down = self._channel(parameters[name], stop - start, 1, number + 1)
                load, owner = loads[0]
                heapq.heapreplace(loads, (load + up.nbytes, owner))
                states = {"up.own": up.sender_state()}
                if not sharded or owner == self.rank:
                    states["up.mean"] = up.receiver_state()
                if sharded:
                    states["down.mean"] = down.receiver_state()
                back = down if sharded else None
                segment = Segment(f"{name}[{start}:]", start, stop, owner, up, back, states)
                found[name].append(segment)
                number += 2
        return found

    def _channel(self, parameter: Tensor, size: int, senders: int, segment: int) -> Channel:
        try:
            shrinks = self.compressor.lossless or self.compressor.nbytes(size) < 4 * size
        except InputError:  # It keeps more values than there are.
            shrinks = False
        kind = parameter.new_zeros(0, dtype=torch.promote_types(parameter.dtype, torch.float32))
        compressor = self.compressor if shrinks else FLOAT32
        return Channel(self.exchange, compressor, size, as_array(kind), senders, self.seed, segment)


def as_array(tensor: Tensor) -> Any:
    """The Numba kernels take what is on the CPU."""
    return tensor.numpy() if tensor.device.type == "cpu" else tensor


class Swap:
    """Sends bytes to every other rank, and receives theirs, in the background."""

    def __init__(
        self,
        ranks: Group,
        outgoing: Sequence[Sequence[Any]],
        incoming: Sequence[Sequence[int]],
        kind: Tensor,
    ) -> None:
        pieces = [[torch.as_tensor(piece).flatten() for piece in own] for own in outgoing]
        self._lengths = [list(own) for own in incoming]
        pieces[ranks.rank], self._lengths[ranks.rank] = [], []
        data = torch.cat(
            [kind.new_empty(0, dtype=torch.uint8), *(piece for own in pieces for piece in own)]
        )
        self.nbytes, splits = len(data), [sum(map(len, own)) for own in pieces]
        self._room = data.new_empty(sum(map(sum, self._lengths)))
        self._work = dist.all_to_all_single(
            self._room, data, list(map(sum, self._lengths)), splits, ranks.group, async_op=True
        )

    def wait(self) -> list[Iterator[Array]]:
        """For each rank its pieces, as `[1, 1, nbytes]`."""
        self._work.wait()
        parts = zip(self._room.split(list(map(sum, self._lengths))), self._lengths, strict=True)
        return [
            iter([as_array(p)[None, None] for p in own.split(lengths)] if lengths else [])
            for own, lengths in parts
        ]


class Transfer:
    def __init__(
        self,
        ranks: Group,
        buffer: Tensor,
        places: Sequence[tuple[int, Segment]],
        step: int,
        scale: float,
        history: int,
    ) -> None:
        """`history` is a checksum of all that led to this rank's shifts."""
        self.places = places
        self.ranks, self.buffer, self.step, self.scale = ranks, buffer, step, scale
        self.spans = [slice(at + own.start, at + own.stop) for at, own in places]
        self.segments = [segment for _, segment in places]
        self.future: Any = torch.futures.Future(devices=[buffer.device] if buffer.is_cuda else None)
        self.commits: list[Commit] = []
        self._announced: dict[int, Payload] = {}
        self._back: Swap | None = None

        # A sparsifier can drop an infinity, so a flag travels with the payloads.
        self.finite = _is_finite(buffer)
        wide = buffer.to(torch.promote_types(buffer.dtype, torch.float32))
        values = as_array(wide if self.finite else torch.zeros_like(wide))[None, None]
        values = values if scale == 1 else product(values, 1 / scale)
        self._sent = []
        for span, segment in zip(self.spans, self.segments, strict=True):
            shift = segment.states["up.own"]
            payload, commit = segment.up.propose(shift, values[..., span], step, ranks.rank)
            self._sent.append(payload)
            self.commits.append(commit)
        packed = [payload.pack() for payload in self._sent]
        self._history, self.in_step = list(history.to_bytes(4)), True
        flag = buffer.new_tensor([self.finite, *self._history], dtype=torch.uint8)
        outgoing = [
            [flag, *(packed[i] for i in self._owned_by(rank))] for rank in range(ranks.size)
        ]
        incoming = [len(flag), *(self.segments[i].up.nbytes for i in self._owned_by(ranks.rank))]
        self._out = Swap(ranks, outgoing, [incoming] * ranks.size, buffer)
        self.nbytes = self._out.nbytes

    @property
    def sharded(self) -> bool:
        return any(segment.down for segment in self.segments)

    def aggregate(self) -> None:
        """Wait for the others' payloads. An owner then sends its result back."""
        ranks, pieces = self.ranks, self._out.wait()
        flags = [next(own)[0, 0].tolist() for r, own in enumerate(pieces) if r != ranks.rank]
        self.finite &= all(flag[0] for flag in flags)
        self.in_step = all(flag[1:] == self._history for flag in flags)
        if not self.in_step:  # Every rank sees that, and the bucket still has its own gradient.
            return
        for i in self._owned_by(ranks.rank):
            up, down, states = self.segments[i].up, self.segments[i].down, self.segments[i].states
            payloads = [
                self._sent[i] if r == ranks.rank else up.unpack(next(own), self.step, r)
                for r, own in enumerate(pieces)
            ]
            g = self._sum(up, states["up.mean"], payloads)
            if down is None:
                self._store(i, g)
            else:
                # The one sender's shift is the one that everyone has.
                self._announced[i], _ = down.propose(states["down.mean"], g, self.step)
        if self.sharded:
            packed = [payload.pack() for payload in self._announced.values()]
            incoming = [
                [self.segments[i].up.nbytes for i in self._owned_by(r)] for r in range(ranks.size)
            ]
            self._back = Swap(ranks, [packed] * ranks.size, incoming, self.buffer)
            self.nbytes += self._back.nbytes

    def finish(self) -> None:
        """Put the gradient, the same to the bit on every rank, into the bucket."""
        pieces = self._back.wait() if self._back else []
        for i, segment in enumerate(self.segments):
            if segment.down is not None:
                payload = self._announced.get(i) or segment.down.unpack(
                    next(pieces[segment.owner]), self.step, 0
                )
                self._store(i, self._sum(segment.down, segment.states["down.mean"], [payload]))
        self.finite = self.finite and _is_finite(self.buffer)
        self.future.set_result(self.buffer if self.finite else self.buffer.fill_(torch.inf))

    def _sum(self, channel: Channel, state: State, payloads: Sequence[Payload]) -> Array:
        g, commit = channel.aggregate(state, payloads, self.step)
        self.commits.append(commit)
        return g

    def _store(self, i: int, g: Array) -> None:
        self.buffer[self.spans[i]] = torch.as_tensor(g if self.scale == 1 else g * self.scale)[0, 0]

    def _owned_by(self, rank: int) -> list[int]:
        return [i for i, own in enumerate(self.segments) if own.down is None or own.owner == rank]


def _is_finite(values: Tensor) -> bool:
    return all(bool(extreme.isfinite()) for extreme in values.aminmax())
