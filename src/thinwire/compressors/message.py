"""Compressed vectors on their way: payloads, and the messages that carry them."""

from collections.abc import Mapping, Sequence
from functools import singledispatch
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from thinwire.arrays import FLOAT64, Array, namespace
from thinwire.compressors.base import Compressor
from thinwire.compressors.decoded import Decoded, Dense
from thinwire.compressors.wire import Fields
from thinwire.errors import InputError
from thinwire.randomness import Draws


class Codec(NamedTuple):
    """All that the two ends of one payload agree on in advance."""

    compressor: Compressor
    size: int
    draws: Draws

    @property
    def nbytes(self) -> int:
        return self.compressor.nbytes(self.size)

    def encode(self, vectors: Array) -> "Payload":
        return _encode(vectors, self) if type(vectors) is np.ndarray else encode(vectors, self)

    def unpack(self, buffer: bytes | Array) -> "Payload":
        """The payload in one client's bytes, or in a `[lanes, clients, nbytes]` array of them."""
        return unpack(_cut(buffer, [self.nbytes])[0], self)


class Payload:
    """Compressed vectors, one a lane and client. Sender and receiver decode the same values."""

    __slots__ = ("_decoded", "codec", "fields", "lanes")

    def __init__(self, codec: Codec, fields: Fields, lanes: int) -> None:
        self.codec = codec
        self.fields = fields
        self.lanes = lanes
        self._decoded: Decoded | None = None

    @property
    def clients(self) -> Array:
        return self.codec.draws.clients

    def add_to(self, buffer: Array, scale: Array | float = 1.0) -> None:
        """`buffer += scale·decoded`, at the cost of the payload's own size.

        `scale` is a number or `[lanes or 1, clients or 1, 1]`. With a scale for each client,
        a `[lanes, 1, size]` buffer receives their sum.
        """
        if buffer.shape[::2] != (self.lanes, self.codec.size):
            raise ValueError(f"A buffer of shape {buffer.shape} does not fit this payload.")
        factor = scale if isinstance(scale, np.ndarray) else np.full((1, 1, 1), float(scale))
        self._decode_once().add_to(buffer, factor)

    def decode(self, kind: Array = FLOAT64) -> Array:
        """The decoded vectors, as a new `[lanes, clients, size]` array of the type of `kind`."""
        if isinstance(decoded := self._decode_once(), Dense) and decoded.gain == 1:
            return decoded.values.astype(kind.dtype)
        vectors = np.zeros((self.lanes, len(self.clients), self.codec.size), kind.dtype)
        self.add_to(vectors)
        return vectors

    def pack(self) -> Array:
        """The bytes, as a `[lanes, clients, nbytes]` array."""
        layout = self.codec.compressor.layout(self.codec.size)
        return _join([field.pack(self.fields[name]) for name, field in layout.items()])

    def _decode_once(self) -> Decoded:
        if self._decoded is None:
            compressor, size, draws = self.codec
            self._decoded = compressor.decode(self.fields, size, draws)
        return self._decoded


def _encode(vectors: Any, codec: Codec) -> Payload:
    return Payload(codec, codec.compressor.encode(vectors, codec.draws), len(vectors))


encode = singledispatch(_encode)
"""`thinwire.torch` adds the form for tensors, as it does to `unpack`."""


@singledispatch
def unpack(buffer: Any, codec: Codec) -> Payload:
    layout = codec.compressor.layout(codec.size)
    pieces = _cut(buffer, [field.nbytes for field in layout.values()])
    fields = {name: layout[name].unpack(b) for name, b in zip(layout, pieces, strict=True)}
    return Payload(codec, fields, len(buffer))


class Message(dict[str, Payload]):
    """Named payloads that travel together in one buffer, in order, with no header."""

    @property
    def nbytes(self) -> int:
        """The length of one client's buffer."""
        return sum([own.codec.compressor.nbytes(own.codec.size) for own in self.values()])

    def pack(self) -> Array:
        return _join([payload.pack() for payload in self.values()])

    @classmethod
    def unpack(cls, codecs: Mapping[str, Codec], buffer: bytes | Array) -> "Message":
        pieces = _cut(buffer, [codec.nbytes for codec in codecs.values()])
        return cls({name: codecs[name].unpack(b) for name, b in zip(codecs, pieces, strict=True)})


def _join(pieces: Sequence[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concat(pieces, axis=-1)


def _cut(buffer: bytes | Array, lengths: Sequence[int]) -> list[Array]:
    data = np.frombuffer(buffer, np.uint8)[None, None] if isinstance(buffer, bytes) else buffer
    if data.shape[-1] != sum(lengths):
        raise InputError(f"Expected a message of {sum(lengths):,} bytes, not {data.shape[-1]:,}.")
    return [data[..., start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]
