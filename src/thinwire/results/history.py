"""Readings along a run, kept in bounded memory."""

import math
from collections.abc import Mapping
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

    def __bool__(self) -> bool:
        return bool(self._kept)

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
