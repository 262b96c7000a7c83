"""Preconditioners: changes of variables x = P·z, agreed once before round 0."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from thinwire.arrays import Array, State, empty
from thinwire.compressors.base import Codec, Codecs, Message
from thinwire.compressors.quantisers import BFloat16
from thinwire.jit import summing_kernel
from thinwire.methods.cohort import Cohort
from thinwire.methods.exchange import Report
from thinwire.methods.plan import Plan, Round
from thinwire.problems.linear.problem import LinearProblem

MEAN_LENGTH = 0.5
"""What the mean row is shrunk to: about the deviation of a 0/1 column."""


@dataclass(frozen=True)
class Preconditioner(Report):
    """The identity, which sends nothing. Clients compute at x, and all other parts see only z."""

    name = "none"
    coordinatewise = True

    def to_model(self, z: Array, shared: State) -> Array:
        return z

    def from_model(self, gradient: Array, shared: State) -> Array:
        """The gradient in z, given that in x."""
        return gradient

    def model_gradient(self, gradient: Array, shared: State) -> Array:
        """The inverse of `from_model`, for one vector."""
        return gradient

    def payloads(self, round: Round) -> Any:
        return {}

    def propose(self, state: State, cohort: Cohort, x: Array, round: Round) -> Any:
        return {}


@dataclass(frozen=True)
class ColumnScaling(Preconditioner):
    """P = scale·(I − u·uᵀ), for each output's weights in a linear model.

    `scale` evens out the columns' units. Columns that are not centred, as sparse ones never are,
    also make the loss far steeper along the mean row than across it, and u takes that away. Each
    column's mean and the size of its non-zero values travel as bfloat16, both ways.
    """

    width: int
    name = "column scaling"

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"columns": 2 * self.width}

    def shared_state(self, plan: Plan) -> dict[str, int]:
        return {"scale": self.width, "u": self.width}

    def payloads(self, round: Round) -> Any:
        return round.codec("columns", 2 * self.width, BFloat16())

    def propose(self, state: State, cohort: Cohort, x: Array, round: Round) -> Any:
        assert isinstance(cohort.problem, LinearProblem)
        columns = cohort.problem.column_summaries[cohort.clients].reshape(1, -1, 2 * self.width)
        return self.compress(columns.repeat(len(x), axis=0), round)

    def collect(self, state: State, sent: Any, mean: Array, round: Round) -> None:
        super().collect(state, sent, mean, round)
        state["columns"] = np.maximum(state["columns"], sent.decode().max(axis=1, keepdims=True))

    def aggregate(self, state: State, mean: Array, round: Round) -> None:
        state["columns"][..., : self.width] = mean[..., : self.width]

    def broadcasts(self, round: Round) -> Codecs:
        return Codecs(columns=Codec(BFloat16(), 2 * self.width, round.shared_draws("columns")))

    def announce(self, state: State, round: Round) -> Message:
        return Message(columns=self.broadcasts(round)["columns"].encode(state["columns"]))

    def receive(self, sent: Message, round: Round) -> None:
        assert round.plan.linear is not None
        mean, magnitude = sent["columns"].decode()[0].reshape(2, -1)
        scale = (np.where(magnitude > 0, magnitude, 1) ** 2 + round.plan.linear.ridges) ** -0.5
        length = max(float(np.linalg.norm(scale * mean)), MEAN_LENGTH)
        round.shared["scale"][...] = scale
        round.shared["u"][...] = scale * mean / length * np.sqrt(1 - MEAN_LENGTH / length)

    def to_model(self, z: Array, shared: State) -> Array:
        scale, u = shared["scale"][0, 0], shared["u"][0, 0]
        return _times(z, scale, u, scale * u)

    def from_model(self, gradient: Array, shared: State) -> Array:
        scale, u = shared["scale"][0, 0], shared["u"][0, 0]
        return _times(gradient, scale, scale * u, u)

    def model_gradient(self, gradient: Array, shared: State) -> Array:
        rows, u = gradient.reshape(-1, self.width), shared["u"][0, 0]
        return ((rows + np.outer(rows @ u, u) / (1 - u @ u)) / shared["scale"][0]).ravel()


def _times(vectors: Array, scale: Array, along: Array, away: Array) -> Array:
    out, rows = empty(vectors.shape, np.float64), (-1, len(scale))
    _scale_less_rank_one(vectors.reshape(rows), scale, along, away, out.reshape(rows))
    return out


@summing_kernel
def _scale_less_rank_one(rows: Array, scale: Array, along: Array, away: Array, out: Array) -> None:
    for row in range(len(rows)):
        overlap = 0.0
        for i in range(len(scale)):
            overlap += rows[row, i] * along[i]
        for i in range(len(scale)):
            out[row, i] = scale[i] * rows[row, i] - overlap * away[i]
