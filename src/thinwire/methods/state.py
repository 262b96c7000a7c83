"""Allocating the parts' state, and lending a cohort its share of it."""

from collections.abc import Iterator, Mapping, MutableMapping

from array_api_compat import array_namespace, device

from thinwire.arrays import Array, State


def allocate(lengths: Mapping[str, int], clients: int, like: Array) -> State:
    """Zeros of `[lanes, clients, length]` for each name, of the kind of the model `like`."""
    xp = array_namespace(like)
    return {
        name: xp.zeros((len(like), clients, length), dtype=like.dtype, device=device(like))
        for name, length in lengths.items()
    }


class Share(MutableMapping[str, Array]):
    """Some clients' part of a state. Changes are certain to reach the whole after `give_back`."""

    __slots__ = ("_clients", "_lent", "_whole")

    def __init__(self, whole: State, clients: slice | Array) -> None:
        self._whole = whole
        self._clients = clients
        self._lent: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._lent:
            self._lent[name] = self._whole[name][:, self._clients]
        return self._lent[name]

    def __setitem__(self, name: str, value: Array) -> None:
        self[name][...] = value

    def __delitem__(self, name: str) -> None:
        raise TypeError("State is declared once and cannot be removed.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)

    def give_back(self) -> None:
        if not isinstance(self._clients, slice):  # A slice lends views, which need no return.
            for name, part in self._lent.items():
                self._whole[name][:, self._clients] = part
