"""What travels: exchange rules and reports, which go up, and the downlink."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from thinwire.arrays import Array, State, difference, like, namespace
from thinwire.compressors.base import Codec, Codecs, Compressor, Message, Payload
from thinwire.compressors.quantisers import FLOAT32
from thinwire.errors import InputError, chance
from thinwire.methods.cohort import Cohort
from thinwire.methods.estimators import Estimator
from thinwire.methods.part import Hyperparameter, Part
from thinwire.methods.plan import Plan, Round

Sent = Payload | Mapping[str, Payload]


class Sender(Part, ABC):
    """A part with payloads that go up, and a rule for each end.

    A client proposes, which changes nothing, and commits once its message has counted. Both ends
    then work with the decoded value, so they never drift apart.

    If `payloads` gives one codec, the other methods deal in one payload and one mean. If it gives
    a dictionary, they deal in dictionaries with the same names.
    """

    allows_absence = False
    """Whether the rule is right when only some clients take part in a round."""

    def payloads(self, round: Round) -> Codec | Mapping[str, Codec]:
        """What each client sends in this round."""
        return round.codec("uplink")

    def compress(self, vectors: Array, round: Round, name: str | None = None) -> Payload:
        """`vectors[lanes, clients, size]` as the one payload, or as that with this name."""
        codec: Any = self.payloads(round)
        if name is not None and not isinstance(codec, Codec):
            codec = codec.get(name)
        if not isinstance(codec, Codec):
            raise InputError(f"{self}.payloads declares no payload with the name {name!r}.")
        return codec.encode(vectors)

    def commit(self, state: State, sent: Any, round: Round) -> None:
        """Client: update `state` with what was sent."""

    def collect(self, state: State, sent: Any, mean: Any, round: Round) -> None:
        """Server: add some clients' w_m·e_m to `mean`."""
        sent.add_to(mean, round.plan.weights.take(sent.clients).reshape(1, -1, 1))

    def aggregate(self, state: State, mean: Any, round: Round) -> Any:
        """Server: update `state` with `mean` = Σ w_m·e_m, and return what that tells."""
        return round.for_all(mean)


class Exchange(Sender):
    """How the estimates g_m travel. `aggregate` returns g, as `[lanes, 1, d]`."""

    uses_alpha = False
    """Whether it has `round.lanes.alpha`, the rate at which shifts learn."""
    max_alpha = 1.0
    """By default alpha is this or 1/(1 + ω), whichever is less."""
    needs_unbiased = True
    """Whether a biased compressor is refused."""
    takes_turns = False
    """Whether, under partial participation, the server waits until all have had their turn."""

    def hyperparameters(self) -> Mapping[str, float | Hyperparameter]:
        alpha = Hyperparameter(
            lambda method, shape: self.alpha_for(method.compressor.variance(shape.dimension)),
            chance,
        )
        return {"alpha": alpha} if self.uses_alpha else {}

    def alpha_for(self, omega: float) -> float:
        return min(self.max_alpha, 1 / (1 + omega))

    def lacking_in(self, estimator: Estimator) -> str | None:
        """What the rule needs and `estimator` does not offer, in words."""
        return None

    def estimate(self, state: State, at: Callable[..., Array], x: Array, round: Round) -> Array:
        """Client: the g that `propose` gets. `at` evaluates this round's estimate at a point."""
        return at(x)

    @abstractmethod
    def propose(self, state: State, g: Array, round: Round) -> Sent:
        """Client: what to send for the estimates `g[lanes, clients, d]`."""


@dataclass(frozen=True)
class Direct(Exchange):
    """Compress the estimate itself: e_m = Q(g_m), and g = mean e_m."""

    name = "direct"
    allows_absence = coordinatewise = True

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(g, round)


class Report(Sender):
    """Something else that the clients measure and send. It arrives in `round.reports[str(it)]`."""

    @abstractmethod
    def propose(self, state: State, cohort: Cohort, x: Array, round: Round) -> Sent:
        """Client: what to send of its rows at the model `x`."""


@dataclass(frozen=True)
class LossReport(Report):
    """f at the clients' copy of the model, in 4 bytes.

    Each client sends how its loss has changed, which keeps digits that float32 would round off.
    """

    name = "loss"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"loss": 1}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return self.client_state(plan)

    def payloads(self, round: Round) -> Codec:
        return round.codec("loss", 1, FLOAT32)

    def propose(self, state: State, cohort: Cohort, x: Array, round: Round) -> Payload:
        return self.compress(cohort.everything(round).losses(x) - state["loss"], round)

    def commit(self, state: State, sent: Payload, round: Round) -> None:
        sent.add_to(state["loss"])

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        state["loss"] = state["loss"] + mean
        return state["loss"]


@dataclass(frozen=True)
class Downlink(Part):
    """The server sends x in full, or C(x − y) for a contractive C, which everyone adds to y.

    What C leaves out stays in x − y and goes out later. This is EF21-P, of Gruntkowska, Tyurin &
    Richtárik 2023. Its state on the server is the model `x`, and y is the shared `copy`.
    """

    compressor: Compressor = field(default=FLOAT32, repr=False)

    def __str__(self) -> str:
        return str(self.compressor)

    def broadcasts(self, round: Round) -> Codecs:
        return Codecs(model=self._codec(round))

    def announce(self, state: State, round: Round) -> Message:
        x = state["x"]
        vector = x if self.compressor.lossless else difference(x, round.shared["copy"])
        return Message(model=self._codec(round).encode(vector))

    def receive(self, sent: Message, round: Round) -> None:
        copy: Any = sent["model"].decode(round.plan.kind)
        if not self.compressor.lossless:
            # In float32, y can be sent in full, exactly, to a client that has fallen behind.
            copy += round.shared["copy"]
            xp = namespace(copy)
            copy = like(xp.asarray(copy, dtype=xp.float32), copy)
        round.shared["copy"] = copy

    def _codec(self, round: Round) -> Codec:
        draws = round.shared_draws("downlink")
        return Codec(self.compressor.contractive, round.plan.dimension, draws)
