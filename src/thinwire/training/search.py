"""Finding the step at which a method does best, by racing lanes against each other."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from thinwire.arrays import Array
from thinwire.engines.driver import Referee, Watcher
from thinwire.errors import InputError
from thinwire.methods.plan import Hyperparameters, Plan
from thinwire.results.history import Reading
from thinwire.results.result import Result, Trial, rank
from thinwire.training.job import Job
from thinwire.training.workers import MOST_LANES


@dataclass(frozen=True)
class Choice:
    """The numbers that a run uses, and where they came from."""

    setting: Hyperparameters
    step_rule: str
    bytes_tuning: float | None = None
    trials: tuple[Trial, ...] = ()

    def credited(self, result: Result) -> Result:
        return replace(result, **{n: v for n, v in vars(self).items() if n != "setting"})


def needs_search(job: Job, setting: Hyperparameters) -> bool:
    """Whether the setting leaves open a number that has no default."""
    return any(
        own.default is None and n not in setting for n, own in job.method.hyperparameters.items()
    )


def choose(job: Job, setting: Hyperparameters, rule: str, watch: Watcher | None = None) -> Choice:
    """Fill in what `setting` leaves open. `rule` says where the rest came from."""
    if needs_search(job, setting):
        return choice_of(search(job, setting, watch), job)
    if "step" in setting:
        return Choice(setting, rule)
    return Choice(setting, job.method.server.step_rule, 0.0)


def choice_of(best: Result, job: Job) -> Choice:
    setting = {name: best.hyperparameters[name] for name in job.method.hyperparameters}
    return Choice(setting, best.step_rule, best.bytes_tuning, tuple(best.trials))


def search(
    job: Job,
    setting: Hyperparameters,
    watch: Watcher | None = None,
    grids: Mapping[str, Sequence[float]] | None = None,
    widenings: int = 4,
) -> Result:
    """The best run over the numbers that `setting` leaves open, with the others as its trials.

    A grid whose best point lies on an edge grows by half at that end, for as long as that helps.
    """
    axes = {name: sorted(values) for name, values in (grids or _first_grids(job, setting)).items()}
    growth = {name: max(1, len(values) // 2) for name, values in axes.items()}
    race, runs = Race(), dict[tuple[float, ...], Result]()
    before = (math.nan, math.nan)
    for _ in range(1 + widenings):
        new = [point for point in product(*axes.values()) if point not in runs]
        if not new:
            break
        lanes = [{**setting, **dict(zip(axes, point, strict=True))} for point in new]
        heats = -(-len(new) // min(job.most_lanes(lanes), MOST_LANES))
        for i in range(heats):
            results = job.run(lanes[i::heats], watch, race.referee(job.plan(lanes[i::heats])))
            runs.update(zip(new[i::heats], results, strict=True))
        best = min(runs.values(), key=_standing)
        if best.status != "diverged" and np.allclose(_standing(best)[:2], before, 1e-7, 0):
            break
        before = _standing(best)[:2]
        for name, values in axes.items():
            axes[name] = _widened(name, values, best, growth[name])
    return won_against(best, list(runs.values()))


def won_against(best: Result, runs: Sequence[Result]) -> Result:
    trials = [Trial(*(getattr(run, name) for name in Trial._fields)) for run in runs]
    spent = sum(run.bytes_total for run in runs)
    return replace(best, step_rule="search", bytes_tuning=spent, trials=trials)


def _first_grids(job: Job, setting: Hyperparameters) -> dict[str, Sequence[float]]:
    grids = {}
    for name, own in job.method.hyperparameters.items():
        if name not in setting and own.candidates is not None:
            grids[name] = own.candidates(job.method, job.problem)
        elif name not in setting and own.default is None:
            raise InputError(f"{job.method.name} needs a value for {name}.")
    return grids


def _widened(name: str, values: list[float], best: Result, count: int) -> list[float]:
    ratio, own = values[1] / values[0] if len(values) > 1 else 2, best.hyperparameters[name]
    if own == values[0] or best.status == "diverged":
        return [values[0] / ratio**i for i in range(count, 0, -1)] + values
    if own == values[-1] and best.rounds:
        return values + [own * ratio**i for i in range(1, count + 1)]
    return values


def _standing(run: Result) -> tuple[int, float, float]:
    """As `rank`, but one lucky last reading does not win. Of diverged runs, the gentlest leads."""
    place, first, second = rank(run)
    if run.status == "budget":
        losses = run.trace["loss"]
        first = float(np.median(losses[-1 - len(losses) // 50 :]))
    return place, (run.step or 0.0) if run.status == "diverged" else first, second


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
        settings = plan.lanes.settings
        steps, local = (np.array([s.get(n, 0.0) for s in settings]) for n in ("step", "local_step"))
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
        twins = np.zeros(len(steps), bool)
        for i, near in enumerate(abs(earlier - means) / 20):
            seen = self._seen[epoch, steps[i]]
            twins[i] = any(own < local[i] and abs(loss - means[i]) <= near for own, loss in seen)
        return twins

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
