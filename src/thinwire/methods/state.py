"""Allocating the parts' state, and lending a cohort its share of it."""

from collections.abc import Iterator, Mapping, MutableMapping

from thinwire.arrays import Array, State, zeros

Shapes = Mapping[str, Mapping[str, tuple[int, int]]]
"""For each part, the shape that each of its arrays has in one lane."""


def vectors(lengths: Mapping[str, int], holders: int = 1) -> dict[str, tuple[int, int]]:
    return {name: (holders, length) for name, length in lengths.items()}


def allocate(shapes: Shapes, model: Array) -> dict[str, State]:
    """Zeros with the lanes, the type and the device of `model`."""
    return {
        part: {name: zeros((len(model), *shape), model) for name, shape in own.items()}
        for part, own in shapes.items()
    }


class Share(MutableMapping[str, Array]):
    """Some clients' part of a state. Changes are certain to reach the whole after `give_back`.

    The arrays in `common` have no client axis, and are lent whole.
    """

    __slots__ = ("_clients", "_common", "_lent", "_whole")

    def __init__(self, whole: State, clients: slice | Array, common: State) -> None:
        self._whole = whole
        self._clients = clients
        self._common = common
        self._lent: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._lent:
            if name in self._common:
                return self._common[name]
            self._lent[name] = self._whole[name][:, self._clients]
        return self._lent[name]

    def __setitem__(self, name: str, value: Array) -> None:
        if value is not self[name]:
            self[name][...] = value

    def __delitem__(self, name: str) -> None:
        raise TypeError("State is declared once and cannot be removed.")

    def __iter__(self) -> Iterator[str]:
        return iter([*self._whole, *self._common])

    def __len__(self) -> int:
        return len(self._whole) + len(self._common)

    def give_back(self) -> None:
        if not isinstance(self._clients, slice):  # A slice lends views, which need no return.
            for name, part in self._lent.items():
                self._whole[name][:, self._clients] = part
