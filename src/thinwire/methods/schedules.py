"""Schedules: the factor on the server's step as a run goes on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thinwire.arrays import Array
from thinwire.errors import InputError, unknown, whole_number
from thinwire.methods.plan import Round
from thinwire.problems.base import Problem


class Schedule(ABC):
    needs_budget = False

    def fitted(self, problem: Problem) -> "Schedule":
        return self

    @abstractmethod
    def __call__(self, round: Round) -> float | Array: ...


@dataclass(frozen=True)
class Constant(Schedule):
    def __str__(self) -> str:
        return "constant"

    def __call__(self, round: Round) -> float:
        return 1.0


@dataclass(frozen=True)
class Decay(Schedule):
    """(e − s + 1)^−power in epoch e, counted from 0, once e has reached `start` = s."""

    power: float
    start: int = 0

    def __str__(self) -> str:
        return f"{'inverse' if self.power == 1 else 'inverse-sqrt'}:{self.start}"

    def __call__(self, round: Round) -> float:
        epoch = round.number // round.plan.rounds_per_epoch
        return max(1, epoch - self.start + 1) ** -self.power


@dataclass(frozen=True)
class Cosine(Schedule):
    """Half a cosine, from 1 at the first round to 0 at the end of the budget."""

    warm: bool = False
    """Whether it is also ramped up from 0 over the first twentieth."""
    needs_budget = True

    def __str__(self) -> str:
        return "warm-" * self.warm + "cosine"

    def __call__(self, round: Round) -> float:
        ramp = min(1, 20 * (round.number + 1) / round.plan.rounds) if self.warm else 1
        return ramp * (1 + math.cos(math.pi * round.number / round.plan.rounds)) / 2


@dataclass(frozen=True)
class Decreasing(Schedule):
    """η for the first half of K rounds, then 2η/(2 + (k − K/2)·μ·η).

    Li & Richtárik 2020, Theorem 2.
    """

    mu: float = 0.0
    needs_budget = True

    def __str__(self) -> str:
        return "theory"

    def fitted(self, problem: Problem) -> Schedule:
        if not problem.convexity.mu:
            raise InputError("The theory schedule needs a PL constant, and this problem has none.")
        return Decreasing(problem.convexity.mu)

    def __call__(self, round: Round) -> Array:
        late = max(0, round.number - round.plan.rounds // 2)
        return 2 / (2 + late * self.mu * round.lanes.step)


@dataclass(frozen=True)
class ByEpoch(Schedule):
    factor: Callable[[int], float]

    def __str__(self) -> str:
        return "custom"

    def __call__(self, round: Round) -> float:
        return float(self.factor(round.number // round.plan.rounds_per_epoch))


def schedule(spec: str | Callable[..., Any]) -> Schedule:
    """The schedule of a name, or of a function from the epoch, counted from 0, to the factor."""
    if isinstance(spec, Schedule):
        return spec
    if callable(spec):
        return ByEpoch(spec)
    match str(spec).lower().partition(":"):
        case ("constant", "", ""):
            return Constant()
        case ("theory", "", ""):
            return Decreasing()
        case ("cosine" | "warm-cosine" as name, "", ""):
            return Cosine(warm=name != "cosine")
        case ("inverse" | "inverse-sqrt" as name, colon, start):
            epoch = (int(start) if start.isdecimal() else start) if colon else 0
            start_at = whole_number(f"The S of {name}:S", epoch, least=0)
            return Decay(1 if name == "inverse" else 0.5, start_at)
    raise unknown(
        "schedule",
        spec,
        ["constant", "inverse-sqrt:0", "inverse:0", "cosine", "warm-cosine", "theory"],
    )
