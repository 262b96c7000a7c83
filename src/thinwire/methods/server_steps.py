"""Server steps: how the aggregate g moves the model."""

from dataclasses import dataclass

from thinwire.arrays import Array, State
from thinwire.methods.plan import Plan, Round


@dataclass(frozen=True)
class Descent:
    """x ← x − η·g."""

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {}

    def step(self, state: State, x: Array, g: Array, round: Round) -> Array:
        return x - round.lanes.step * g
