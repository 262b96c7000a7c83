"""Training one model, or a grid of them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from thinwire.engines.budget import Budget
from thinwire.errors import InputError, whole_number
from thinwire.methods import assembly
from thinwire.methods.lanes import Setting
from thinwire.methods.method import Method
from thinwire.problems.base import Problem
from thinwire.results.progress import progress_bar
from thinwire.results.result import Result, Sweep
from thinwire.tuning import search
from thinwire.tuning.grids import Grid, combinations, number
from thinwire.tuning.job import Job
from thinwire.tuning.sweeps import run_all


def run(
    problem: Problem,
    method: Method | str | None = None,
    *,
    step: float | str = "auto",
    local_step: float | str = "auto",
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
        local_step: The clients' step γ, in a method with local steps.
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
        local_step=None if str(local_step) == "auto" else number(local_step, "The local step"),
        momentum=None if momentum is None else number(momentum, "The momentum"),
        alpha=None if alpha is None else number(alpha, "alpha"),
    )
    spent = None
    if setting.step is None:
        with progress_bar("Finding a step", progress) as bar:
            setting, spent = search.find_step(job, setting, bar)
    with progress_bar("Training", progress) as bar:
        [result] = job.run([setting], bar.part())
    return replace(result, bytes_tuning=spent, seconds=time.perf_counter() - started)


def sweep(
    problem: Problem,
    method: Method | str | Sequence[Method | str] | None = None,
    *,
    step: Grid = "2^-12..2^3",
    local_step: Grid | None = None,
    momentum: Grid | None = None,
    alpha: Grid | None = None,
    epochs: int | None = None,
    rounds: int | None = None,
    target: float | None = None,
    gap: bool = False,
    seed: int = 0,
    seeds: int = 1,
    jobs: int | None = None,
    progress: bool = False,
) -> Sweep:
    """Run a method, or each of several, at every combination of the given values.

    A grid is a number, a sequence, or text such as `"2^-12..2^3"` or `"0.1,0.3,1"`. Every run is
    repeated with `seeds` seeds, from `seed` on. `jobs` is the number of processes; by default a
    long sweep uses every core. The rest is as in `run`.
    """
    settings = combinations(step=step, local_step=local_step, momentum=momentum, alpha=alpha)
    first = whole_number("The seed", seed, least=0)
    work = [
        (_job(problem, each, Budget(epochs, rounds, target), seed, gap), settings)
        for each in (method if isinstance(method, list | tuple) else [method])
        for seed in range(first, first + whole_number("The number of seeds", seeds, most=1000))
    ]
    with progress_bar(f"Sweeping {len(work) * len(settings):,} runs", progress) as bar:
        return Sweep(run_all(work, jobs, bar))


def _job(problem: Problem, method: Any, budget: Budget, seed: int, gap: bool) -> Job:
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem, such as a LogisticRegression, not a {type(problem).__name__}."
        )
    if not isinstance(method, Method):
        method = assembly.method(method)
    return Job(problem, method, budget, seed, gap)
