"""Local steps: a client trains by itself for a while, and reports the way it went."""

from dataclasses import dataclass

from thinwire.arrays import Array, State
from thinwire.errors import whole_number
from thinwire.methods.cohort import Cohort
from thinwire.methods.estimators import Wrapper
from thinwire.methods.plan import Round


@dataclass(frozen=True)
class Local(Wrapper):
    """Take a step of γ on each of B batches, for E epochs, from x to x_m; g_m = (x − x_m)/(γBE).

    If `tied`, the method's one step is γ and g_m = (x − x_m)/γ, so the server averages the x_m.
    """

    local_epochs: int = 1
    tied: bool = False

    def __post_init__(self) -> None:
        whole_number("The number of local epochs", self.local_epochs)

    def __str__(self) -> str:
        return f"local-{self.inner}" + ", averaged" * self.tied

    def rounds_per_epoch(self, sizes: Array) -> int:
        return 1

    def gradient(
        self, state: State, cohort: Cohort, x: Array, round: Round, correction: Array | None = None
    ) -> Array:
        """`correction` bends every step, but is no part of the estimate."""
        steps = round.plan.batches * self.local_epochs
        size = round.step if self.tied else round.lanes.local_step

        def slope(point: Array, taken: int) -> Array:
            turn = Round(round.plan, round.number * steps + taken, round.clients)
            return self.inner.gradient(state, cohort, point, turn)

        # Summing the gradients, rather than subtracting points, loses no digits to a tiny γ.
        total = slope(x, 0)
        for taken in range(1, steps):
            point = -size * (total if correction is None else total + taken * correction)
            point += x
            total += slope(point, taken)
        return total if self.tied else total / steps
