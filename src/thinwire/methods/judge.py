"""How the quasi-Newton server judges a point that was tried."""

import math
from typing import NamedTuple

import numpy as np

from thinwire.arrays import Array
from thinwire.methods.in_metric import compressors, heading_of
from thinwire.methods.plan import Round

ACCEPTED, FINE, FEW = 1, 2, 4
"""The flags: the point is the best so far; send 8 bits; a few clients have most of the weight."""

MEMORY = ("count", "first", "least", "doubt", "length", "failures", "hard", "idle")
"""The numbers that the server keeps from one point to the next."""

_STEEP, _FLAT = 6.0, 1 / 16
"""A curvature that far off the model's shows a problem that needs 8 bits."""
_MOST_FAILURES = 12
_ROUNDING = 1e-15
"""The share of the loss that is lost in its own rounding."""


class Verdict(NamedTuple):
    """It travels as four bfloat16 numbers."""

    slope: float
    """Of f along the step, at the point."""
    curvature: float
    """Along the step, over the model's; 0 if nothing was learnt. At first, along any direction."""
    length: float
    """Of the next step, as a share of Newton's. At 0 the best point is measured again."""
    flags: float


class Judge:
    """Gradients and steps are in the metric. It updates `memory`."""

    def __init__(self, memory: dict[str, float], g: Array, round: Round) -> None:
        self.memory, self.round = memory, round
        self.g, self.old = g[0, 0], round.shared["gradient"][0, 0]
        self.step, self.change = round.shared["step"][0, 0], self.g - self.old
        self.loss, self.noise = round.reports["loss"].item(), round.notes["noise"]
        self.rise = self.loss - memory["least"]
        self.rounding = _ROUNDING * abs(self.loss) + round.notes["doubt"] + memory["doubt"]
        self.left = math.inf
        """What the model says is still to gain, if the point is the best and clearly seen."""

    def verdict(self, *, fine: bool) -> Verdict:
        memory, is_first = self.memory, not self.memory["count"]
        moved, was_hard = bool(self.step.any()) and not is_first, memory["hard"]
        accepted = not moved or self.rise <= self.rounding < math.inf
        curvature = self._curvature() if moved else 0.0
        if is_first:
            memory["first"], memory["length"] = self.loss, 1.0
            curvature = 0.0 if self.old.any() else self._first_curvature()
            memory["hard"] = memory["hard"] or fine
        elif moved:
            self._take_note(accepted, curvature)
        if accepted:
            memory["least"], memory["doubt"] = self.loss, self.round.notes["doubt"]
        memory["count"] += 1

        blurred = self._is_blurred(accepted)
        if accepted and not blurred:
            self.left = self.g @ self.g / 2 / min(curvature or 1, 1)
        memory["failures"] += blurred and not moved
        is_lost = memory["failures"] >= _MOST_FAILURES
        memory["idle"] = memory["idle"] or is_lost or self.left <= 1e-3 * _ROUNDING * abs(self.loss)
        # What was learnt from coarse messages would be magnified from here on.
        again = blurred or (memory["hard"] and not was_hard and self._is_coarse())
        weights = self.round.plan.weights
        flags = ACCEPTED * accepted + FINE * bool(memory["hard"] or blurred)
        return Verdict(
            self.g @ heading_of(self.round.shared),
            curvature,
            0.0 if again or memory["idle"] else memory["length"],
            flags + FEW * bool(weights @ weights > 0.3),
        )

    def _take_note(self, accepted: bool, curvature: float) -> None:
        memory = self.memory
        overshot = not accepted and (curvature > _STEEP or memory["failures"] > 0)
        memory["hard"] = memory["hard"] or 0 < curvature < _FLAT or overshot
        memory["length"] = 1.0 if accepted else memory["length"] * self._shortening(curvature)
        memory["failures"] = 0 if self.rise < -self.rounding else memory["failures"] + 1

    def _first_curvature(self) -> float:
        """The bound on the loss's, unless the loss would then fall below zero."""
        linear = self.round.plan.linear
        usual = linear.loss.curvature_bound if linear else 1.0
        steepest = self.g @ self.g / (2 * abs(self.loss)) if self.loss else 0.0
        self.memory["hard"] = steepest > 10 * usual
        return max(usual, steepest)

    def _curvature(self) -> float:
        """From the loss's change and the exact slope, which compression does not blur."""
        if self.noise > self.change @ self.change / 2:
            return 0.0
        bend = 2 * (self.step @ self.g - self.rise)
        if abs(bend) < 1e2 * self.rounding:
            bend = self.step @ self.change
        return max(float(bend / (self.step @ self.step)), 0.0)

    def _shortening(self, curvature: float) -> float:
        """To the lowest point of the parabola along the step."""
        bend = curvature * (self.step @ self.step)
        return float(np.clip(1 - self.step @ self.g / bend, 0.1, 0.5)) if bend else 0.5

    def _is_blurred(self, accepted: bool) -> bool:
        """Whether the gradient at the best point is lost in compression's noise."""
        change = self.change
        if not accepted:
            return bool(self.noise > change @ change / 2)
        across = change @ change - (change @ heading_of(self.round.shared)) ** 2
        down = compressors(self.round)[1].variance(len(change)) * across
        return bool(self.noise + down > self.g @ self.g / 2)

    def _is_coarse(self) -> bool:
        return compressors(self.round)[0].variance(len(self.g)) > 1e-3
