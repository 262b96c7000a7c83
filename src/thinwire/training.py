"""Training one model, or a grid of them."""

import time
from dataclasses import replace

from thinwire.engines.budget import Budget
from thinwire.errors import InputError
from thinwire.methods import catalogue
from thinwire.methods.lanes import Setting
from thinwire.methods.method import Method
from thinwire.problems.base import Problem
from thinwire.results.progress import progress_bar
from thinwire.results.result import Result, Sweep
from thinwire.tuning import search
from thinwire.tuning.grids import Grid, combinations, number
from thinwire.tuning.sweeps import Job, run_all


def run(
    problem: Problem,
    method: Method | str | None = None,
    *,
    step: float | str = "auto",
    momentum: float | str | None = None,
    alpha: float | str | None = None,
    epochs: int | None = None,
    rounds: int | None = None,
    target: float | None = None,
    gap: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Result:
    """Train one model. A run that diverges is a result with that status, not an error.

    Args:
        problem: What to minimise, such as a `LogisticRegression`.
        method: A name from the catalogue, or what `method` returns.
        step: The server's step η, or `auto` for the best of a short sweep.
        momentum: The server's β. Published methods have none.
        alpha: The rate at which DIANA's shifts learn; 1/(1 + ω) by default.
        epochs: The budget in passes over the data.
        rounds: The budget in rounds, instead.
        target: Stop once f − f* is at most this. With no budget and no target, the run stops when
            ‖∇f‖ has fallen 10,000-fold. With no budget, it stops after 10,000 epochs at most.
        gap: Solve for f* and report f − f*, even without a target.
        seed: Fixes every random draw.
        progress: Show a progress bar on a terminal.
    """
    started = time.perf_counter()
    job = _job(problem, method, Budget(epochs, rounds, target), seed, gap)
    setting = Setting(
        step=None if str(step) == "auto" else number(step, "The step"),
        momentum=None if momentum is None else number(momentum, "The momentum"),
        alpha=None if alpha is None else number(alpha, "alpha"),
    )
    spent = None
    if setting.step is None:
        with progress_bar("Finding a step", search.short(job).last_round, progress) as watch:
            setting, spent = search.find_step(job, setting, watch)
    with progress_bar("Training", job.last_round, progress) as watch:
        [result] = job.run([setting], watch)
    return replace(result, bytes_tuning=spent, seconds=time.perf_counter() - started)


def sweep(
    problem: Problem,
    method: Method | str | None = None,
    *,
    step: Grid = "2^-12..2^3",
    momentum: Grid | None = None,
    alpha: Grid | None = None,
    epochs: int | None = None,
    rounds: int | None = None,
    target: float | None = None,
    gap: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    progress: bool = False,
) -> Sweep:
    """Run one method at every combination of the given values, side by side.

    A grid is a number, a sequence, or text such as `"2^-12..2^3"` or `"0.1,0.3,1"`. `jobs` is the
    number of processes; by default a long sweep uses every core. The rest is as in `run`.
    """
    job = _job(problem, method, Budget(epochs, rounds, target), seed, gap)
    settings = combinations(step=step, momentum=momentum, alpha=alpha)
    with progress_bar(f"Sweeping {len(settings)} settings", job.last_round, progress) as watch:
        return Sweep(run_all(job, settings, jobs, watch))


def _job(
    problem: Problem, method: Method | str | None, budget: Budget, seed: int, gap: bool
) -> Job:
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem, such as a LogisticRegression, not a {type(problem).__name__}."
        )
    if not isinstance(method, Method):
        method = catalogue.method() if method is None else catalogue.method(method)
    return Job(problem, method, budget, seed, gap)
