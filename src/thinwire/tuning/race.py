"""Racing the lanes of a search against each other, and dropping those that cannot win."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from thinwire.arrays import Array, on_host
from thinwire.engines.driver import Referee
from thinwire.methods.plan import Plan
from thinwire.results.history import Reading

_WARM_UP = 128
"""Epochs in which the step that will be best can still look like the worst."""


class Race:
    """Heats run one after the other, each against the best that any has done so far.

    Lanes are judged at epochs 2, 4, 8, …, on their mean loss since the last such epoch.
    """

    def __init__(self) -> None:
        self.finish: float = math.inf
        """The round in which a lane first converged. No other need go further."""
        self._leaders: dict[int, tuple[float, float]] = {}
        """At each judgement, the least mean loss and the step that had it."""
        self._seen: dict[tuple[int, float], list[tuple[float, float]]] = defaultdict(list)
        """At each judgement and for each step, the local steps and their mean losses."""

    def referee(self, plan: Plan) -> Referee:
        steps, local = (on_host(own).ravel() for own in (plan.lanes.step, plan.lanes.local_step))
        sums, earlier = np.zeros(len(steps)), np.full(len(steps), np.inf)
        warm_up = max(_WARM_UP, 8 * plan.compressor.variance(plan.dimension))  # Shifts must learn.

        def judge(reading: Reading, lanes: Array, converged: Array) -> Array:
            if converged.any():
                self.finish = min(self.finish, reading.rounds)
            dropped, epoch = np.full(len(lanes), reading.rounds >= self.finish), int(reading.epochs)
            if epoch < 2:
                return dropped
            sums[lanes] += reading.loss
            if epoch.bit_count() == 1:
                means = np.nan_to_num(sums[lanes] / (epoch // 2), nan=np.inf, posinf=np.inf)
                left = min(plan.rounds, self.finish) / reading.rounds
                slow, stuck = self._hopeless(epoch, steps[lanes], means, earlier[lanes], left)
                dropped |= slow | (stuck & (epoch >= warm_up))
                if epoch >= _WARM_UP // 8 and local.any():
                    dropped |= self._twins(epoch, steps[lanes], local[lanes], means, earlier[lanes])
                sums[lanes], earlier[lanes] = 0, means
            return dropped

        return judge

    def _twins(self, epoch: int, steps: Array, local: Array, means: Array, earlier: Array) -> Array:
        """Small local steps all act alike, and of those the smallest drifts least."""
        for step, own, mean in zip(steps, local, means, strict=True):
            self._seen[epoch, step].append((own, mean))
        lanes = zip(steps, local, means, abs(earlier - means) / 20, strict=True)
        return np.array(
            [
                any(
                    other < own and abs(loss - mean) <= near
                    for other, loss in self._seen[epoch, step]
                )
                for step, own, mean, near in lanes
            ]
        )

    def _hopeless(
        self, epoch: int, steps: Array, means: Array, earlier: Array, left: float
    ) -> Sequence[Array]:
        """`left` is the whole race over what has been run."""
        own = (float(means.min()), float(steps[means.argmin()]))
        least, step = self._leaders[epoch] = min(own, self._leaders.get(epoch, own))
        # Even at the end, these will have travelled less far than the leader already has.
        slow = steps * left * 2 <= step
        # The two means lie 3/8 of the epochs apart, and no loss falls faster than a straight line.
        reach = (earlier - means).clip(0) * (left - 0.75) / 0.375
        # A larger step often thrashes for a while, and then overtakes.
        protected = (steps > step) & ((steps <= 2 * step) | (means < earlier))
        return slow, (means - reach > least) & ~protected
