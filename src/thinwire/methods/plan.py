"""What all parties know without being told: the plan of a run, and which round it is."""

from dataclasses import dataclass

from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.methods.lanes import Lanes
from thinwire.randomness import EVERYONE, Draws


@dataclass(frozen=True)
class Plan:
    dimension: int
    weights: Array
    """`[clients]`: the weights w_m of all clients."""
    compressor: Compressor
    lanes: Lanes
    seed: int = 0
    rounds_per_epoch: int = 1
    rounds: int = 1
    """The budget."""
    segment: int = 0
    """Tells the draws apart when pieces of one model are exchanged separately."""


@dataclass(slots=True)
class Round:
    """One round, as the `clients` that are being handled together see it."""

    plan: Plan
    number: int
    clients: Array

    @property
    def lanes(self) -> Lanes:
        return self.plan.lanes

    @property
    def turn(self) -> int:
        """The round's place in its epoch."""
        return self.number % self.plan.rounds_per_epoch

    def draws(self, purpose: str) -> Draws:
        """Each client's own random numbers. The same purpose always gives the same ones."""
        return Draws(self.plan.seed, purpose, self.number, self.clients, self.plan.segment)

    def shared_draws(self, purpose: str) -> Draws:
        """Random numbers that the server and all clients have in common."""
        return Draws(self.plan.seed, purpose, self.number, EVERYONE, self.plan.segment)
