"""Running many settings, in lanes that fit the memory and on all cores."""

from collections.abc import Sequence
from functools import partial

from thinwire.errors import whole_number
from thinwire.methods.lanes import Setting
from thinwire.results.progress import Progress
from thinwire.results.result import Result
from thinwire.tuning.job import Job
from thinwire.tuning.workers import process_count, run_tasks

_LEAST_LANES = 4
MOST_LANES = 64
"""More than this side by side no longer fit the cache."""


def run_all(
    work: Sequence[tuple[Job, Sequence[Setting]]], jobs: int | None, progress: Progress
) -> list[Result]:
    """The result of each job at each of its settings, in that order."""
    lanes = sum(len(settings) for _, settings in work)
    rooms = [job.room(settings) for job, settings in work]
    if jobs is None:
        effort = sum(len(settings) * job.effort for job, settings in work)
        jobs = min(process_count(effort), max(len(work), lanes // _LEAST_LANES))
    processes = min(whole_number("The number of jobs", jobs), lanes, *rooms)

    tasks, first = [], 0
    places: list[int] = []
    for (job, settings), room in zip(work, rooms, strict=True):
        job.prepare()
        width = min(MOST_LANES, room // processes, -(-lanes // processes))
        pieces = -(-len(settings) // width)
        # Dealt in turn, so that the lanes which end early are spread evenly.
        for piece in range(pieces):
            tasks.append(partial(job.run, settings[piece::pieces]))
            places += range(first + piece, first + len(settings), pieces)
        first += len(settings)
    results = [result for done in run_tasks(tasks, processes, progress) for result in done]
    return [result for _, result in sorted(zip(places, results, strict=True))]
