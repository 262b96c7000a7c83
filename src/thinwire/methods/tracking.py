"""Exchange rules whose server tracks the gradient, and whose clients send how it changed."""

from collections.abc import Callable
from dataclasses import dataclass

from thinwire.arrays import Array, State, difference
from thinwire.compressors.floats import FLOAT32
from thinwire.compressors.message import Codec, Payload
from thinwire.errors import chance
from thinwire.methods.estimators import Estimator
from thinwire.methods.exchange import Exchange
from thinwire.methods.plan import Plan, Round


@dataclass(frozen=True)
class Ef21(Exchange):
    """Error feedback, for any contractive C.

        client   e_m = C(g_m − h_m)    h_m += e_m
        server   h += mean e_m         g = h

    Richtárik, Sokolov & Fatkhullin 2021.
    """

    needs_unbiased = False
    allows_absence = True

    def __str__(self) -> str:
        return "ef21"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"shift": plan.dimension}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return self.client_state(plan)

    def codec(self, round: Round) -> Codec:
        return super().codec(round)._replace(compressor=round.plan.compressor.contractive)

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(difference(g, state["shift"]), round)

    def commit(self, state: State, sent: Payload, round: Round) -> None:
        sent.add_to(state["shift"])

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        state["shift"] = state["shift"] + mean
        return state["shift"]


@dataclass(frozen=True)
class Marina(Exchange):
    """At first and on a shared coin, g_m goes in full. Otherwise Q(g_m(x) − g_m(previous x)) does.

    The server replaces g, or adds to it. Gorbunov, Burlachenko, Li & Richtárik 2021.
    """

    probability: float | None = None
    """Of the coin; 1/(1 + ω) by default."""

    def __post_init__(self) -> None:
        if self.probability is not None:
            chance("The probability", self.probability)

    def __str__(self) -> str:
        return "marina"

    def objection(self, estimator: Estimator) -> str | None:
        return "an estimator with no memory of its own" if estimator.remembers else None

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"previous": plan.dimension}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"gradient": plan.dimension}

    def chance(self, omega: float) -> float:
        return self.probability or 1 / (1 + omega)

    def in_full(self, round: Round) -> bool:
        if "in full" not in round.notes:
            omega = round.plan.compressor.variance(round.plan.dimension)
            round.notes["in full"] = round.number == 0 or round.coin("in full", self.chance(omega))
        return bool(round.notes["in full"])

    def codec(self, round: Round) -> Codec:
        codec = super().codec(round)
        whole = self.in_full(round) and not codec.compressor.lossless
        return codec._replace(compressor=FLOAT32) if whole else codec

    def estimate(self, state: State, at: Callable[..., Array], x: Array, round: Round) -> Array:
        round.notes["point"] = x
        return at(x) if self.in_full(round) else at(x) - at(state["previous"])

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(g, round)

    def commit(self, state: State, sent: Payload, round: Round) -> None:
        state["previous"] = round.notes["point"]

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        state["gradient"] = mean if self.in_full(round) else state["gradient"] + mean
        return state["gradient"]
