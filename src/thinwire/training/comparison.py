"""Comparing methods, each tuned with the same effort."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from thinwire.engines.driver import Budget, Watcher
from thinwire.errors import InputError, whole_number
from thinwire.methods import catalogue
from thinwire.methods.method import Method
from thinwire.problems.base import Evaluator, as_problem
from thinwire.results import folder
from thinwire.results.formatting import Comparison
from thinwire.results.history import progress_bar
from thinwire.results.link import Link
from thinwire.results.report import write_report
from thinwire.results.result import Result
from thinwire.training.job import Job
from thinwire.training.runs import seeds_from, told_apart
from thinwire.training.search import choice_of, choose, needs_search, search
from thinwire.training.workers import process_count, run_tasks

METHODS = ("default", "l-bfgs", "diana-rr", "diana", "qsgd", "ef21", "diana-nastya", "fedavg", "gd")
EPOCHS = 1000
_LANES = 8
"""About how many lanes a search keeps to the end."""


def compare(
    problem: Evaluator,
    methods: str | Sequence[Method | str] = METHODS,
    *,
    epochs: int | None = None,
    rounds: int | None = None,
    target: float | None = None,
    bandwidth: float | str = Link.bandwidth,
    latency: float | str = Link.latency,
    seed: int = 0,
    seeds: int = 3,
    jobs: int | None = None,
    out: folder.Folder | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Comparison:
    """Tune each method on the first seed, run it on all, and rank them.

    If none of them is uncompressed, float32 L-BFGS joins in; for a network, the float32 default.
    With no budget, each run has 1,000 epochs; with no target either, a convex problem gets one at
    about a millionth of the first gap. `out` receives every run, a report and its figures.
    """
    link, all_seeds = Link(bandwidth, latency), seeds_from(seed, seeds)
    budget = _budget(as_problem(problem), Budget(epochs, rounds, target))
    work = [Job(problem, m, budget, seed, problem.has_optimum) for m in _entrants(methods, problem)]
    limits = [job.most_lanes() for job in work]
    path = None if out is None else folder.claim_for_many(out, overwrite=overwrite)

    work[0].solve()
    if jobs is None:
        jobs = process_count(_LANES * sum(job.effort for job in work))
    processes = min(whole_number("The number of jobs", jobs), *limits)
    with progress_bar(f"Comparing {len(work)} methods", progress) as bar:
        done = run_tasks([partial(tuned, job, all_seeds) for job in work], processes, bar)
    runs = {job.completed(r): job for job, own in zip(work, done, strict=True) for r in own}
    comparison = Comparison(list(runs), link, budget.target)
    if path is not None:
        write_report(path, save_groups(path, comparison.groups, runs), link)
    return comparison


def tuned(job: Job, seeds: Sequence[int], watch: Watcher | None = None) -> list[Result]:
    """The search's winner is already the run of the first seed."""
    runs = [search(job, {}, watch)] if needs_search(job, {}) else []
    choice = choice_of(runs[0], job) if runs else choose(job, {}, "given")
    for seed in seeds[len(runs) :]:
        runs += map(choice.credited, replace(job, seed=seed).run([choice.setting], watch))
    return runs


def save_groups(
    path: Path, groups: Mapping[str, Sequence[Result]], jobs: Mapping[Result, Job]
) -> dict[str, list[Result]]:
    """Each run gets a folder of its own, and those of an earlier comparison go."""
    for earlier in (path, *path.glob(folder.MEMBERS)):
        for name in folder.FILES:
            (earlier / name).unlink(missing_ok=True)
    saved: dict[str, list[Result]] = {}
    for place, (label, group) in enumerate(groups.items(), start=1):
        for run in group:
            job = replace(jobs[run], seed=run.seed)
            name = f"{place:02}-{re.sub(r'[^A-Za-z0-9.]+', '-', label)[:80]}-seed-{run.seed}"
            saved.setdefault(label, []).append(job.with_bound(run))
            settings = job.settings({}) | vars(job.budget)
            folder.save_run(path / name, saved[label][-1], job.problem, settings)
    return saved


def _entrants(methods: str | Sequence[Method | str], problem: Evaluator) -> list[Method]:
    names = map(str.strip, methods.split(",")) if isinstance(methods, str) else methods
    given = [catalogue.as_method(method) for method in names]
    if not given:
        raise InputError("There are no methods to compare.")
    has_loss = not (problem.is_network or problem.streaming)
    if not has_loss and [method.name for method in given] == list(METHODS):
        given = [method for method in given if method.name != "l-bfgs"]
    if not any(method.compressor.lossless for method in given):
        given.append(catalogue.method("l-bfgs" if has_loss else None, compressor="none"))
    settled = told_apart([catalogue.fitted(method, problem) for method in given])
    return list({str(method.spec()): method for method in settled}.values())


def _budget(problem: Evaluator, given: Budget) -> Budget:
    if given.is_fixed or problem.is_network:
        return given
    target = given.target
    if target is None and problem.has_optimum:
        gap = float(problem.loss(problem.start())) - problem.optimum.loss
        target = 10.0 ** (round(math.log10(max(gap, 1e-30))) - 6)
    return Budget(EPOCHS, target=target)
