"""Training one model, or a grid of them."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from thinwire.distributed.launch import current_ranks
from thinwire.engines.budget import Budget
from thinwire.engines.driver import Watcher
from thinwire.errors import InputError, unknown, whole_number
from thinwire.methods.assembly import fitted
from thinwire.methods.method import Method
from thinwire.problems.base import Problem, as_problem
from thinwire.results.folder import Folder
from thinwire.results.progress import progress_bar
from thinwire.results.result import Result, Sweep
from thinwire.saving import Keeper, settings_of
from thinwire.tuning.grids import Grid, grid, value
from thinwire.tuning.job import Job
from thinwire.tuning.outcome import completed
from thinwire.tuning.search import Choice, choose
from thinwire.tuning.steps import Steps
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
    iterate: str = "last",
    out: Folder | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_every: float = 10.0,
    callback: Callable[[dict[str, float]], object] | None = None,
    distributed: bool | None = None,
    progress: bool = False,
) -> Result:
    """Train one model. A run that diverges is a result with that status, not an error.

    Args:
        problem: What to minimise, such as a `LogisticRegression`.
        method: A name from the catalogue, or what `method` returns.
        step: The server's step η, `auto` to search for it, or `theory` or `4*theory`.
        local_step: The clients' step γ, in a method with local steps.
        momentum: The server's β. Published methods have none.
        alpha: The rate at which DIANA's shifts learn; 1/(1 + ω) by default.
        epochs: The budget in passes over the data.
        rounds: The budget in rounds, instead.
        target: Stop once f − f* is at most this. With no budget and no target, the run stops when
            it has converged. With no budget, it stops after 10,000 epochs at most.
        gap: Solve for f* and report f − f*, even without a target.
        seed: Fixes every random draw.
        iterate: `last`, or `drawn` to end at the random iterate that nonconvex theorems speak of.
        out: A folder for checkpoints, the model, the history and a report.
        resume: Continue the run in `out`, if it has one. Only the budget may differ.
        overwrite: Replace the run in `out`.
        checkpoint_every: The seconds between checkpoints.
        callback: Gets each epoch's row of the history, as a dict.
        distributed: Whether all ranks run this together. By default they do, under torchrun.
        progress: Show a progress bar on a terminal.
    """
    started = time.perf_counter()
    given = {"step": step, "local_step": local_step, "momentum": momentum, "alpha": alpha}
    asked = {name: value(own, f"The {name.replace('_', ' ')}") for name, own in given.items()}
    method = fitted(method, problem, numbers_given=(asked["step"], momentum) != (None, None))
    ranks = current_ranks(distributed)
    job = Job(as_problem(problem), method, Budget(epochs, rounds, target), seed, gap, ranks)
    if iterate not in ("last", "drawn"):
        raise unknown("iterate", iterate, ["last", "drawn"])
    if out is None and (resume or overwrite):
        raise InputError("--resume and --overwrite need the run's folder: give --out.")
    if ranks.size > 1:
        switches = {"gap": gap, "out": out is not None, "resume": resume}
        ranks.check_alike(
            settings_of(job, {**asked, "iterate": iterate, **switches, **vars(job.budget)})
        )
        progress, callback = progress and ranks.leads, callback if ranks.leads else None
    steps = Steps(job, "nonconvex" if iterate == "drawn" else None)
    setting = steps.setting(**asked)
    job.room([setting])

    keeper = None
    if out is not None:
        settings = settings_of(job, {**asked, "iterate": iterate})
        keeper = Keeper(out, job, settings, checkpoint_every, resume=resume, overwrite=overwrite)
    with progress_bar("Finding a step", progress) as bar:
        choice = (keeper and keeper.choice) or choose(job, setting, steps.rule, bar.part())
    if iterate == "drawn":
        job = replace(job, budget=replace(job.budget, drawn=steps.draw_round(choice.setting)))
    with progress_bar("Training", progress) as bar:
        patient = keeper is None and callback is None and ranks.size == 1
        result = _train(job, choice, keeper, bar.part(callback=callback), patient=patient)
    result = completed(replace(result, seconds=time.perf_counter() - started), job)
    return keeper.finish(result, job) if keeper else result


def _train(
    job: Job, choice: Choice, keeper: Keeper | None, watch: Watcher, *, patient: bool
) -> Result:
    driver = job.driver([choice.setting])
    with keeper.guarding(driver, choice) if keeper else nullcontext() as between:
        return choice.credited(driver.run(watch, None, between, patient=patient)[0])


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
    given = {"step": step, "local_step": local_step, "momentum": momentum, "alpha": alpha}
    grids = {name: grid(values, name) for name, values in given.items()}
    if grids["step"] == [None]:
        raise InputError("A sweep needs a grid of steps. To search for one, use run.")
    first = whole_number("The seed", seed, least=0)
    all_seeds = range(first, first + whole_number("The number of seeds", seeds, most=1000))
    work, rules = [], []
    for each in (
        method if isinstance(method, Sequence) and not isinstance(method, str) else [method]
    ):
        job = Job(
            as_problem(problem),
            fitted(each, problem, numbers_given=True),
            Budget(epochs, rounds, target),
            first,
            gap,
        )
        steps = Steps(job)
        settings = steps.settings(**grids)
        work += [(replace(job, seed=seed), settings) for seed in all_seeds]
        rules += [steps.rule] * len(settings) * seeds
    with progress_bar(f"Sweeping {len(rules):,} runs", progress) as bar:
        runs = zip(run_all(work, jobs, bar), rules, strict=True)
    return Sweep([replace(run, step_rule=rule) for run, rule in runs])
