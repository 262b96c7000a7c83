"""A user's own compressor, from functions of one vector, and the check of what it declares."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors import specs
from thinwire.compressors.base import Codec, Compressor
from thinwire.compressors.wire import Dense, Fields, Layout, Numbers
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

    def options(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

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


_GROUPS = 64
_BIAS_ERRORS = 15
"""Standard errors that a squared bias must exceed: in one dimension it has a chi-square's tail."""
_VARIANCE_ERRORS = 5
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Case:
    """One test vector. Bias and variance are relative to its norm."""

    vector: str
    size: int
    bias: float
    variance: float
    faults: tuple[str, ...]


@dataclass(frozen=True)
class CompressorCheck:
    """True if the compressor passed. Print it for the reasons."""

    compressor: str
    cases: list[Case]

    @property
    def faults(self) -> list[str]:
        return [f"{c.vector}, d = {c.size}: {fault}" for c in self.cases for fault in c.faults]

    def __bool__(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        if self:
            return (
                f"{self.compressor} keeps its mean, variance and size on {len(self.cases)} vectors."
            )
        return "\n  ".join([f"{self.compressor} breaks what it declares:", *self.faults])


def check_compressor(
    compressor: str | Compressor,
    sizes: Sequence[int] | int | None = None,
    *,
    trials: int = 2000,
    tolerance: float = 0.01,
    seed: int = 0,
) -> CompressorCheck:
    """Send Gaussian, spiky, constant, zero, tiny and huge vectors through real bytes, many times.

    A fault is reported only when it is well outside the noise; a hint of bias gets up to 16 times
    the `trials`. `tolerance` is the bias, relative to the vector's norm, that still counts as none.
    The `sizes` are by default those of 1, 7 and 100 that the compressor takes.

    >>> print(check_compressor("natural", [10]))
    natural keeps its mean, variance and size on 7 vectors.
    """
    tested = specs.compressor(compressor)
    whole_number("The number of trials", trials)
    positive_number("The tolerance", tolerance, or_zero=True)
    if sizes is None:
        sizes = [size for size in (1, 7) if _fits(tested, size)] + [100]
    lengths = [whole_number("A size", size) for size in np.atleast_1d(np.array(sizes, object))]
    if not lengths:
        raise InputError("There are no sizes to check.")
    cases = [
        _check_case(tested, name, vector, trials, tolerance, seed)
        for size in lengths
        for name, vector in _vectors(size, seed)
    ]
    return CompressorCheck(str(tested), cases)


def _fits(compressor: Compressor, size: int) -> bool:
    try:
        compressor.layout(size)
    except InputError:
        return False
    return True


def _check_case(
    compressor: Compressor, name: str, vector: Array, trials: int, tolerance: float, seed: int
) -> Case:
    # A large variance comes from rare events, which take more trials to be seen.
    count = math.ceil(max(trials, 100 * (1 + compressor.variance(len(vector)))) / _GROUPS)
    try:
        with np.errstate(all="ignore"):
            for factor in (1, 4, 16):
                errors = _errors(compressor, vector, factor * count, seed)
                bias, variance, faults, in_doubt = _judge(compressor, *errors, tolerance)
                if faults or not in_doubt:
                    break
    except InputError as error:
        return Case(name, len(vector), math.nan, math.nan, (str(error),))
    return Case(name, len(vector), bias, variance, faults)


def _vectors(size: int, seed: int) -> Iterator[tuple[str, Array]]:
    rng = Draws(seed, "check").generators()[0]
    gaussian = rng.standard_normal(size)
    yield "Gaussian", gaussian
    for name, heights in [("two spikes", [1, -0.6]), ("three spikes", [1, 0.8, -0.45])]:
        spiky = np.zeros(size)
        spiky[rng.permutation(size)[: len(heights)]] = heights[:size]
        yield name, spiky
    yield "constant", np.full(size, 0.7)
    yield "zero", np.zeros(size)
    yield "tiny", 1e-30 * gaussian
    yield "huge", 1e30 * gaussian


def _errors(compressor: Compressor, vector: Array, count: int, seed: int) -> tuple[Array, Array]:
    """The mean error of each group of `count` trials, and the squared error of every trial."""
    means, squares = [], []
    norm = np.linalg.norm(vector)
    for group in range(_GROUPS):
        codec = Codec(compressor, len(vector), Draws(seed, "check", group, np.arange(count)))
        sent = codec.encode(np.tile(vector, (1, count, 1)))
        received = codec.unpack(sent.pack()).decode()[0]
        if not np.isfinite(received).all():
            raise InputError("it decodes to values that are not finite.")
        if not np.array_equal(received, sent.decode()[0]):
            raise InputError("the sender and the receiver decode different values.")
        if norm == 0 and received.any():
            raise InputError("it does not decode to zero.")
        errors = (received - vector) / (norm or 1)
        means.append(errors.mean(axis=0))
        squares.append((errors**2).sum(axis=1))
    return np.array(means), np.concatenate(squares)


def _judge(
    compressor: Compressor, means: Array, squares: Array, tolerance: float
) -> tuple[float, float, tuple[str, ...], bool]:
    """The bias, the variance, the faults, and whether more trials might show a bias."""
    # Noise is independent between groups, so each product of two groups' means estimates ‖bias‖².
    pairs = np.triu_indices(_GROUPS, 1)
    centred = means - means.mean(axis=0)
    squared_bias = (means @ means.T)[pairs].mean()
    noise = (centred @ centred.T)[pairs].std() / math.sqrt(len(pairs[0]))
    bias, variance = math.sqrt(max(squared_bias, 0)), float(squares.mean())
    declared, faults = compressor.variance(means.shape[1]), []
    if compressor.unbiased and squared_bias > tolerance**2 + _BIAS_ERRORS * noise:
        faults.append(f"its mean is off by {bias:.1%}, though it is declared unbiased.")
    slack = _VARIANCE_ERRORS * squares.std() / math.sqrt(len(squares))
    if variance > declared * (1 + _ROUNDING) + slack + _ROUNDING**2:
        faults.append(f"its variance is {variance:.4g}, above the declared {declared:.4g}.")
    in_doubt = compressor.unbiased and squared_bias > tolerance**2 + noise
    return bias, variance, tuple(faults), in_doubt
