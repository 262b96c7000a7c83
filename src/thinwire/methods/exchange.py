"""Exchange rules: what a client sends, e_m, and what the server makes of it, g."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from thinwire.arrays import Array, State
from thinwire.compressors.message import Codec, Payload
from thinwire.methods.plan import Plan, Round


class Exchange(ABC):
    """A rule for both ends of the uplink. It needs no estimator and no server step.

    A client calls `propose`, which changes nothing, and `commit` once its payload has counted.
    Both ends then work with the decoded value, so they never drift apart.
    """

    uses_alpha = False
    needs_unbiased = True
    """Whether a biased compressor is refused."""

    def client_state(self, plan: Plan) -> dict[str, int]:
        """The name and length of each vector that a client keeps. They start at zero."""
        return {}

    def server_state(self, plan: Plan) -> dict[str, int]:
        """The same for the server."""
        return {}

    def codec(self, round: Round) -> Codec:
        return Codec(round.plan.compressor, round.plan.dimension, round.draws("uplink"))

    def compress(self, vectors: Array, round: Round) -> Payload:
        return self.codec(round).encode(vectors)

    @abstractmethod
    def propose(self, state: State, g: Array, round: Round) -> Payload:
        """Client: what to send for the estimates `g[lanes, clients, d]`."""

    def commit(self, state: State, sent: Payload, round: Round) -> None:  # noqa: B027
        """Client: update `state` with what was sent."""

    @abstractmethod
    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        """Server: update `state` with `mean` = Σ w_m·e_m, and return g as `[lanes, 1, d]`."""


@dataclass(frozen=True)
class Direct(Exchange):
    """e_m = Q(g_m), and g = mean e_m."""

    def __str__(self) -> str:
        return "direct"

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(g, round)

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        return mean


@dataclass(frozen=True)
class Diana(Exchange):
    """Compress the difference from a shift that learns the client's gradient.

        client   e_m = Q(g_m − h_m)    h_m += α·e_m
        server   g = h + mean e_m      h += α·mean e_m

    The differences, and with them the compression error, vanish as the run converges.
    Mishchenko, Gorbunov, Takáč & Richtárik 2019.
    """

    uses_alpha = True

    def __str__(self) -> str:
        return "DIANA"

    def shift(self, turn: int) -> str:
        """The name of the shift that serves this turn of an epoch."""
        return "shift"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {self.shift(turn): plan.dimension for turn in range(plan.rounds_per_epoch)}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return self.client_state(plan)

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(g - state[self.shift(round.turn)], round)

    def commit(self, state: State, sent: Payload, round: Round) -> None:
        sent.add_to(state[self.shift(round.turn)], round.lanes.alpha)

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        shift = state[self.shift(round.turn)]
        g = shift + mean
        shift += round.lanes.alpha * mean
        return g


@dataclass(frozen=True)
class DianaPerBatch(Diana):
    """DIANA with one shift for each batch, which removes the batches' variance too.

    Batches must keep their rows. Sadiev et al. 2024, Algorithm 2.
    """

    def __str__(self) -> str:
        return "DIANA per batch"

    def shift(self, turn: int) -> str:
        return f"shift{turn}"
