"""The processes that run one job together. By default there is just this one."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from thinwire.arrays import Array
from thinwire.errors import InputError

T = TypeVar("T")


class Ranks:
    """Every rank calls the same methods in the same order. Values must be plain JSON."""

    rank = 0
    size = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share_of(self, clients: int, rank: int | None = None) -> range:
        """The clients that a rank holds."""
        if clients < self.size:
            raise InputError(f"There are more ranks ({self.size}) than clients ({clients:,}).")
        own = self.rank if rank is None else rank
        return range(clients * own // self.size, clients * (own + 1) // self.size)

    def each(self, work: Callable[[], T]) -> list[T]:
        """What `work` gives on every rank. Bad input on one is raised on all."""
        return [work()]

    def on_leader(self, work: Callable[[], T]) -> T:
        """Only rank 0 does the work, and all get its result or its error."""
        return work()

    def together(self, work: Callable[[], T]) -> T:
        """What `work` gives here, unless it fails on any rank.

        An error can quote a cell, so it stays with the rank that it happened on.
        """
        try:
            done = work()
        except InputError:
            self.each(lambda: False)
            raise
        if not all(fine := self.each(lambda: True)):
            failed = fine.index(False)
            raise InputError(f"Rank {failed} cannot use its data. Its own output says why.")
        return done

    def total(self, values: Array) -> Array:
        """The sum over the ranks."""
        return values

    def broadcast(self, data: Any) -> Any:
        """Overwrites `data` with that of rank 0, and returns it."""
        return data

    def collect(self, arrays: Mapping[str, Array]) -> list[dict[str, Array]]:
        """On rank 0, every rank's arrays."""
        return [dict(arrays)]

    def deal(self, arrays: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        """Each rank's own arrays, from the list that rank 0 has."""
        return dict(arrays[0])

    def check_alike(self, settings: Mapping[str, Any]) -> None:
        first, *others = self.each(lambda: settings)
        for rank, own in enumerate(others, start=1):
            if found := differences(first, own, "is {} on rank 0 and {} on rank " + str(rank)):
                raise InputError(f"Rank {rank} has other settings: {found}.")


ALONE = Ranks()

_CHECKSUMS = ("training data", "test data", "split among clients", "starting point", "layers")


def differences(first: Mapping[str, Any], second: Mapping[str, Any], wording: str) -> str:
    """The settings that differ, in words. `wording` takes the two values."""
    found = []
    for name in {**first, **second}:
        one, other = first.get(name), second.get(name)
        if one == other:
            continue
        if name in _CHECKSUMS:
            found.append(f"the {name} differs")
        elif isinstance(one, Mapping) and isinstance(other, Mapping):
            found.append(differences(one, other, wording))
        else:
            found.append(f"{name} {wording.format(one, other)}")
    return "; ".join(filter(None, found))


def launched() -> bool:
    """Whether torchrun started this process, or it has joined a process group itself."""
    dist = sys.modules.get("torch.distributed")
    joined = dist is not None and dist.is_available() and dist.is_initialized()
    return joined or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ)
