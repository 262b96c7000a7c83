"""Readings along a run, kept in bounded memory."""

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
    spent: float
    """The share of the budget."""
    metrics: dict[str, Array]
    """One value for each lane that is still running."""
    in_detail: bool
    """Whether every metric was read, or only the cheap ones."""

    @property
    def loss(self) -> Array:
        return self.metrics["loss"]


class Recorder:
    """Keeps every reading at first. When full, it drops every other one but those in detail."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, Reading, Array]] = []
        self._seen = 0
        self._stride = 1

    def add(self, reading: Reading, lanes: Array) -> None:
        if reading.in_detail or self._seen % self._stride == 0:
            self._kept.append((self._seen, reading, lanes))
        self._seen += 1
        if len(self._kept) > MAX_READINGS:
            self._stride *= 2
            self._kept = [k for k in self._kept if k[1].in_detail or k[0] % self._stride == 0]

    def traces(self, final: Reading, lanes: Array) -> dict[str, Array]:
        """Each column of the history up to `final`, as `[readings, lanes]`."""
        rows = [(reading, held) for _, reading, held in self._kept if reading.rounds < final.rounds]
        rows.append((final, lanes))
        clocks = np.array([reading[: len(CLOCKS)] for reading, _ in rows])
        columns = {name: np.tile(clocks[:, [i]], len(lanes)) for i, name in enumerate(CLOCKS)}
        columns |= {name: np.full((len(rows), len(lanes)), np.nan) for name in final.metrics}
        previous = places = lanes
        for row, (reading, held) in enumerate(rows):
            if row == 0 or held is not previous:
                previous, places = held, np.searchsorted(held, lanes)
            for name, values in reading.metrics.items():
                columns[name][row] = values[places]
        columns["rounds"] = columns["rounds"].astype(np.int64)
        return columns
