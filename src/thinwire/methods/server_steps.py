"""Server steps: how the aggregate g moves the model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from thinwire.arrays import Array, State
from thinwire.methods.plan import Plan, Round


@dataclass(frozen=True)
class ServerStep(ABC):
    """x ← x − η·direction."""

    momentum: float = 0.0
    """The β of lanes that set none."""

    @abstractmethod
    def server_state(self, plan: Plan) -> dict[str, int]: ...

    @abstractmethod
    def direction(self, state: State, g: Array, round: Round) -> Array: ...


@dataclass(frozen=True)
class Descent(ServerStep):
    """The direction is g or, with Nesterov's momentum, g + β·v after v ← β·v + g."""

    def __str__(self) -> str:
        return "descent"

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"velocity": plan.dimension} if plan.lanes.momentum.any() else {}

    def direction(self, state: State, g: Array, round: Round) -> Array:
        if "velocity" not in state:
            return g
        beta = round.lanes.momentum
        state["velocity"] = beta * state["velocity"] + g
        return g + beta * state["velocity"]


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

    def direction(self, state: State, g: Array, round: Round) -> Array:
        beta1, count = round.lanes.momentum, round.number + 1
        state["mean"] = beta1 * state["mean"] + (1 - beta1) * g
        state["square"] = self.beta2 * state["square"] + (1 - self.beta2) * g * g
        deviation = (state["square"] / (1 - self.beta2**count)) ** 0.5
        return state["mean"] / (1 - beta1**count) / (deviation + self.epsilon)


SERVER_STEPS: dict[str, ServerStep] = {"descent": Descent(), "adam": Adam()}
