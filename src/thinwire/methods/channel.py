"""A channel: an exchange rule and a compressor, for vectors that someone else's loop makes."""

from collections.abc import Callable, Sequence

import numpy as np

from thinwire.arrays import Array, State, product, zeros
from thinwire.compressors.base import Compressor, Payload
from thinwire.methods.exchange import Exchange
from thinwire.methods.plan import Lanes, Plan, Round

Commit = Callable[[], None]


class Channel:
    """Both ends of an exchange rule, among equal senders of `[1, 1, size]` vectors.

    It holds no state: the caller keeps what `sender_state` and `receiver_state` give. Nothing
    changes until the commits that it returns are made.
    """

    def __init__(
        self,
        exchange: Exchange,
        compressor: Compressor,
        size: int,
        kind: Array,
        senders: int = 1,
        seed: int = 0,
        segment: int = 0,
    ) -> None:
        self.exchange, self.nbytes = exchange, compressor.nbytes(size)
        lanes = Lanes([{"alpha": exchange.alpha_for(compressor.variance(size))}], kind)
        weights = np.full(senders, 1 / senders)
        self.plan = Plan(size, weights, compressor, lanes, kind, seed, segment)

    def sender_state(self) -> State:
        return self._zeros(self.exchange.client_state(self.plan))

    def receiver_state(self) -> State:
        return self._zeros(self.exchange.server_state(self.plan))

    def propose(self, state: State, g: Array, step: int, sender: int = 0) -> tuple[Payload, Commit]:
        round = Round(self.plan, step, np.array([sender]))
        payload = self.exchange.propose(state, g, round)
        assert isinstance(payload, Payload)
        return payload, lambda: self.commit(state, payload, step)

    def commit(self, state: State, payload: Payload, step: int) -> None:
        """Update a sender's state, or a receiver's mirror of it."""
        self.exchange.commit(state, payload, Round(self.plan, step, payload.clients))

    def unpack(self, data: bytes | Array, step: int, sender: int = 0) -> Payload:
        codec = self.exchange.payloads(Round(self.plan, step, np.array([sender])))
        return codec.unpack(data)  # type: ignore[union-attr]

    def aggregate(
        self, state: State, payloads: Sequence[Payload], step: int
    ) -> tuple[Array, Commit]:
        """The estimate of the senders' mean."""
        round = Round(self.plan, step, self.plan.everyone)
        after: State = {name: product(shift, 1) for name, shift in state.items()}
        mean = zeros((1, 1, self.plan.dimension), self.plan.kind)
        for payload in payloads:
            self.exchange.collect(after, payload, mean, round)
        return self.exchange.aggregate(after, mean, round), lambda: state.update(after)

    def _zeros(self, lengths: dict[str, int]) -> State:
        return {name: zeros((1, 1, length), self.plan.kind) for name, length in lengths.items()}
