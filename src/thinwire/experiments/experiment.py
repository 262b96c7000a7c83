"""What an experiment is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from thinwire.experiments.claims import Claim
from thinwire.results.result import Result
from thinwire.tuning.job import Job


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
