"""The downlink: how the clients' copy y of the model follows the server's x."""

from dataclasses import dataclass

from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.compressors.message import Codec, Payload
from thinwire.methods.plan import Round


@dataclass(frozen=True)
class Downlink:
    """The server broadcasts x in full."""

    compressor: Compressor

    def codec(self, round: Round) -> Codec:
        return Codec(self.compressor, round.plan.dimension, round.shared_draws("downlink"))

    def propose(self, x: Array, round: Round) -> Payload:
        return self.codec(round).encode(x)

    def follow(self, copy: Array, sent: Payload) -> Array:
        """The copy once `sent` has arrived."""
        return sent.decode()
