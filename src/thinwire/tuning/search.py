"""Finding the step, and the local step, at which a method does best."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from thinwire.engines.driver import Watcher
from thinwire.methods.lanes import Setting
from thinwire.results.result import Result, Trial, rank
from thinwire.tuning.job import Job
from thinwire.tuning.race import Race
from thinwire.tuning.sweeps import MOST_LANES

_EXPONENTS = range(-10, 6)
"""The first steps to be tried are these powers of two times about 1/L."""
_LOCAL_EXPONENTS = range(-6, 4, 3)
"""The same for the local step, times about 1/(L·steps a round)."""


@dataclass(frozen=True)
class Choice:
    """The numbers that a run uses, and where they came from."""

    setting: Setting
    step_rule: str
    bytes_tuning: float | None = None
    trials: tuple[Trial, ...] = ()

    def credited(self, result: Result) -> Result:
        return replace(result, **{n: v for n, v in vars(self).items() if n != "setting"})


def choose(job: Job, setting: Setting, rule: str, watch: Watcher | None = None) -> Choice:
    """Fill in what `setting` leaves open. `rule` says where the rest came from."""
    if job.method.tunes_itself:
        return Choice(setting, "adaptive", 0.0)
    if setting.step is not None:
        return Choice(setting, rule)
    if job.method.usual.step is not None:
        return Choice(replace(setting, step=job.method.usual.step), "recipe")
    return choice_of(search(job, setting, watch), setting)


def choice_of(best: Result, setting: Setting) -> Choice:
    setting = replace(setting, step=best.step, local_step=best.local_step)
    return Choice(setting, best.step_rule, best.bytes_tuning, tuple(best.trials))


def search(
    job: Job,
    setting: Setting,
    watch: Watcher | None = None,
    grids: Mapping[str, Sequence[float]] | None = None,
    widenings: int = 4,
) -> Result:
    """The best run over the numbers that `setting` leaves open, with the others as its trials.

    A grid whose best point lies on an edge grows by half at that end, for as long as that helps.
    """
    axes = {name: sorted(values) for name, values in (grids or _first_grids(job, setting)).items()}
    growth = {name: max(1, len(values) // 2) for name, values in axes.items()}
    race, runs = Race(), dict[Setting, Result]()
    before = (math.nan, math.nan)
    for _ in range(1 + widenings):
        points = (dict(zip(axes, point, strict=True)) for point in product(*axes.values()))
        new = [one for point in points if (one := replace(setting, **point)) not in runs]
        if not new:
            break
        heats = -(-len(new) // min(job.room(new), MOST_LANES))
        for heat in (new[i::heats] for i in range(heats)):
            runs.update(zip(heat, job.run(heat, watch, race.referee(job.plan(heat))), strict=True))
        best = min(runs.values(), key=_standing)
        if best.status != "diverged" and np.allclose(_standing(best)[:2], before, 1e-7, 0):
            break
        before = _standing(best)[:2]
        for name, values in axes.items():
            axes[name] = _widened(name, values, best, growth[name])
    return won_against(best, list(runs.values()))


def won_against(best: Result, runs: Sequence[Result]) -> Result:
    return replace(
        best,
        step_rule="search",
        bytes_tuning=sum(run.bytes_total for run in runs),
        trials=[Trial(*(getattr(run, name) for name in Trial._fields)) for run in runs],
    )


def _first_grids(job: Job, setting: Setting) -> dict[str, Sequence[float]]:
    def powers(unit: float, exponents: range) -> list[float]:
        return [2.0 ** (round(math.log2(unit)) + exponent) for exponent in exponents]

    grids: dict[str, Sequence[float]] = {"step": powers(1 / job.problem.curvature, _EXPONENTS)}
    if job.method.takes_local_step and setting.local_step is None:
        unit = 1 / (job.problem.curvature * job.method.local_steps(job.problem))
        grids["local_step"] = powers(unit, _LOCAL_EXPONENTS)
    return grids


def _widened(name: str, values: list[float], best: Result, count: int) -> list[float]:
    ratio, own = values[1] / values[0] if len(values) > 1 else 2, getattr(best, name)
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
