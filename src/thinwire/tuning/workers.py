"""Sharing tasks among processes, through joblib and whichever backend it has been given."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from thinwire.results.progress import Progress

T = TypeVar("T")

_WORTH_A_PROCESS = 4e8
"""The effort at which a second process repays its start: about two seconds' worth."""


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
