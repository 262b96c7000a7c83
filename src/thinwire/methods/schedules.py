"""Schedules: the factor on the server's step as a run goes on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from thinwire.errors import unknown, whole_number
from thinwire.methods.plan import Round


class Schedule(Protocol):
    def __call__(self, round: Round) -> float: ...


@dataclass(frozen=True)
class Constant:
    def __str__(self) -> str:
        return "constant"

    def __call__(self, round: Round) -> float:
        return 1.0


@dataclass(frozen=True)
class Decay:
    """(e − s + 1)^−power in epoch e, counted from 0, once e has reached `start` = s."""

    power: float
    start: int = 0

    def __str__(self) -> str:
        return f"{'inverse' if self.power == 1 else 'inverse-sqrt'}:{self.start}"

    def __call__(self, round: Round) -> float:
        epoch = round.number // round.plan.rounds_per_epoch
        return max(1, epoch - self.start + 1) ** -self.power


@dataclass(frozen=True)
class Cosine:
    """Half a cosine, from 1 at the first round to 0 at the end of the budget."""

    def __str__(self) -> str:
        return "cosine"

    def __call__(self, round: Round) -> float:
        return (1 + math.cos(math.pi * round.number / round.plan.rounds)) / 2


@dataclass(frozen=True)
class ByEpoch:
    factor: Callable[[int], float]

    def __str__(self) -> str:
        return "custom"

    def __call__(self, round: Round) -> float:
        return float(self.factor(round.number // round.plan.rounds_per_epoch))


def schedule(spec: str | Callable[..., Any]) -> Schedule:
    """The schedule of a name, or of a function from the epoch, counted from 0, to the factor."""
    if isinstance(spec, Constant | Decay | Cosine | ByEpoch):
        return spec
    if callable(spec):
        return ByEpoch(spec)
    match str(spec).lower().partition(":"):
        case ("constant", "", ""):
            return Constant()
        case ("cosine", "", ""):
            return Cosine()
        case ("inverse" | "inverse-sqrt" as name, colon, start):
            epoch = (int(start) if start.isdecimal() else start) if colon else 0
            start_at = whole_number(f"The S of {name}:S", epoch, least=0)
            return Decay(1 if name == "inverse" else 0.5, start_at)
    raise unknown("schedule", spec, ["constant", "inverse-sqrt:0", "inverse:0", "cosine"])
