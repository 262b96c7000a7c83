"""Exchange rules that remember the gradient, so that clients send only how it has changed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from thinwire.arrays import Array, State, difference, like, product, total
from thinwire.compressors.base import Codec, Payload
from thinwire.compressors.quantisers import FLOAT32
from thinwire.errors import chance
from thinwire.methods.estimators import Estimator, Local
from thinwire.methods.exchange import Exchange
from thinwire.methods.plan import Plan, Round


@dataclass(frozen=True)
class Diana(Exchange):
    """Compress the difference from a shift that learns the client's gradient.

        client   e_m = Q(g_m − h_m)    h_m += α·e_m
        server   g = h + mean e_m      h += α·mean e_m

    The differences, and with them the compression error, vanish as the run converges.
    Mishchenko, Gorbunov, Takáč & Richtárik 2019.
    """

    max_alpha: float = field(default=1.0, repr=False)
    uses_alpha = allows_absence = coordinatewise = True
    name = "diana"

    def shift(self, number: int, plan: Plan) -> str:
        """The name of the shift that serves the round with this number."""
        return "shift"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {self.shift(turn, plan): plan.dimension for turn in range(plan.rounds_per_epoch)}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return self.client_state(plan)

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(difference(g, state[self.shift(round.number, round.plan)]), round)

    def commit(self, state: State, sent: Payload, round: Round) -> None:
        sent.add_to(state[self.shift(round.number, round.plan)], round.lanes.alpha)

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        shift = state[self.shift(round.number, round.plan)]
        g = total(shift, round.for_all(mean))
        shift += product(mean, round.lanes.alpha)
        return g


@dataclass(frozen=True)
class DianaPerBatch(Diana):
    """DIANA with one shift for each batch, which removes the batches' variance too.

    Sadiev et al. 2024, Algorithm 2.
    """

    name = "diana-per-batch"
    coordinatewise = True
    cheaper = "a larger batch, or diana-rr-1s, which keeps one shift a client"

    def lacking_in(self, estimator: Estimator) -> str | None:
        if estimator.fixed_batches:
            return None
        return "batches that keep their rows. Use the shuffled-once estimator, or plain DIANA"

    def shift(self, number: int, plan: Plan) -> str:
        return f"shift{number % plan.rounds_per_epoch}"


@dataclass(frozen=True)
class DianaMirrored(Diana):
    """g is the mean of h_m + e_m over those who take part, so the server copies every h_m.

    Sadiev et al. 2024, Algorithm 6.
    """

    name = "diana-mirrored"
    cheaper = "diana-nastya, whose server keeps one shift"

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"mirror": len(plan.weights) * plan.dimension}

    def collect(self, state: State, sent: Payload, mean: Array, round: Round) -> None:
        mirror = state["mirror"].reshape(len(mean), -1, round.plan.dimension)
        shifts = mirror[:, sent.clients]
        mean += like(round.plan.weights[None, sent.clients], mean) @ shifts
        super().collect(state, sent, mean, round)
        self.commit({"shift": shifts}, sent, round)
        mirror[:, sent.clients] = shifts

    aggregate = Exchange.aggregate


@dataclass(frozen=True)
class Scaffold(Diana):
    """DIANA whose shifts also correct each local step, by h − h_m.

    Uncompressed, α is 1 and the shifts are the control variates of Karimireddy et al. 2020
    (option II). The model's update follows from theirs, so only one vector goes up.
    """

    announced = ("shift",)
    name = "scaffold"

    def lacking_in(self, estimator: Estimator) -> str | None:
        if isinstance(estimator, Local) and not estimator.tied:
            return None
        return "local steps to correct, with a local step of their own"

    def estimate(self, state: State, at: Callable[..., Array], x: Array, round: Round) -> Array:
        return at(x, correction=round.shared["shift"] - state["shift"])


@dataclass(frozen=True)
class Ef21(Exchange):
    """Error feedback, for any contractive C.

        client   e_m = C(g_m − h_m)    h_m += e_m
        server   h += mean e_m         g = h

    Richtárik, Sokolov & Fatkhullin 2021.
    """

    needs_unbiased = False
    allows_absence = coordinatewise = True
    name = "ef21"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"shift": plan.dimension}

    server_state = client_state

    def payloads(self, round: Round) -> Codec:
        return round.codec("uplink", compressor=round.plan.compressor.contractive)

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
    name = "marina"

    def __post_init__(self) -> None:
        if self.probability is not None:
            chance("The probability", self.probability)

    def lacking_in(self, estimator: Estimator) -> str | None:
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

    def payloads(self, round: Round) -> Codec:
        whole = self.in_full(round) and not round.plan.compressor.lossless
        return round.codec("uplink", compressor=FLOAT32 if whole else None)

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
