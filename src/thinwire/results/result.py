"""The outcome of one run, and of a sweep of them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from thinwire.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

Status: TypeAlias = Literal["converged", "budget", "diverged", "dropped"]
"""Only the trials of a search are ever dropped."""

_PARTS = ("method", "compressor", "downlink", "server", "schedule")
_NUMBERS = ("step", "local_step", "momentum", "alpha")


class Trial(NamedTuple):
    """One setting that a search tried."""

    step: float
    local_step: float | None
    status: Status
    epochs: float
    loss: float | None
    gap: float | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """Byte counts cover the whole run and are means over the clients."""

    status: Status
    method: str
    compressor: str
    downlink: str
    server: str
    schedule: str
    seed: int
    step: float | None
    local_step: float | None
    momentum: float | None
    alpha: float | None
    step_rule: str = "given"
    """Where the step came from."""
    rounds: int
    epochs: float
    loss: float | None
    gap: float | None = None
    grad_norm: float | None = None
    train_accuracy: float | None = None
    test_accuracy: float | None = None
    train_r2: float | None = None
    test_r2: float | None = None
    bytes_up: float
    bytes_down: float
    bytes_float32: float
    """What plain float32 vectors would have cost in the same rounds, up and down together."""
    bytes_tuning: float | None = None
    """What finding the step would have cost on the wire."""
    seconds: float
    x: Array = field(repr=False)
    trace: dict[str, Array] = field(repr=False)
    """The columns of `history`."""
    trials: Sequence[Trial] = field(default=(), repr=False)

    @property
    def bytes_total(self) -> float:
        return self.bytes_up + self.bytes_down

    @cached_property
    def history(self) -> "pd.DataFrame":
        """One row an epoch, thinned on long runs. A metric that was not read there is NaN."""
        import pandas as pd

        return pd.DataFrame(self.trace)

    def summary(self) -> dict[str, Any]:
        """The scalar fields, ready for JSON."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.repr}


def rank(result: Result) -> tuple[int, float, float]:
    """Sorts the best run first: the fewest bytes to converge, or else the lowest loss."""
    loss = math.inf if result.loss is None else result.loss
    if result.status == "converged":
        return 0, result.bytes_total, loss
    return ["budget", "dropped", "diverged"].index(result.status) + 1, loss, result.bytes_total


def by_recipe(runs: Iterable[Result]) -> list[list[Result]]:
    """The runs in groups that differ only in their seeds."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for run in runs:
        names = _PARTS if run.step_rule == "adaptive" else _PARTS + _NUMBERS
        groups.setdefault(tuple(getattr(run, name) for name in names), []).append(run)
    return list(groups.values())


def median_runs(runs: Iterable[Result]) -> list[Result]:
    return [sorted(group, key=rank)[len(group) // 2] for group in by_recipe(runs)]


@dataclass(frozen=True)
class Sweep:
    runs: list[Result]

    @property
    def best(self) -> Result:
        """With several seeds, a setting stands or falls with its median run."""
        return min(median_runs(self.runs), key=rank)

    def table(self) -> "pd.DataFrame":
        """One row a run."""
        import pandas as pd

        return pd.DataFrame([run.summary() for run in self.runs])

    def summary(self) -> dict[str, Any]:
        return {"runs": [run.summary() for run in self.runs], "best": self.best.summary()}
