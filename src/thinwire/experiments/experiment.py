"""What an experiment is: its curves, its claims, and the margins by which they are judged."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thinwire.results.result import Result
from thinwire.training.job import Job


class Verdict(NamedTuple):
    claim: str
    held: bool
    metric: str
    figures: Mapping[str, float | None]

    def __str__(self) -> str:
        figures = (
            f"{n} {'diverged' if v is None else f'{v:.2g}'}" for n, v in self.figures.items()
        )
        outcome = "Held" if self.held else "Did not hold"
        return f"{outcome}: {self.claim} ({self.metric}: {', '.join(figures)})"


class Claim(NamedTuple):
    text: str
    these: Sequence[str]
    those: Sequence[str]
    beat: bool = True
    """Whether each of `these` should beat all of `those`, or none should."""
    metric: str = "gap"
    margin: float = 2.0
    """To beat is to end so many times lower."""

    def judge(self, runs: Mapping[str, Result]) -> Verdict:
        ends = {name: _settled(runs[name], self.metric) for name in (*self.these, *self.those)}
        wins = [self.margin * ends[a] < ends[b] for a in self.these for b in self.those]
        figures = {name: end if end < np.inf else None for name, end in ends.items()}
        return Verdict(self.text, all(wins) if self.beat else not any(wins), self.metric, figures)


def _settled(run: Result, metric: str) -> float:
    """The median over the last fiftieth of the run, since these methods are noisy."""
    if run.status == "diverged":
        return np.inf
    return float(np.nanmedian(run.trace[metric][run.trace["rounds"] >= 0.98 * run.rounds]))


class Entry(NamedTuple):
    job: Job
    task: Callable[..., Result]
    """Takes a `watch`, and may run in another process."""


class Scale(NamedTuple):
    """Where the data is, and how large a run the hardware allows."""

    folder: Path | None
    epochs: int
    seed: int
    images: int | None = None
    steps: str | None = None
    device: str | None = None


@dataclass(frozen=True)
class Experiment(ABC):
    title: str
    datasets: Sequence[str]
    epochs: int
    claims: Sequence[Claim]

    @abstractmethod
    def entries(self, data: str, scale: Scale) -> dict[str, Entry]:
        """The curves on one data set, by their labels."""
