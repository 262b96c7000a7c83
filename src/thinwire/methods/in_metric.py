"""What clients send to the quasi-Newton method, and in how many bits."""

import math
from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array, State
from thinwire.compressors.base import Codec, Compressor, Message, Payload
from thinwire.compressors.quantisers import FLOAT32
from thinwire.compressors.rotated import Rotated
from thinwire.methods.cohort import Cohort
from thinwire.methods.exchange import Exchange, LossReport
from thinwire.methods.metric import Metric, dot
from thinwire.methods.plan import Plan, Round

_ROTATED = {bits: Rotated(bits, shrunk=True) for bits in (2, 3, 4, 8)}
_FLOAT32_ERROR = 2.0**-22
"""Of a number whose root was rounded to float32, with room to spare."""


class Auto(Rotated):
    """Stands for the bits that `compressors` chooses."""

    def __str__(self) -> str:
        return "rotated:auto"


def compressors(round: Round) -> tuple[Compressor, Compressor]:
    """Up and down. In a short message, or from few clients, more bits cost little or do more."""
    plan = round.plan
    if plan.compressor.lossless:
        return plan.compressor, plan.compressor
    if plan.dimension <= 16 or round.shared["fine"].item():
        return _ROTATED[8], _ROTATED[8]
    if plan.dimension <= 64:
        return _ROTATED[4], _ROTATED[4]
    return _ROTATED[3 if round.shared["few"].item() else 2], _ROTATED[3]


def heading_of(shared: State) -> Array:
    """`[d]`: the unit vector of the step that is being tried, or zeros."""
    step = shared["step"][0, 0]
    return step / (math.sqrt(dot(step, step)) or 1)


def with_slope(vectors: Array, slopes: Array | float, heading: Array) -> Array:
    """`vectors` with `slopes` as their components along `heading`."""
    return vectors + (slopes - vectors @ heading[:, None]) * heading


@dataclass(frozen=True)
class RootLossReport(LossReport):
    """The change since the best point, so that a wild trial costs later ones no digits.

    Its signed root is sent, with which float32 holds the loss of any float32 target. How far the
    sum can be off goes in the round's notes, as `doubt`.
    """

    name = "loss"

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"shift": 1, "trial": 1}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return self.client_state(plan) | {"sum": 1, "doubt": 1}

    def propose(self, state: State, cohort: Cohort, x: Array, round: Round) -> Payload:
        change = cohort.everything(round).losses(x) - _at_best(state, round)
        return self.compress(np.sign(change) * np.sqrt(abs(change)), round)

    def commit(self, state: State, sent: Payload, round: Round) -> None:
        root = sent.decode()
        _advance(state, root * abs(root), round)

    def collect(self, state: State, sent: Payload, mean: Array, round: Round) -> None:
        root, weights = sent.decode(), round.plan.weights[sent.clients]
        state["sum"] += weights @ (root * abs(root))
        state["doubt"] += _FLOAT32_ERROR * weights @ (root * root)

    def aggregate(self, state: State, mean: Array, round: Round) -> Array:
        if round.is_last_turn:
            _advance(state, state["sum"], round)
            round.notes["doubt"] = state["doubt"].item()
            state["sum"][...] = state["doubt"][...] = 0
        return state["trial"]


@dataclass(frozen=True)
class InMetric(Exchange):
    """DIANA with α = 1, coded in the metric. The component along the step goes exactly.

    `trial` is the estimate of the gradient at the last point that was tried, and `shift` that at
    the best one before it.
    """

    name = "diana-in-metric"
    needs_unbiased = False
    takes_turns = True

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"shift": plan.dimension, "trial": plan.dimension}

    def server_state(self, plan: Plan) -> dict[str, int]:
        return self.client_state(plan) | {"sum": plan.dimension, "noise": 1}

    def payloads(self, round: Round) -> dict[str, Codec]:
        codecs = {"across": round.codec("uplink", compressor=compressors(round)[0])}
        if round.shared["step"].any() and not round.plan.compressor.lossless:
            codecs["along"] = round.codec("along", 1, FLOAT32)
        return codecs

    def propose(self, state: State, g: Array, round: Round) -> dict[str, Payload]:
        codecs, heading = self.payloads(round), heading_of(round.shared)
        change = Metric(round.shared).whiten(g - _at_best(state, round))
        if "along" not in codecs:
            return {"across": codecs["across"].encode(change)}
        along = change @ heading[:, None]
        change -= along * heading
        return {"across": codecs["across"].encode(change), "along": codecs["along"].encode(along)}

    def commit(self, state: State, sent: Message, round: Round) -> None:
        change = _joined({name: own.decode() for name, own in sent.items()}, round)
        _advance(state, Metric(round.shared).unwhiten(change), round)

    def collect(self, state: State, sent: Message, mean: dict[str, Array], round: Round) -> None:
        super().collect(state, sent, mean, round)
        across, weights = sent["across"].decode()[0], round.plan.weights[sent.clients]
        omega = sent["across"].codec.compressor.variance(round.plan.dimension)
        state["noise"] += omega * weights**2 @ np.vecdot(across, across)

    def aggregate(self, state: State, mean: dict[str, Array], round: Round) -> Array:
        """Once all have answered, the gradient in the metric. Its `noise` goes in the notes."""
        total = state["sum"] = state["sum"] + _joined(mean, round)
        if not round.is_last_turn:
            return total
        _advance(state, Metric(round.shared).unwhiten(total), round)
        round.notes["noise"] = state["noise"].item()
        state["sum"], state["noise"] = np.zeros_like(total), np.zeros_like(state["noise"])
        return Metric(round.shared).whiten(state["trial"])


def _at_best(state: State, round: Round) -> Array:
    return state["trial" if round.shared["accepted"].item() else "shift"]


def _joined(parts: dict[str, Array], round: Round) -> Array:
    if "along" not in parts:
        return parts["across"]
    return with_slope(parts["across"], parts["along"], heading_of(round.shared))


def _advance(state: State, change: Array, round: Round) -> None:
    state["shift"] = _at_best(state, round)
    state["trial"] = state["shift"] + change
