"""DIANA and its relatives: exchange rules whose shifts learn the clients' gradients."""

from collections.abc import Callable
from dataclasses import dataclass

from thinwire.arrays import Array, State, difference, like, product, total
from thinwire.compressors.message import Payload
from thinwire.methods.estimators import Estimator
from thinwire.methods.exchange import Exchange
from thinwire.methods.local import Local
from thinwire.methods.plan import Plan, Round


@dataclass(frozen=True)
class Diana(Exchange):
    """Compress the difference from a shift that learns the client's gradient.

        client   e_m = Q(g_m − h_m)    h_m += α·e_m
        server   g = h + mean e_m      h += α·mean e_m

    The differences, and with them the compression error, vanish as the run converges.
    Mishchenko, Gorbunov, Takáč & Richtárik 2019.
    """

    uses_alpha = True
    allows_absence = True

    def __str__(self) -> str:
        return "diana"

    def shift(self, turn: int) -> str:
        """The name of the shift that serves this turn of an epoch."""
        return "shift"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {self.shift(turn): plan.dimension for turn in range(plan.rounds_per_epoch)}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return self.client_state(plan)

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(difference(g, state[self.shift(round.turn)]), round)

    def commit(self, state: State, sent: Payload, round: Round) -> None:
        sent.add_to(state[self.shift(round.turn)], round.lanes.alpha)

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        shift = state[self.shift(round.turn)]
        g = total(shift, round.for_all(mean))
        shift += product(mean, round.lanes.alpha)
        return g


@dataclass(frozen=True)
class DianaPerBatch(Diana):
    """DIANA with one shift for each batch, which removes the batches' variance too.

    Sadiev et al. 2024, Algorithm 2.
    """

    def __str__(self) -> str:
        return "diana-per-batch"

    def objection(self, estimator: Estimator) -> str | None:
        if estimator.fixed_batches:
            return None
        return "batches that keep their rows. Use the shuffled-once estimator, or plain DIANA"

    def shift(self, turn: int) -> str:
        return f"shift{turn}"


@dataclass(frozen=True)
class DianaMirrored(Diana):
    """g is the mean of h_m + e_m over those who take part, so the server copies every h_m.

    Sadiev et al. 2024, Algorithm 6.
    """

    def __str__(self) -> str:
        return "diana-mirrored"

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"mirror": len(plan.weights) * plan.dimension}

    def collect(self, state: State, sent: Payload, mean: Array, round: Round) -> None:
        mirror = state["mirror"].reshape(len(mean), -1, round.plan.dimension)
        shifts = mirror[:, sent.clients]
        mean += like(round.plan.weights[None, sent.clients], mean) @ shifts
        super().collect(state, sent, mean, round)
        self.commit({"shift": shifts}, sent, round)
        mirror[:, sent.clients] = shifts

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        return round.for_all(mean)


@dataclass(frozen=True)
class Scaffold(Diana):
    """DIANA whose shifts also correct each local step, by h − h_m.

    Uncompressed, α is 1 and the shifts are the control variates of Karimireddy et al. 2020
    (option II). The model's update follows from theirs, so only one vector goes up.
    """

    announced = ("shift",)

    def __str__(self) -> str:
        return "scaffold"

    def objection(self, estimator: Estimator) -> str | None:
        if isinstance(estimator, Local) and not estimator.tied:
            return None
        return "local steps to correct, with a local step of their own"

    def estimate(self, state: State, at: Callable[..., Array], x: Array, round: Round) -> Array:
        return at(x, correction=state["server_shift"] - state["shift"])
