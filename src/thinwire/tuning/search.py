"""Finding a step by a short sweep."""

import math
from dataclasses import replace

from thinwire.engines.budget import Budget
from thinwire.methods.lanes import Setting
from thinwire.results.progress import Progress
from thinwire.results.result import rank
from thinwire.tuning.job import Job
from thinwire.tuning.sweeps import run_all

_EXPONENTS = range(-17, 7)
"""The steps that are tried are these powers of two times about 1/L."""

_MOST_EPOCHS = 200


def short(job: Job) -> Job:
    if job.method.schedule.needs_budget:  # Cut short, it would be another schedule.
        return job
    rounds = min(job.last_round, _MOST_EPOCHS * job.rounds_per_epoch)
    return replace(job, budget=Budget(rounds=rounds, target=job.budget.target))


def find_step(job: Job, setting: Setting, progress: Progress) -> tuple[Setting, float]:
    """The setting with the best step, and the bytes that the search sent."""
    unit = -round(math.log2(job.problem.curvature))
    settings = [replace(setting, step=2.0 ** (unit + exponent)) for exponent in _EXPONENTS]
    runs = run_all([(short(job), settings)], None, progress)
    best = min(range(len(runs)), key=lambda lane: rank(runs[lane]))
    return settings[best], sum(run.bytes_total for run in runs)
