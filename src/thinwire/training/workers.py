"""Sharing lanes and tasks among processes, through joblib and whichever backend it was given."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from thinwire.errors import whole_number
from thinwire.methods.plan import Hyperparameters
from thinwire.results.history import Progress
from thinwire.results.result import Result
from thinwire.training.job import Job

T = TypeVar("T")

_WORTH_A_PROCESS = 4e8
"""The effort at which a second process repays its start: about two seconds' worth."""
_LEAST_LANES = 4
MOST_LANES = 64
"""More than this side by side no longer fit the cache."""


def run_all(
    work: Sequence[tuple[Job, Sequence[Hyperparameters]]], jobs: int | None, progress: Progress
) -> list[Result]:
    """The result of each job at each of its settings, in that order."""
    lanes = sum(len(settings) for _, settings in work)
    limits = [job.most_lanes(settings) for job, settings in work]
    if jobs is None:
        effort = sum(len(settings) * job.effort for job, settings in work)
        jobs = min(process_count(effort), max(len(work), lanes // _LEAST_LANES))
    processes = min(whole_number("The number of jobs", jobs), lanes, *limits)

    tasks, first = [], 0
    places: list[int] = []
    for (job, settings), limit in zip(work, limits, strict=True):
        job.solve()
        width = min(MOST_LANES, limit // processes, -(-lanes // processes))
        pieces = -(-len(settings) // width)
        # Dealt in turn, so that the lanes which end early are spread evenly.
        for piece in range(pieces):
            tasks.append(partial(job.run, settings[piece::pieces]))
            places += range(first + piece, first + len(settings), pieces)
        first += len(settings)
    results = [result for done in run_tasks(tasks, processes, progress) for result in done]
    return [result for _, result in sorted(zip(places, results, strict=True))]


def process_count(effort: float) -> int:
    if effort < _WORTH_A_PROCESS:
        return 1
    from joblib import effective_n_jobs

    return int(effective_n_jobs(-1))


def run_tasks(tasks: Sequence[Callable[..., T]], processes: int, progress: Progress) -> list[T]:
    """Call each task. One that runs in this process is given a `watch` that moves the bar."""
    if processes == 1 or len(tasks) == 1:
        return [task(watch=progress.part(i, len(tasks))) for i, task in enumerate(tasks)]
    from joblib import Parallel, delayed, parallel_config
    from threadpoolctl import threadpool_limits

    with parallel_config(max_nbytes=None):
        try:
            workers = Parallel(processes, batch_size=1, return_as="generator")
        except ValueError:  # Not every backend can hand results over as they come.
            return list(Parallel(processes)(delayed(task)() for task in tasks))
    if len(tasks) <= processes:
        # This process has already started, so it takes a task too.
        pending = workers(delayed(task)() for task in tasks[1:])
        with threadpool_limits(1):
            return [tasks[0](watch=progress.part(0, 1)), *pending]
    results = []
    for result in workers(delayed(task)() for task in tasks):
        results.append(result)
        progress.show(len(results) / len(tasks), f"{len(results)} of {len(tasks)}")
    return results
