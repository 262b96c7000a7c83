"""What a compressor must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

from thinwire.arrays import Array
from thinwire.compressors.decoded import Decoded
from thinwire.compressors.wire import Fields, Layout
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
    @property
    def unbiased(self) -> bool:
        return False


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
