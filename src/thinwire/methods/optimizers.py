"""The server's step: optimizers, which move the model and say when to stop, and schedules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from thinwire.arrays import Array, State, product
from thinwire.errors import InputError, positive_number, unknown, whole_number
from thinwire.methods.part import Hyperparameter, Part
from thinwire.methods.plan import Plan, Round
from thinwire.methods.preconditioners import Preconditioner
from thinwire.problems.base import Shape, as_evaluator

if TYPE_CHECKING:
    from thinwire.methods.method import Method

_BLOW_UP = 1e6
"""A lane has diverged once its loss is this many times its first loss (or 1), or not finite."""
_TOLERANCE = 1e-4
"""It is worth examining once ‖∇f‖ is this share of its first value."""


def _step_candidates(method: "Method", shape: Shape) -> list[float]:
    """16 powers of two around 1/L."""
    middle = round(math.log2(1 / as_evaluator(shape, "step").curvature))
    return [2.0 ** (middle + exponent) for exponent in range(-10, 6)]


def _below_one(what: str, value: float) -> None:
    if positive_number(what, value, or_zero=True) >= 1:
        raise InputError(f"{what} must be below 1, not {value}.")


class Optimizer(Part, ABC):
    """The server's step. Its arrays are `[lanes, 1, d]`, and `round.step` is the step size η."""

    step_rule = "recipe"
    """What a result says of a step that was neither given nor searched for."""
    judged_by: tuple[str, ...] = ("grad_norm",)
    """What `endings` needs measured, beside the loss, to tell that a run has converged."""

    def hyperparameters(self) -> Mapping[str, float | Hyperparameter]:
        return {"step": Hyperparameter(None, positive_number, _step_candidates)}

    @abstractmethod
    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        """Update `state`, and return the next x."""

    def answer(self, state: State, x: Array) -> Array:
        """The model that the run would return now."""
        return x

    def standing(self, state: State) -> dict[str, Array]:
        """`[lanes]` each: a `step` or `momentum` that it has found, or the `loss` at its answer."""
        return {}

    def endings(
        self, state: State, now: Mapping[str, Array], first: Mapping[str, float]
    ) -> dict[str, Array]:
        """For each status, the lanes that have it, from the latest and the first measurements.

        `converged` is only a claim: the run goes on unless a bound on its error confirms it.
        """
        found = {"diverged": ~(now["loss"] <= _BLOW_UP * max(abs(first["loss"]), 1.0))}
        if "grad_norm" in now:
            found["converged"] = now["grad_norm"] <= _TOLERANCE * first["grad_norm"]
        return found

    def restart(self, state: State) -> None:
        """Forget what holds only for the old objective: a client has joined or left."""

    def fitted(self, method: "Method", given: Collection[str]) -> "Method":
        """The method as it runs with the hyperparameters that are `given`."""
        return method

    def preconditioner(self, shape: Shape) -> Preconditioner:
        """The variables that it wants to work in. It may also refuse the problem."""
        return Preconditioner()


@dataclass(frozen=True)
class _WithMomentum(Optimizer):
    """The fields are the defaults of the hyperparameters with their names."""

    momentum: float = field(default=0.0, repr=False)
    step: float | None = field(default=None, repr=False)

    def hyperparameters(self) -> Mapping[str, float | Hyperparameter]:
        return {
            "step": Hyperparameter(self.step, positive_number, _step_candidates),
            "momentum": Hyperparameter(self.momentum, _below_one),
        }


@dataclass(frozen=True)
class Descent(_WithMomentum):
    """x ← x − η·g or, with Nesterov's momentum, v ← β·v + g and x ← x − η·(g + β·v)."""

    name = "descent"

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"velocity": plan.dimension} if plan.lanes.momentum.any() else {}

    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        if "velocity" not in state:
            return x - round.step * g
        beta = round.lanes.momentum
        state["velocity"] *= beta
        state["velocity"] += g
        moved = product(state["velocity"], beta)  # In place from here: a model can be large.
        moved += g
        moved *= -round.step
        moved += x
        return moved


@dataclass(frozen=True)
class Clipped(Descent):
    """Descent with g shortened to a norm of at most 1, so that one step suits many networks."""

    momentum: float = field(default=0.9, repr=False)
    name = "clipped"

    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        norm = (g @ g.mT) ** 0.5
        return super().advance(state, x, product(g, 1 / norm.clip(min=1)), round)


@dataclass(frozen=True)
class Adam(_WithMomentum):
    """Adam, of Kingma & Ba 2015, with the momentum as β1."""

    momentum: float = field(default=0.9, repr=False)
    beta2: float = 0.999
    epsilon: float = 1e-8
    name = "adam"

    def __post_init__(self) -> None:
        _below_one("beta2", self.beta2)
        positive_number("epsilon", self.epsilon)

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"mean": plan.dimension, "square": plan.dimension}

    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        beta1, count = round.lanes.momentum, round.number + 1
        state["mean"] = beta1 * state["mean"] + (1 - beta1) * g
        state["square"] = self.beta2 * state["square"] + (1 - self.beta2) * g * g
        deviation = (state["square"] / (1 - self.beta2**count)) ** 0.5
        return x - round.step / (1 - beta1**count) * state["mean"] / (deviation + self.epsilon)


class Schedule(Part):
    """Gives the factor on the step in each round."""

    needs_budget = False

    def fitted(self, shape: Shape) -> "Schedule | None":
        """The schedule for this problem, or None if its factor is always 1."""
        return self

    def __call__(self, round: Round) -> float | Array:
        return 1.0


@dataclass(frozen=True)
class Constant(Schedule):
    name = "constant"

    def fitted(self, shape: Shape) -> None:
        return None


@dataclass(frozen=True)
class Decay(Schedule):
    """(e − s + 1)^−power in epoch e, counted from 0, once e has reached `start` = s."""

    power: float = field(repr=False)
    start: int = field(default=0, repr=False)

    def __str__(self) -> str:
        return f"{'inverse' if self.power == 1 else 'inverse-sqrt'}:{self.start}"

    def __call__(self, round: Round) -> float:
        epoch = round.number // round.plan.rounds_per_epoch
        return max(1, epoch - self.start + 1) ** -self.power


@dataclass(frozen=True)
class Cosine(Schedule):
    """Half a cosine, from 1 at the first round to 0 at the end of the budget."""

    warm: bool = field(default=False, repr=False)
    """Whether it is also ramped up from 0 over the first twentieth."""
    needs_budget = True

    def __str__(self) -> str:
        return "warm-cosine" if self.warm else "cosine"

    def __call__(self, round: Round) -> float:
        ramp = min(1, 20 * (round.number + 1) / round.plan.rounds) if self.warm else 1
        return ramp * (1 + math.cos(math.pi * round.number / round.plan.rounds)) / 2


@dataclass(frozen=True)
class Decreasing(Schedule):
    """η for the first half of K rounds, then 2η/(2 + (k − K/2)·μ·η).

    Li & Richtárik 2020, Theorem 2.
    """

    mu: float = field(default=0.0, repr=False)
    needs_budget = True
    name = "theory"

    def fitted(self, shape: Shape) -> Schedule:
        if not shape.convexity.mu:
            raise InputError("The theory schedule needs a PL constant, and this problem has none.")
        return Decreasing(shape.convexity.mu)

    def __call__(self, round: Round) -> Array:
        late = max(0, round.number - round.plan.rounds // 2)
        return 2 / (2 + late * self.mu * round.lanes.step)


@dataclass(frozen=True)
class ByEpoch(Schedule):
    """A function from the epoch, counted from 0, to the factor."""

    factor: Callable[[int], float]
    name = "custom"

    def options(self) -> dict[str, Any]:
        """What it does tells it from others, whichever Python compiled it."""
        return {"factors": self._at(0, 1), "later_factors": self._at(2, 3, 10, 100)}

    def is_notable(self, option: str) -> bool:
        return False

    def __call__(self, round: Round) -> float:
        return float(self.factor(round.number // round.plan.rounds_per_epoch))

    def _at(self, *epochs: int) -> str:
        factors: list[str] = []
        with suppress(LookupError, ArithmeticError, ValueError):  # It may end with the budget.
            factors.extend(f"{self.factor(epoch):.6g}" for epoch in epochs)
        return str(factors)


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
