"""Comparing methods, each tuned with the same effort."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from thinwire.engines.budget import Budget
from thinwire.engines.driver import Watcher
from thinwire.errors import InputError, whole_number
from thinwire.methods import assembly
from thinwire.methods.lanes import Setting
from thinwire.methods.method import Method
from thinwire.problems.base import Problem, as_problem
from thinwire.results import folder
from thinwire.results.progress import progress_bar
from thinwire.results.ranking import Comparison, Link
from thinwire.results.report import write_report
from thinwire.results.result import Result
from thinwire.saving import settings_of
from thinwire.tuning.job import Job
from thinwire.tuning.outcome import completed, with_bound
from thinwire.tuning.search import choice_of, choose, search
from thinwire.tuning.workers import process_count, run_tasks

METHODS = ("default", "diana-rr", "diana", "qsgd", "ef21", "diana-nastya", "fedavg", "gd")
EPOCHS = 1000
_LANES = 8
"""About how many lanes a search keeps to the end."""


def compare(
    problem: Problem,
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

    If none of them is uncompressed, the default without compression joins in as a reference.
    With no budget, each run has 1,000 epochs; with no target either, a convex problem gets one at
    about a millionth of the first gap. `out` receives every run, a report and its figures.
    """
    link, first = Link(bandwidth, latency), whole_number("The seed", seed, least=0)
    all_seeds = range(first, first + whole_number("The number of seeds", seeds, most=1000))
    budget = _budget(as_problem(problem), Budget(epochs, rounds, target))
    work = [
        Job(problem, m, budget, first, problem.has_optimum) for m in _entrants(methods, problem)
    ]
    rooms = [job.room([Setting()]) for job in work]
    path = None if out is None else folder.claim_for_many(out, overwrite=overwrite)

    work[0].prepare()
    if jobs is None:
        jobs = process_count(_LANES * sum(job.effort for job in work))
    processes = min(whole_number("The number of jobs", jobs), *rooms)
    with progress_bar(f"Comparing {len(work)} methods", progress) as bar:
        done = run_tasks([partial(tuned, job, all_seeds) for job in work], processes, bar)
    runs = {completed(r, job): job for job, own in zip(work, done, strict=True) for r in own}
    comparison = Comparison(list(runs), link, budget.target)
    if path is not None:
        write_report(path, save_groups(path, comparison.groups, runs), link)
    return comparison


def tuned(job: Job, seeds: Sequence[int], watch: Watcher | None = None) -> list[Result]:
    """The search's winner is already the run of the first seed."""
    if job.method.tunes_itself or job.method.usual.step:
        choice, runs = choose(job, Setting(), "given"), []
    else:
        runs = [search(job, Setting(), watch)]
        choice = choice_of(runs[0], Setting())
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
            saved.setdefault(label, []).append(with_bound(run, job))
            settings = settings_of(job, {}) | vars(job.budget)
            folder.save_run(path / name, saved[label][-1], job.problem, settings)
    return saved


def _entrants(methods: str | Sequence[Method | str], problem: Problem) -> list[Method]:
    names = map(str.strip, methods.split(",")) if isinstance(methods, str) else methods
    given = [assembly.as_method(method) for method in names]
    if not given:
        raise InputError("There are no methods to compare.")
    if not any(method.compressor.lossless for method in given):
        given.append(assembly.method(compressor="none"))
    settled = (assembly.fitted(method, problem, numbers_given=False) for method in given)
    return list({method.describe(): method for method in settled}.values())


def _budget(problem: Problem, given: Budget) -> Budget:
    if given.is_fixed or problem.is_network:
        return given
    target = given.target
    if target is None and problem.has_optimum:
        gap = float(problem.loss(problem.start())) - problem.optimum.loss
        target = 10.0 ** (round(math.log10(max(gap, 1e-30))) - 6)
    return Budget(EPOCHS, target=target)
