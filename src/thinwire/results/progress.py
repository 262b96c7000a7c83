"""A progress bar on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from thinwire.results.history import Reading

_SECONDS_BETWEEN_UPDATES = 0.1


@contextmanager
def progress_bar(
    label: str, rounds: int, shown: bool
) -> Iterator[Callable[[Reading], None] | None]:
    """Yields the function that moves the bar, or None if there is no terminal to show it on."""
    if not shown:
        yield None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn(label, markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[note]}"),
        progress.TimeElapsedColumn(),
    )
    hidden = not (console.is_terminal or console.is_jupyter)
    with progress.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task(label, total=rounds, note="")
        due = 0.0

        def advance(reading: Reading) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_UPDATES
                loss = np.fmin.reduce(reading.metrics["loss"])
                note = f"epoch {reading.epochs:,.0f}  loss {loss:.6g}"
                bar.update(task, completed=reading.rounds, note=note)

        yield advance
