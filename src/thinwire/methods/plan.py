"""What all parties know without being told: the plan of a run, and which round it is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.compressors.sparsifiers import RandK
from thinwire.methods.frame import Frame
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
    batches: int = 1
    """How many batches make a pass over a client's rows."""
    rounds_per_epoch: int = 1
    rounds: int = 1
    """The budget."""
    schedule: Callable[["Round"], float | Array] = lambda round: 1.0
    participation: int | None = None
    """How many clients take part in a round, if not all."""
    segment: int = 0
    """Tells the draws apart when pieces of one model are exchanged separately."""
    reports_loss: bool = False
    """Whether each client also sends its loss."""
    frame: Frame | None = None
    sparing: RandK | None = None
    """The compressor, if no more of a gradient is ever used than the places that it picks."""

    @cached_property
    def everyone(self) -> Array:
        return np.arange(len(self.weights))

    def participants(self, round: int) -> Array:
        """The clients that take part in a round, ascending: a uniform draw that all can repeat."""
        if self.participation is None:
            return self.everyone
        draws = Draws(self.seed, "participation", round)
        return draws.subsets(len(self.weights), self.participation)[0].astype(np.int64)


@dataclass(slots=True)
class Round:
    """One round, as the `clients` that are being handled together see it."""

    plan: Plan
    number: int
    clients: Array
    notes: dict[str, Any] = field(default_factory=dict)
    """What a part worked out while proposing, and wants again when it commits."""

    @property
    def lanes(self) -> Lanes:
        return self.plan.lanes

    @property
    def step(self) -> Array:
        """`[lanes, 1, 1]`: the step under the schedule."""
        factor, step = self.plan.schedule(self), self.plan.lanes.step
        return step if type(factor) is float and factor == 1 else factor * step

    @property
    def turn(self) -> int:
        """The round's place in its epoch."""
        return self.number % self.plan.rounds_per_epoch

    def for_all(self, total: Array) -> Array:
        """From a sum over the round's participants, an unbiased estimate of that over all."""
        plan = self.plan
        return total * (len(plan.weights) / plan.participation) if plan.participation else total

    def draws(self, purpose: str) -> Draws:
        """Each client's own random numbers. The same purpose always gives the same ones."""
        return Draws(self.plan.seed, purpose, self.number, self.clients, self.plan.segment)

    def shared_draws(self, purpose: str) -> Draws:
        """Random numbers that the server and all clients have in common."""
        return Draws(self.plan.seed, purpose, self.number, EVERYONE, self.plan.segment)

    def coin(self, purpose: str, probability: float) -> bool:
        """One toss that the server and all clients see alike."""
        return int(self.shared_draws(purpose).keys()[0]) < probability * 2**64
