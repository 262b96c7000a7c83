"""Readings along a run: kept in bounded memory, and shown in a progress bar."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from thinwire.arrays import Array

MAX_READINGS = 8192

CLOCKS = ("rounds", "epochs", "bytes_up", "bytes_down")


class Reading(NamedTuple):
    rounds: int
    epochs: float
    bytes_up: float
    bytes_down: float
    metrics: dict[str, Array]
    """One value for each lane that is still running."""
    spent: float = 0.0
    """The share of the budget."""

    @property
    def loss(self) -> Array:
        return self.metrics["loss"]

    def row(self) -> dict[str, float]:
        """The first lane's row of the history."""
        clocks = {name: getattr(self, name) for name in CLOCKS}
        return clocks | {name: float(values[0]) for name, values in self.metrics.items()}


def is_milestone(epoch: float, growth: float = 1.1) -> bool:
    """True at epochs that lie `growth` times apart, where the costly metrics are read."""
    return epoch < 2 or int(math.log(epoch + 1e-6, growth)) > int(
        math.log(epoch - 1 + 1e-6, growth)
    )


class Recorder:
    """Keeps every epoch at first. When full, it drops every other one but the milestones."""

    def __init__(self) -> None:
        self._kept: list[tuple[Reading, Array]] = []
        self._stride = 1

    @property
    def first(self) -> Reading:
        return self._kept[0][0]

    def add(self, reading: Reading, lanes: Array) -> None:
        """A reading within an epoch, or one that is already here, is ignored."""
        if reading.epochs % 1 or (self._kept and reading.rounds <= self._kept[-1][0].rounds):
            return
        if reading.epochs >= MAX_READINGS * self._stride:
            self._stride = 1 << (int(reading.epochs) // MAX_READINGS).bit_length()
            self._kept = [kept for kept in self._kept if self._wants(kept[0])]
        if self._wants(reading):
            self._kept.append((reading, lanes))

    def restore(self, trace: Mapping[str, Array]) -> None:
        """Take over the history of one lane."""
        lanes = np.zeros(1, np.int64)
        for row in range(len(trace["rounds"])):
            metrics = {name: trace[name][row : row + 1] for name in trace if name not in CLOCKS}
            clocks = {name: trace[name][row].item() for name in CLOCKS}
            self.add(Reading(**clocks, metrics=metrics), lanes)

    def traces(self, lanes: Array, final: Reading | None = None) -> dict[str, Array]:
        """Each column of the history up to `final`, as `[readings, lanes]`."""
        rows = self._kept
        if final is not None:
            rows = [*(row for row in rows if row[0].rounds < final.rounds), (final, lanes)]
        clocks = np.array([reading[: len(CLOCKS)] for reading, _ in rows])
        columns = {name: np.tile(clocks[:, [i]], len(lanes)) for i, name in enumerate(CLOCKS)}
        previous = places = lanes
        for row, (reading, held) in enumerate(rows):
            if row == 0 or held is not previous:
                previous, places = held, np.searchsorted(held, lanes)
            for name, values in reading.metrics.items():
                if name not in columns:
                    columns[name] = np.full((len(rows), len(lanes)), np.nan)
                columns[name][row] = values[places]
        columns["rounds"] = columns["rounds"].astype(np.int64)
        return columns

    def _wants(self, reading: Reading) -> bool:
        return reading.epochs % self._stride == 0 or is_milestone(reading.epochs)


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
