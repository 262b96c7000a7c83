"""The downlink: how the clients' copy y of the model follows the server's x."""

from dataclasses import dataclass

from thinwire.arrays import Array, State, difference, like, namespace
from thinwire.compressors.base import Compressor
from thinwire.compressors.floats import FLOAT32
from thinwire.compressors.message import Codec, Payload
from thinwire.methods.plan import Round


@dataclass(frozen=True)
class Downlink:
    """The server sends x in full, or C(x − y) for a contractive C, which everyone adds to y.

    What C leaves out stays in x − y and goes out later. This is EF21-P, of Gruntkowska, Tyurin &
    Richtárik 2023. Server and clients keep the same state, and gradients are taken at y.
    """

    compressor: Compressor

    def __str__(self) -> str:
        return str(self.compressor)

    def start(self, x: Array) -> State:
        return {"copy": x}

    def codec(self, round: Round) -> Codec:
        draws = round.shared_draws("downlink")
        return Codec(self.compressor.contractive, round.plan.dimension, draws)

    def in_full(self, size: int, round: Round) -> Codec:
        """For a vector that goes out whole."""
        floats = self.compressor if self.compressor.lossless else FLOAT32
        return Codec(floats, size, round.shared_draws("downlink"))

    def propose(self, state: State, x: Array, round: Round) -> Payload:
        return self.codec(round).encode(
            x if self.compressor.lossless else difference(x, state["copy"])
        )

    def commit(self, state: State, sent: Payload) -> None:
        copy = sent.decode(state["copy"])
        if not self.compressor.lossless:
            # In float32, y can be sent in full, exactly, to a client that has fallen behind.
            copy += state["copy"]
            xp = namespace(copy)
            copy = like(xp.asarray(copy, dtype=xp.float32), copy)
        state["copy"] = copy
