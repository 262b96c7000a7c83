"""Running many settings of one method, in lanes and on all cores."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinwire.engines.budget import Budget
from thinwire.engines.driver import Driver, Watcher
from thinwire.engines.simulator import Simulator
from thinwire.errors import InputError, whole_number
from thinwire.methods.lanes import Setting
from thinwire.methods.method import Method
from thinwire.methods.schedules import Cosine
from thinwire.problems.base import Problem
from thinwire.results.result import Result

_WORTH_A_PROCESS = 4e8
"""Scores to compute, roughly, before a second process repays its start: about two seconds."""

_LEAST_LANES = 4


@dataclass(frozen=True)
class Job:
    """All that the runs of a sweep have in common."""

    problem: Problem
    method: Method
    budget: Budget
    seed: int = 0
    gap: bool = False

    def __post_init__(self) -> None:
        if self.method.schedule == Cosine() and not (self.budget.epochs or self.budget.rounds):
            raise InputError("The cosine schedule ends with the budget, so give epochs or rounds.")

    @property
    def rounds_per_epoch(self) -> int:
        return self.method.estimator.rounds_per_epoch(self.problem.sizes)

    @property
    def last_round(self) -> int:
        return self.budget.last_round(self.rounds_per_epoch)

    def run(self, settings: Sequence[Setting], watch: Watcher | None = None) -> list[Result]:
        """Run the settings as lanes, in this process."""
        plan = self.method.plan(self.problem, settings, self.seed, self.last_round)
        engine = Simulator(self.problem, self.method, plan)
        return Driver(engine, self.budget, gap=self.gap).run(watch)


def run_all(
    job: Job, settings: Sequence[Setting], jobs: int | None = None, watch: Watcher | None = None
) -> list[Result]:
    """Share the settings between this process, which `watch` sees, and joblib's workers."""
    count = _process_count(job, len(settings), jobs)
    if count == 1:
        return job.run(settings, watch)
    from joblib import Parallel, delayed
    from threadpoolctl import threadpool_limits

    job.method.plan(
        job.problem, settings, job.seed, job.last_round
    )  # Refuse bad settings before workers start.
    if job.gap or job.budget.target is not None:
        job.problem.optimum  # noqa: B018 (solved once here, it travels with the problem)
    # Dealt in turn, so that the lanes which end early are spread evenly.
    mine, *theirs = (settings[i::count] for i in range(count))
    workers = Parallel(count, return_as="generator", max_nbytes=None)
    pending = workers(delayed(job.run)(share) for share in theirs)
    with threadpool_limits(1):
        shares = [job.run(mine, watch), *pending]
    return [shares[i % count][i // count] for i in range(len(settings))]


def _process_count(job: Job, lanes: int, jobs: int | None) -> int:
    if jobs is not None:
        return min(whole_number("The number of jobs", jobs), lanes)
    problem = job.problem
    scores = problem.sizes.sum() * problem.floats_per_row / job.rounds_per_epoch
    work = lanes * job.last_round * (scores + len(problem.sizes) * problem.dimension / 4)
    if lanes < 2 * _LEAST_LANES or work < _WORTH_A_PROCESS:
        return 1
    from joblib import cpu_count

    return int(min(cpu_count(), lanes // _LEAST_LANES))
