"""A progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from thinwire.results.history import Reading

_SECONDS_BETWEEN_UPDATES = 0.1


class Progress:
    """`show` takes the share that is done and a note. By default nothing is shown."""

    def __init__(self, show: Callable[[float, str], None] = lambda share, note: None) -> None:
        self.show = show
        self._due = 0.0

    def part(
        self,
        done: int = 0,
        parts: int = 1,
        callback: Callable[[dict[str, float]], object] | None = None,
    ) -> Callable[[Reading], None]:
        """What watches a run that is one of several equal parts."""

        def watch(reading: Reading) -> None:
            if callback is not None:
                callback(reading.row())
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + _SECONDS_BETWEEN_UPDATES
                note = f"epoch {reading.epochs:,.0f}  loss {np.fmin.reduce(reading.loss):.6g}"
                self.show((done + reading.spent) / parts, note)

        return watch


@contextmanager
def progress_bar(label: str, shown: bool) -> Iterator[Progress]:
    if not (shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield Progress()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(label, markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1, note="")
        yield Progress(lambda share, note: bar.update(task, completed=share, note=note))
