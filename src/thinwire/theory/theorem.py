"""The shape that every result has: the largest steps, and a bound for any smaller ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from thinwire.arrays import Array


class NotProved(Exception):
    """Says why a theorem does not cover a case."""


class Bound(NamedTuple):
    floor: float
    """The error that no number of rounds removes."""
    after: Callable[[Array], Array]
    """The error after so many rounds."""
    rounds_to: Callable[[float], float]
    """The rounds that reach a target: infinite if the step is too large for it."""
    terms: Mapping[str, float]
    """The constants behind it, under the papers' names."""


@dataclass(frozen=True)
class Theorem:
    name: str
    mode: Literal["convex", "pl", "nonconvex"]
    """A `nonconvex` bound is on the gradient norm, and the others are on f − f*."""
    assumptions: tuple[str, ...]
    step: float
    at: Callable[[float, float], Bound]
    """The bound for a step and a local step."""
    local_step: float | None = None


def largest(holds: Callable[[float], bool], most: float) -> float:
    """The largest step up to `most` at which a condition holds, if it only gets harder; or 0."""
    low = most
    while not holds(low):
        if (low := low / 16) < 1e-200:
            return 0.0
    high = min(16 * low, most)
    while high > low * (1 + 1e-12):
        middle = low * math.sqrt(high / low)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def geometric(
    first: float, shrink: float, floor: float, terms: Mapping[str, float], period: int = 1
) -> Bound:
    """first·(1 − shrink)^k + floor after k rounds, proved at each multiple of `period`."""
    rate = -math.log1p(-min(shrink, 1 - 1e-16))

    def rounds_to(target: float) -> float:
        if floor > target / 2:
            return math.inf
        return period * float(np.ceil(halvings(first, target) / (rate * period))) + 0 * floor

    return Bound(floor, lambda k: first * np.exp(-rate * k) + floor, rounds_to, terms)


def halvings(first: float, target: float) -> float:
    """ln(2·first/target), or zero if the start is already close enough."""
    return float(np.log(np.maximum(2 * first / target, 1)))


def averaged(first: float, floor: float) -> Callable[[Array], Array]:
    """The root of first/k + floor, which bounds a mean of squared gradient norms."""
    return lambda k: np.sqrt(np.where(k > 0, first / np.maximum(k, 1), np.inf) + floor)


def times(factor: Array | float, value: Array | float) -> Array:
    """A product in which a factor of zero makes an unknown value harmless."""
    return np.where(np.equal(factor, 0), 0.0, np.multiply(factor, value))
