"""Training one model, or a grid of them."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from thinwire.engines.driver import Budget
from thinwire.errors import InputError, unknown, whole_number
from thinwire.methods.catalogue import KEYWORDS, as_method, fitted, for_problem
from thinwire.methods.method import Method
from thinwire.problems.base import Evaluator, Shape, as_problem
from thinwire.ranks import ALONE
from thinwire.results.folder import Folder
from thinwire.results.history import progress_bar
from thinwire.results.result import NUMBERS, Result, Sweep
from thinwire.training.checkpointer import Checkpointer
from thinwire.training.job import Job
from thinwire.training.preparing import current_ranks
from thinwire.training.search import choose, needs_search
from thinwire.training.steps import Grid, Steps, Value, grid, option_grid, value
from thinwire.training.workers import run_all

_STEPS = "2^-12..2^3"


def run(
    problem: Evaluator,
    method: Method | str | None = None,
    *,
    step: float | str | None = "auto",
    local_step: float | str | None = "auto",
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
    **others: Any,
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
        others: Any other hyperparameter of a part, or anything that `method` takes.
    """
    given = {"step": step, "local_step": local_step, "momentum": momentum, "alpha": alpha} | others
    [(method, numbers)] = _variants(method, as_problem(problem), given, lambda own, name: [own])
    values = {name: value(own, f"The {name.replace('_', ' ')}") for name, own in numbers.items()}
    asked = {name: own for name, own in values.items() if own is not None}
    job = Job(problem, fitted(method, problem, asked), Budget(epochs, rounds, target), seed, gap)
    if iterate not in ("last", "drawn"):
        raise unknown("iterate", iterate, ["last", "drawn"])
    if out is None and (resume or overwrite):
        raise InputError("`resume=True` and `overwrite=True` need the run's folder: give `out`.")
    if (ranks := current_ranks(distributed)) is not ALONE:
        from thinwire.engines.ranks import RankEngine

        job = replace(job, ranks=ranks, engine=partial(RankEngine, ranks=ranks))
        switches = {"iterate": iterate, "gap": gap, "out": out is not None, "resume": resume}
        ranks.check_alike(job.settings(asked, **switches, **vars(job.budget)))
        progress, callback = progress and ranks.leads, callback if ranks.leads else None
    checkpointer = None
    if out is not None:
        checkpointer = Checkpointer(
            out, checkpoint_every, resume=resume, overwrite=overwrite, ranks=ranks
        )
    return train(job, asked, checkpointer, iterate, callback, progress=progress)


def train(
    job: Job,
    asked: Mapping[str, Value],
    checkpointer: Checkpointer | None,
    iterate: str = "last",
    callback: Callable[[dict[str, float]], object] | None = None,
    *,
    progress: bool = False,
) -> Result:
    """From the numbers that were asked for to a saved result, on any engine."""
    started, steps = time.perf_counter(), Steps(job, "nonconvex" if iterate == "drawn" else None)
    setting = steps.setting(asked)
    job.most_lanes([setting])
    resumed = checkpointer and checkpointer.begin(job, job.settings(asked, iterate=iterate))
    with progress_bar("Finding a step", progress) as bar:
        choice = resumed or choose(job, setting, steps.rule, bar.part())
    if iterate == "drawn":
        job = replace(job, budget=replace(job.budget, drawn=steps.draw_round(choice.setting)))

    driver, local, late_losses = job.driver([choice.setting]), job.problem.local, None
    is_watched = checkpointer or callback or job.ranks is not ALONE or job.budget.target
    if local and local.lanes_are_cheap and job.budget.is_fixed and not is_watched:
        late_losses = local.loss
    guard = checkpointer.guarding(driver, choice) if checkpointer else nullcontext()
    with progress_bar("Training", progress) as bar, guard as between_rounds:
        [result] = driver.run(bar.part(callback=callback), None, between_rounds, late_losses)
    result = job.completed(replace(choice.credited(result), seconds=time.perf_counter() - started))
    return checkpointer.finish(result, job) if checkpointer else result


def sweep(
    problem: Evaluator,
    method: Method | str | Sequence[Method | str] | None = None,
    *,
    step: Grid | None = None,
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
    **others: Any,
) -> Sweep:
    """Run a method, or each of several, at every combination of the given values.

    A grid is a number, a sequence, or text such as `"0.1,0.3,1"` or the steps' default,
    `"2^-12..2^3"`. `others` are grids of any other hyperparameter or field of a part. Every run is
    repeated with `seeds` seeds, from `seed` on. `jobs` is the number of processes; by default a
    long sweep uses every core. The rest is as in `run`.
    """
    given = {"step": step, "local_step": local_step, "momentum": momentum, "alpha": alpha} | others
    listed = method if isinstance(method, Sequence) and not isinstance(method, str) else [method]
    variants = [
        own for m in listed for own in _variants(m, as_problem(problem), given, option_grid)
    ]
    methods, lanes = [], []
    for variant, numbers in variants:
        sweeps_fields = any(n.rpartition(".")[2] in variant.server.options() for n in others)
        if step is None and ("step" in variant.hyperparameters or not sweeps_fields):
            numbers["step"] = _STEPS
        grids = {name: grid(values, name) for name, values in numbers.items()}
        lanes.append({name: values for name, values in grids.items() if values != [None]})
        methods.append(fitted(variant, problem, lanes[-1]))
    work, rules = [], []
    for each, grids in zip(told_apart(methods), lanes, strict=True):
        job = Job(problem, each, Budget(epochs, rounds, target), gap=gap)
        settings = (steps := Steps(job)).settings(grids)
        if needs_search(job, settings[0]):
            raise InputError("A sweep needs a grid of steps. To search for one, use run.")
        work += [(replace(job, seed=own), settings) for own in seeds_from(seed, seeds)]
        rules += [steps.rule if "step" in grids else each.server.step_rule] * len(settings) * seeds
    with progress_bar(f"Sweeping {len(rules):,} runs", progress) as bar:
        runs = zip(run_all(work, jobs, bar), rules, strict=True)
    return Sweep([replace(run, step_rule=rule) for run, rule in runs])


def seeds_from(first: int, count: int) -> range:
    first = whole_number("The seed", first, least=0)
    return range(first, first + whole_number("The number of seeds", count, most=1000))


def told_apart(methods: Sequence[Method]) -> list[Method]:
    """Methods can differ in code alone. Of those that would look alike, each gets a number."""
    alike: dict[str, list[Method]] = {}
    named = []
    for method in methods:
        peers = alike.setdefault(str(method.spec()), [])
        if (place := next((i for i, own in enumerate(peers) if own.runs_as(method)), None)) is None:
            place = len(peers)
            peers.append(method)
        named.append(replace(method, name=f"{method.name} #{place + 1}") if place else method)
    return named


def _variants(
    method: Method | str | None,
    problem: Shape,
    given: Mapping[str, Any],
    values_of: Callable[[Any, str], Iterable[Any]],
) -> Iterator[tuple[Method, dict[str, Any]]]:
    """The method at each combination of the changes in `given`, and the rest: its numbers."""

    def changed(method: Method | str | None, names: Sequence[str]) -> Iterator[Method]:
        for values in product(*(values_of(given[name], name) for name in names)):
            yield for_problem(as_method(method, **dict(zip(names, values, strict=True))), problem)

    # The parts come first, for they say which names are hyperparameters.
    for outer in changed(method, [name for name in given if name in KEYWORDS]):
        numbers = [name for name in given if name in NUMBERS or name in outer.hyperparameters]
        for variant in changed(outer, [n for n in given if n not in (*numbers, *KEYWORDS)]):
            yield variant, {name: given[name] for name in numbers}
