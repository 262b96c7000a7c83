"""A user's own compressor, written as plain functions of one vector."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.compressors.decoded import Dense
from thinwire.compressors.wire import Fields, Layout, Numbers
from thinwire.errors import InputError, positive_number, whole_number
from thinwire.randomness import Draws

Encode = Callable[[Array, np.random.Generator], bytes]
Decode = Callable[[bytes, int, np.random.Generator], Array]

_DIVERGED = 1e33
"""A little past this, sums of values overflow float32."""


def custom_compressor(
    encode: Encode,
    decode: Decode,
    *,
    nbytes: Callable[[int], int] | int,
    variance: Callable[[int], float] | float,
    unbiased: bool = True,
    name: str = "custom",
) -> Compressor:
    """A compressor from two functions. `check_compressor` tests what is declared here.

    Args:
        encode: `encode(x, rng)` returns the bytes for one vector.
        decode: `decode(data, d, rng)` returns the vector of length d. Its `rng` starts in the same
            state as the one that `encode` had, so shared random choices cost no bytes.
        nbytes: The length of those bytes, as a number or given d.
        variance: ω with E‖Q(x) − x‖² ≤ ω‖x‖², as a number or given d.
        unbiased: Whether E Q(x) = x. If not, ω must be below 1.
        name: For summaries and results.
    """
    if not (callable(encode) and callable(decode)):
        raise InputError("encode and decode must be functions.")
    return _Custom(name, encode, decode, nbytes, variance, unbiased)


@dataclass(frozen=True)
class _Custom(Compressor):
    name: str
    to_bytes: Encode
    from_bytes: Decode
    declared_bytes: Callable[[int], int] | int
    declared_variance: Callable[[int], float] | float
    declared_unbiased: bool

    def __str__(self) -> str:
        return self.name

    @property
    def unbiased(self) -> bool:
        return self.declared_unbiased

    def layout(self, size: int) -> Layout:
        length = whole_number(f"The nbytes of {self}", _given(self.declared_bytes, size))
        return {"data": Numbers(length, "u1")}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        size = vectors.shape[2]
        data = np.empty((*vectors.shape[:2], self.nbytes(size)), np.uint8)
        for lane, stacked in enumerate(vectors):
            for m, rng in enumerate(draws.generators()):
                # A lane that has diverged sends zeros: the user's function need not cope with it.
                vector = np.where(np.abs(stacked[m]).max() < _DIVERGED, stacked[m], 0.0)
                data[lane, m] = np.frombuffer(self._checked(vector, rng), np.uint8)
        return {"data": data}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        values = np.empty((*fields["data"].shape[:2], size))
        for lane, stacked in enumerate(fields["data"]):
            for m, rng in enumerate(draws.generators()):
                vector = self.from_bytes(stacked[m].tobytes(), size, rng)
                if np.shape(vector) != (size,):
                    raise InputError(f"{self} decoded to shape {np.shape(vector)}, not ({size},).")
                values[lane, m] = vector
        return Dense(values)

    def variance(self, size: int) -> float:
        value = _given(self.declared_variance, size)
        if (
            positive_number(f"The variance of {self}", value, or_zero=True) >= 1
            and not self.unbiased
        ):
            raise InputError(f"{self} is biased, so its variance must be below 1, not {value}.")
        return float(value)

    def _checked(self, vector: Array, rng: np.random.Generator) -> bytes:
        data, expected = self.to_bytes(vector, rng), self.nbytes(len(vector))
        if not isinstance(data, bytes | bytearray):
            raise InputError(f"{self} must encode to bytes, not a {type(data).__name__}.")
        if len(data) != expected:
            raise InputError(
                f"{self} declares {expected:,} bytes for {len(vector):,} values, "
                f"but encoded {len(data):,}."
            )
        return data


def _given(declared: Callable[[int], float] | float, size: int) -> float:
    return declared(size) if callable(declared) else declared
