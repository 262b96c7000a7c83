"""Exchange rules: what a client sends, e_m, and what the server makes of it, g."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from thinwire.arrays import Array, State
from thinwire.compressors.message import Codec, Payload
from thinwire.methods.estimators import Estimator
from thinwire.methods.plan import Plan, Round


class Exchange(ABC):
    """A rule for both ends of the uplink. It needs no estimator and no server step.

    A client calls `propose`, which changes nothing, and `commit` once its payload has counted.
    Both ends then work with the decoded value, so they never drift apart.
    """

    uses_alpha = False
    needs_unbiased = True
    """Whether a biased compressor is refused."""
    allows_absence = False
    """Whether the rule is right when only some clients take part in a round."""
    announced: tuple[str, ...] = ()
    """The server's vectors that go out with the model. Clients see each as `server_NAME`."""

    def __str__(self) -> str:
        return type(self).__name__

    def objection(self, estimator: Estimator) -> str | None:
        """What the rule needs that `estimator` lacks."""
        return None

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

    def estimate(self, state: State, at: Callable[..., Array], x: Array, round: Round) -> Array:
        """Client: the g that `propose` gets. `at` evaluates this round's estimate at a point."""
        return at(x)

    @abstractmethod
    def propose(self, state: State, g: Array, round: Round) -> Payload:
        """Client: what to send for the estimates `g[lanes, clients, d]`."""

    def commit(self, state: State, sent: Payload, round: Round) -> None:  # noqa: B027
        """Client: update `state` with what was sent."""

    def collect(self, state: State, sent: Payload, mean: Array, round: Round) -> None:
        """Server: add some clients' w_m·e_m to `mean`."""
        sent.add_to(mean, round.plan.weights[sent.clients].reshape(1, -1, 1))

    @abstractmethod
    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        """Server: update `state` with `mean` = Σ w_m·e_m, and return g as `[lanes, 1, d]`."""


@dataclass(frozen=True)
class Direct(Exchange):
    """e_m = Q(g_m), and g = mean e_m."""

    allows_absence = True

    def __str__(self) -> str:
        return "direct"

    def propose(self, state: State, g: Array, round: Round) -> Payload:
        return self.compress(g, round)

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        return round.for_all(mean)
