"""Testing by Monte Carlo whether a compressor keeps its declared mean, variance and size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors import specs
from thinwire.compressors.base import Compressor
from thinwire.compressors.message import Codec
from thinwire.errors import InputError, positive_number, whole_number
from thinwire.randomness import Draws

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
