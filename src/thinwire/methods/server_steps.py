"""Server steps: how the aggregate g moves the model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from thinwire.arrays import Array, State, product
from thinwire.methods.plan import Plan, Round


@dataclass(frozen=True)
class ServerStep(ABC):
    momentum: float = 0.0
    """The β of lanes that set none."""

    @abstractmethod
    def server_state(self, plan: Plan) -> dict[str, int]: ...

    @abstractmethod
    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        """The next x."""


@dataclass(frozen=True)
class Descent(ServerStep):
    """x ← x − η·g or, with Nesterov's momentum, v ← β·v + g and x ← x − η·(g + β·v)."""

    def __str__(self) -> str:
        return "descent"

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
    """The same with g shortened to a norm of at most 1, so that one step suits many networks."""

    momentum: float = 0.9

    def __str__(self) -> str:
        return "clipped"

    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        norm = (g @ g.mT) ** 0.5
        return super().advance(state, x, product(g, 1 / norm.clip(min=1)), round)


@dataclass(frozen=True)
class Adam(ServerStep):
    """Kingma & Ba 2015, with the momentum as β1."""

    momentum: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __str__(self) -> str:
        return "adam"

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"mean": plan.dimension, "square": plan.dimension}

    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        beta1, count = round.lanes.momentum, round.number + 1
        state["mean"] = beta1 * state["mean"] + (1 - beta1) * g
        state["square"] = self.beta2 * state["square"] + (1 - self.beta2) * g * g
        deviation = (state["square"] / (1 - self.beta2**count)) ** 0.5
        return x - round.step / (1 - beta1**count) * state["mean"] / (deviation + self.epsilon)
