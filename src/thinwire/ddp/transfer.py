"""One bucket on its way: out to those who aggregate it and, if that is not everyone, back."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from thinwire.arrays import Array, product
from thinwire.compressors.message import Payload
from thinwire.ddp.segments import Channel, Commit, Segment, as_array
from thinwire.distributed.group import Group


class Swap:
    """Sends bytes to every other rank, and receives theirs, in the background."""

    def __init__(
        self,
        ranks: Group,
        outgoing: Sequence[Sequence[Any]],
        incoming: Sequence[Sequence[int]],
        kind: Tensor,
    ) -> None:
        others = [rank != ranks.rank for rank in range(ranks.size)]
        pieces = [
            [torch.as_tensor(piece).flatten() for piece in own] * other
            for own, other in zip(outgoing, others, strict=True)
        ]
        self._lengths = [list(own) * other for own, other in zip(incoming, others, strict=True)]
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
    ) -> None:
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
            payload, commit = segment.up.propose(values[..., span], step, ranks.rank)
            self._sent.append(payload)
            self.commits.append(commit)
        packed = [payload.pack() for payload in self._sent]
        flag = buffer.new_tensor([self.finite], dtype=torch.uint8)
        outgoing = [
            [flag, *(packed[i] for i in self._owned_by(rank))] for rank in range(ranks.size)
        ]
        incoming = [1, *(self.segments[i].up.nbytes for i in self._owned_by(ranks.rank))]
        self._out = Swap(ranks, outgoing, [incoming] * ranks.size, buffer)
        self.nbytes = self._out.nbytes

    @property
    def sharded(self) -> bool:
        return any(segment.down for segment in self.segments)

    def aggregate(self) -> None:
        """Wait for the others' payloads. An owner then sends its result back."""
        ranks, pieces = self.ranks, self._out.wait()
        self.finite &= all(bool(next(own)) for rank, own in enumerate(pieces) if rank != ranks.rank)
        for i in self._owned_by(ranks.rank):
            up, down = self.segments[i].up, self.segments[i].down
            payloads = [
                self._sent[i] if r == ranks.rank else up.unpack(next(own), self.step, r)
                for r, own in enumerate(pieces)
            ]
            g = self._sum(up, payloads)
            if down is None:
                self._store(i, g)
            else:
                self._announced[i] = down.announce(g, self.step)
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
            if segment.down is not None and segment.owner is not None:
                payload = self._announced.get(i) or segment.down.unpack(
                    next(pieces[segment.owner]), self.step, 0
                )
                self._store(i, self._sum(segment.down, [payload]))
        self.finite = self.finite and _is_finite(self.buffer)
        self.future.set_result(self.buffer if self.finite else self.buffer.fill_(torch.inf))

    def _sum(self, channel: Channel, payloads: Sequence[Payload]) -> Array:
        g, commit = channel.aggregate(payloads, self.step)
        self.commits.append(commit)
        return g

    def _store(self, i: int, g: Array) -> None:
        self.buffer[self.spans[i]] = torch.as_tensor(g if self.scale == 1 else g * self.scale)[0, 0]

    def _owned_by(self, rank: int) -> list[int]:
        return [i for i, segment in enumerate(self.segments) if segment.owner in (None, rank)]


def _is_finite(values: Tensor) -> bool:
    return all(bool(extreme.isfinite()) for extreme in values.aminmax())
