"""What a compressor must provide, and the payloads and messages that carry its vectors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from thinwire.arrays import FLOAT64, Array, namespace, zeros
from thinwire.compressors.wire import Decoded, Dense, Fields, Layout
from thinwire.errors import InputError
from thinwire.randomness import Draws


class Compressor(ABC):
    """A map Q from vectors to payloads of a fixed size. Compressors are immutable.

    Sender and receiver hold the same `draws`, so whatever is random but does not depend on the
    vector costs no bytes. All lanes share the draws.
    """

    lossless = False
    """Whether the values arrive to at least float32's precision."""
    proven = True
    """Whether its mean and variance are exactly as declared, so that theorems apply."""

    def __str__(self) -> str:
        return type(self).__name__.lower()

    def options(self) -> dict[str, object]:
        """What its name leaves unsaid."""
        return {}

    @property
    def unbiased(self) -> bool:
        """Whether E Q(x) = x. If not, Q is contractive: its variance is below 1."""
        return True

    @abstractmethod
    def layout(self, size: int) -> Layout:
        """The fields that a vector of `size` values becomes."""

    @abstractmethod
    def encode(self, vectors: Array, draws: Draws) -> Fields:
        """Compress `vectors[lanes, clients, size]`. The fields share no memory with them."""

    @abstractmethod
    def decode(self, fields: Fields, size: int, draws: Draws) -> Decoded: ...

    @abstractmethod
    def variance(self, size: int) -> float:
        """A bound ω with E‖Q(x) − x‖² ≤ ω‖x‖²."""

    @cached_property
    def contractive(self) -> "Compressor":
        """The form of this compressor that error feedback needs, at the same size."""
        return Shrunk(self) if self.unbiased and not self.lossless else self

    def nbytes(self, size: int) -> int:
        """The length of one vector's payload."""
        if size not in self._lengths:
            self._lengths[size] = sum(field.nbytes for field in self.layout(size).values())
        return self._lengths[size]

    @cached_property
    def _lengths(self) -> dict[int, int]:
        return {}


class Contractive(Compressor):
    """A biased compressor, whose variance is below 1."""

    unbiased = False


@dataclass(frozen=True)
class Shrunk(Contractive):
    """An unbiased compressor divided by 1 + ω."""

    inner: Compressor

    def __str__(self) -> str:
        return str(self.inner)

    def layout(self, size: int) -> Layout:
        return self.inner.layout(size)

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        return self.inner.encode(vectors, draws)

    def decode(self, fields: Fields, size: int, draws: Draws) -> Decoded:
        decoded = self.inner.decode(fields, size, draws)
        return replace(decoded, gain=decoded.gain / (1 + self.inner.variance(size)))

    def variance(self, size: int) -> float:
        return 1 - 1 / (1 + self.inner.variance(size))


class Codec(NamedTuple):
    """All that the two ends of one payload agree on in advance."""

    compressor: Compressor
    size: int
    draws: Draws

    @property
    def nbytes(self) -> int:
        return self.compressor.nbytes(self.size)

    def encode(self, vectors: Array) -> "Payload":
        """Compress `vectors[lanes, clients, size]`. The kernels trust that shape."""
        shape = getattr(vectors, "shape", ())
        if shape[1:] != (len(self.draws.clients), self.size):
            expected = f"[lanes, {len(self.draws.clients)}, {self.size}]"
            raise InputError(f"This payload takes an array of shape {expected}, not {[*shape]}.")
        if not isinstance(vectors, np.ndarray):
            return encode_tensor(vectors, self)
        return Payload(self, self.compressor.encode(vectors, self.draws), len(vectors))

    def unpack(self, buffer: bytes | Array) -> "Payload":
        """The payload in one client's bytes, or in a `[lanes, clients, nbytes]` array of them."""
        return unpack(_cut(buffer, [self.nbytes])[0], self)


class Payload:
    """Compressed vectors, one a lane and client. Sender and receiver decode the same values."""

    __slots__ = ("_decoded", "clients", "codec", "fields", "lanes", "nbytes")

    def __init__(self, codec: Codec, fields: Fields, lanes: int) -> None:
        self.codec, self.fields, self.lanes = codec, fields, lanes
        self.clients, self.nbytes = codec.draws.clients, codec.compressor.nbytes(codec.size)
        self._decoded: Decoded | None = None

    def empty_sum(self, kind: Array) -> Array:
        """`[lanes, 1, size]`: zeros to add payloads like this one to."""
        return zeros((self.lanes, 1, self.codec.size), kind)

    def add_to(self, buffer: Array, scale: Array | float = 1.0) -> None:
        """`buffer += scale·decoded`, at the cost of the payload's own size.

        `scale` is a number or `[lanes or 1, clients or 1, 1]`. With a scale for each client,
        a `[lanes, 1, size]` buffer receives their sum.
        """
        factor = scale if isinstance(scale, np.ndarray) else np.full((1, 1, 1), float(scale))
        lanes, holders = self.lanes, (1, len(self.clients))
        if buffer.shape[::2] != (lanes, self.codec.size) or buffer.shape[1] not in holders:
            raise InputError(f"A buffer of shape {buffer.shape} does not fit this payload.")
        if factor.shape[::2] not in ((1, 1), (lanes, 1)) or factor.shape[1] not in holders:
            raise InputError(f"A scale of shape {factor.shape} does not fit this payload.")
        (self._decoded or self._decode()).add_to(buffer, factor)

    def decode(self, kind: Array = FLOAT64) -> Array:
        """The decoded vectors, as a new `[lanes, clients, size]` array of the type of `kind`."""
        if isinstance(decoded := self._decoded or self._decode(), Dense) and decoded.gain == 1:
            return decoded.values.astype(kind.dtype)
        vectors = np.zeros((self.lanes, len(self.clients), self.codec.size), kind.dtype)
        self.add_to(vectors)
        return vectors

    def pack(self) -> Array:
        """The bytes, as a `[lanes, clients, nbytes]` array."""
        layout = self.codec.compressor.layout(self.codec.size)
        return _join([field.pack(self.fields[name]) for name, field in layout.items()])

    def _decode(self) -> Decoded:
        compressor, size, draws = self.codec
        self._decoded = compressor.decode(self.fields, size, draws)
        return self._decoded


@singledispatch
def encode_tensor(vectors: Any, codec: Codec) -> Payload:
    """`thinwire.torch` fills this in, and adds the form of `unpack` for tensors."""
    raise InputError(f"A payload is made of an array, not of a {type(vectors).__name__}.")


@singledispatch
def unpack(buffer: Any, codec: Codec) -> Payload:
    layout = codec.compressor.layout(codec.size)
    pieces = _cut(buffer, [field.nbytes for field in layout.values()])
    fields = {name: layout[name].unpack(b) for name, b in zip(layout, pieces, strict=True)}
    return Payload(codec, fields, len(buffer))


class Message(dict[str, Any]):
    """Named payloads, or messages of them, that travel in one buffer, in order, with no header."""

    @property
    def clients(self) -> Array:
        return next(iter(self.values())).clients

    @property
    def nbytes(self) -> int:
        """The length of one client's buffer."""
        return sum(map(attrgetter("nbytes"), self.values()))

    def empty_sum(self, kind: Array) -> dict[str, Any]:
        return {name: sent.empty_sum(kind) for name, sent in self.items()}

    def add_to(self, buffers: Mapping[str, Any], scale: Array | float = 1.0) -> None:
        for name, sent in self.items():
            sent.add_to(buffers[name], scale)

    def pack(self) -> Array:
        return _join([sent.pack() for sent in self.values() if sent.nbytes])


class Codecs(dict[str, Any]):
    """For each name in a message, its codec or codecs."""

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> "Codecs":
        return cls({n: own if isinstance(own, Codec) else cls.of(own) for n, own in named.items()})

    @property
    def nbytes(self) -> int:
        return sum(codec.nbytes for codec in self.values())

    def unpack(self, buffer: bytes | Array) -> Message:
        pieces = _cut(buffer, [codec.nbytes for codec in self.values()])
        return Message({name: self[name].unpack(b) for name, b in zip(self, pieces, strict=True)})


def _join(pieces: Sequence[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concat(pieces, axis=-1)


def _cut(buffer: bytes | Array, lengths: Sequence[int]) -> list[Array]:
    data = np.frombuffer(buffer, np.uint8)[None, None] if isinstance(buffer, bytes) else buffer
    if data.shape[-1] != sum(lengths):
        raise InputError(f"Expected a message of {sum(lengths):,} bytes, not {data.shape[-1]:,}.")
    return [data[..., start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]
