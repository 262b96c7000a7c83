"""What all parties know without being told: the plan of a run, and which round it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import FLOAT64, Array, State, like
from thinwire.compressors import specs
from thinwire.compressors.base import Codec, Compressor
from thinwire.compressors.quantisers import FLOAT32
from thinwire.compressors.sparsifiers import RandK
from thinwire.errors import unknown
from thinwire.problems.base import LinearModel
from thinwire.randomness import EVERYONE, Draws

Hyperparameters: TypeAlias = Mapping[str, float]
"""The numbers of one lane, by name."""

SETUP = -1
"""The number of the exchange before round 0, in which a preconditioner is agreed."""


class Lanes:
    """Runs of one method that go side by side on the same random draws.

    Each hyperparameter is an attribute of shape `[lanes, 1, 1]`, with the type of `kind`.
    """

    def __init__(self, settings: Sequence[Hyperparameters], kind: Array = FLOAT64) -> None:
        self.settings = list(settings)
        for name in settings[0]:
            setattr(self, name, like([lane[name] for lane in settings], kind).reshape(-1, 1, 1))

    def __len__(self) -> int:
        return len(self.settings)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name == "settings":
            raise AttributeError(name)
        raise unknown("hyperparameter", name, self.settings[0])


@dataclass(frozen=True)
class Plan:
    """The sizes, the compressor and the seed that the two ends of an exchange agree on."""

    dimension: int
    weights: Array
    """`[clients]`: the weights w_m of all clients."""
    compressor: Compressor
    lanes: Lanes
    kind: Array
    """An empty array with the type and the device of the model."""
    seed: int = 0
    segment: int = 0
    """Tells the draws apart when pieces of one model are exchanged separately."""
    batches: int = 1
    """How many batches make a pass over a client's rows."""
    rounds_per_epoch: int = 1
    rounds: int = 1
    """The budget."""
    schedule: Callable[["Round"], float | Array] | None = None
    participation: int | None = None
    """How many clients take part in a round, if not all."""
    turns: int = 1
    """If the clients take turns, how many rounds it takes to hear from all."""
    floats: Compressor = FLOAT32
    """The form of a vector that is broadcast in full."""
    linear: LinearModel | None = None
    sparsifier: RandK | None = None
    """The compressor, if no more of a gradient is ever used than the places that it picks."""

    @cached_property
    def everyone(self) -> Array:
        return np.arange(len(self.weights))

    def participants(self, round: int) -> Array:
        """The clients that take part in a round, ascending: a uniform draw that all can repeat."""
        if self.participation is None or round == SETUP:
            return self.everyone
        if self.turns > 1:
            cycle, turn = divmod(round, self.turns)
            order = Draws(self.seed, "participation", cycle, self.everyone).keys().argsort()
            return np.sort(order[turn * self.participation :][: self.participation])
        draws = Draws(self.seed, "participation", round)
        return draws.subsets(len(self.weights), self.participation)[0].astype(np.int64)


@dataclass(slots=True)
class Round:
    """One round, as the `clients` that are being handled together see it."""

    plan: Plan
    number: int
    clients: Array
    shared: State = field(default_factory=dict)
    """What all parties hold alike, such as `copy`: the model as the clients know it."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What a part worked out while proposing, and wants again when it commits."""
    reports: dict[str, Any] = field(default_factory=dict)
    """On the server: what each report has yielded in this round, such as the `loss`."""
    _latest: Draws | None = None

    @property
    def lanes(self) -> Lanes:
        return self.plan.lanes

    @property
    def step(self) -> Array:
        """`[lanes, 1, 1]`: the step under the schedule."""
        plan = self.plan
        return plan.lanes.step if plan.schedule is None else plan.schedule(self) * plan.lanes.step

    @property
    def is_last_turn(self) -> bool:
        return (self.number + 1) % self.plan.turns == 0

    def of(self, clients: Array) -> "Round":
        """The same round, as other clients see it."""
        return Round(self.plan, self.number, clients, self.shared)

    def for_all(self, total: Array) -> Array:
        """From a sum over the round's participants, an unbiased estimate of that over all."""
        plan = self.plan
        if plan.participation is None or plan.turns > 1:
            return total
        return total * (len(plan.weights) / plan.participation)

    def codec(
        self, purpose: str, size: int | None = None, compressor: str | Compressor | None = None
    ) -> Codec:
        """How a payload goes up: by default d values, under the method's compressor."""
        plan = self.plan
        chosen = plan.compressor if compressor is None else specs.compressor(compressor)
        return Codec(chosen, size or plan.dimension, self.draws(purpose))

    def in_full(self, size: int) -> Codec:
        """How a vector is broadcast whole."""
        return Codec(self.plan.floats, size, self.shared_draws("downlink"))

    def draws(self, purpose: str) -> Draws:
        """Each client's own random numbers. The same purpose always gives the same ones."""
        if self._latest is None or self._latest.purpose != purpose:
            plan = self.plan
            self._latest = Draws(plan.seed, purpose, self.number, self.clients, plan.segment)
        return self._latest

    def shared_draws(self, purpose: str) -> Draws:
        """Random numbers that the server and all clients have in common."""
        return Draws(self.plan.seed, purpose, self.number, EVERYONE, self.plan.segment)

    def coin(self, purpose: str, probability: float) -> bool:
        """One toss that the server and all clients see alike."""
        return int(self.shared_draws(purpose).keys()[0]) < probability * 2**64
