"""The outcome of one run, and of a sweep of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from thinwire.arrays import Array
from thinwire.results.link import USUAL, Link

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Status: TypeAlias = Literal["converged", "no-optimum", "stalled", "budget", "diverged", "dropped"]
"""Only the trials of a search are ever dropped."""

PARTS = ("method", "compressor", "downlink", "server", "schedule", "options")
NUMBERS = ("step", "local_step", "momentum", "alpha")
"""The hyperparameters that a result also has as fields."""


class Trial(NamedTuple):
    """One setting that a search tried."""

    step: float
    local_step: float | None
    status: Status
    epochs: float
    loss: float | None
    gap: float | None


class About(NamedTuple):
    """What a report says of a run besides its figures."""

    facts: Mapping[str, str] = {}
    labels: Sequence[str] = ()
    label_mix: Mapping[str, Sequence[int]] = {}
    """For each client, its rows with each label."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """One run's model, figures and history. Bytes are the whole run's, as means over clients."""

    status: Status
    remedy: str | None = None
    """If a run was to go on until it converged and did not: why, and what to do."""
    method: str
    compressor: str
    downlink: str
    server: str
    schedule: str
    options: str = ""
    """In words, those of the parts' fields and numbers that are not the usual ones."""
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    """Every field and number of every part, by name."""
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
    sites: Mapping[str, Mapping[str, float | None]] | None = None
    """Each site's held-out rows and their score."""
    notes: Sequence[str] = ()
    """What was decided along the way, as in reading the data."""
    x: Array = field(repr=False)
    trace: dict[str, Array] = field(repr=False)
    """The columns of `history`."""
    trials: Sequence[Trial] = field(default=(), repr=False)
    about: About = field(default=About(), repr=False)
    model: Any = field(default=None, repr=False)
    """A `Predictor`, a torch module, or just x."""

    @property
    def bytes_total(self) -> float:
        return self.bytes_up + self.bytes_down

    @property
    def link_seconds(self) -> float:
        """The time that its rounds and bytes take at 1 Mbit/s and 20 ms a round trip."""
        return float(USUAL.seconds(self.rounds, self.bytes_total))

    @cached_property
    def history(self) -> "pd.DataFrame":
        """One row an epoch, thinned on long runs. A metric that was not read there is NaN."""
        import pandas as pd

        return pd.DataFrame(self.trace)

    def plot(self, y: str | None = None, x: str = "bytes") -> "Figure":
        """A column of the history, by default the gap or loss, by bytes, time, rounds or epochs."""
        return Sweep([self]).plot(y, x)

    def summary(self, link: Link = USUAL) -> dict[str, Any]:
        """The scalar fields and the time on a link, ready for JSON."""
        scalars = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        return scalars | {"link_seconds": link.seconds(self.rounds, self.bytes_total)}


def rank(result: Result) -> tuple[int, float, float]:
    """Sorts the best run first: the fewest bytes to converge, or else the lowest loss."""
    loss = math.inf if result.loss is None else result.loss
    if result.status == "converged":
        return 0, result.bytes_total, loss
    return {"dropped": 2, "diverged": 3}.get(result.status, 1), loss, result.bytes_total


def by_recipe(runs: Iterable[Result]) -> list[list[Result]]:
    """The runs in groups that differ only in their seeds."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for run in runs:
        groups.setdefault((run.method, *_traits(run).items()), []).append(run)
    return list(groups.values())


def median(group: Sequence[Result]) -> Result:
    return sorted(group, key=rank)[len(group) // 2]


def labelled(runs: Iterable[Result]) -> dict[str, list[Result]]:
    """Those groups by their method's name, and whatever else it takes to tell them apart."""
    groups, named = by_recipe(runs), dict[str, list[Result]]()
    for group in groups:
        rivals = [other[0] for other in groups if other[0].method == group[0].method]
        words = [group[0].method]
        for name in dict.fromkeys(name for run in rivals for name in _traits(run)):
            own, others = _traits(group[0]).get(name), {_traits(run).get(name) for run in rivals}
            if len(others) > 1:
                words.append(_in_words(name, own, others))
            rivals = [run for run in rivals if _traits(run).get(name) == own]
        named[", ".join(filter(None, words))] = group
    return named


def _traits(run: Result) -> dict[str, Any]:
    """What tells a run from another of the same method, the most telling first."""
    parts = {name: getattr(run, name) for name in PARTS[1:-1]}
    fields = {name: own for name, own in run.hyperparameters.items() if name not in NUMBERS}
    numbers = {name: run.hyperparameters.get(name) for name in NUMBERS}
    return parts | (fields or {"options": run.options}) | numbers


def _in_words(name: str, value: Any, rivals: set[Any]) -> str:
    """A number gets as many digits as tell it from its rivals."""
    text = "float32" if value == "none" else str(value or "none")
    if isinstance(value, int | float):
        numbers = [own for own in rivals if isinstance(own, int | float)]
        digits = next(
            n for n in range(4, 18) if len({f"{x:.{n}g}" for x in numbers}) == len(numbers)
        )
        text = f"{value:.{digits}g}"
    return text if name in ("compressor", "options") else f"{name.replace('_', ' ')} {text}"


@dataclass(frozen=True)
class Sweep:
    """Many runs on one problem."""

    runs: list[Result]
    link: Link = USUAL

    @property
    def best(self) -> Result:
        """With several seeds, a setting stands or falls with its median run."""
        return min(map(median, by_recipe(self.runs)), key=rank)

    def plot(self, y: str | None = None, x: str = "bytes") -> "Figure":
        """As `Result.plot`, with a curve for each setting and a band over its seeds."""
        from matplotlib import pyplot

        from thinwire.results import figures

        figure = pyplot.figure(figsize=figures.SIZE, layout="constrained")
        groups = labelled(self.runs)
        figures.curves(figure, groups, y or figures.metrics_of(groups)[0], x, self.link)
        return figures.with_legend(figure)

    def table(self) -> "pd.DataFrame":
        """One row a run, with a column for each field and each hyperparameter."""
        import pandas as pd

        return pd.DataFrame([{**run.hyperparameters, **run.summary()} for run in self.runs])

    def summary(self) -> dict[str, Any]:
        return {"runs": [run.summary() for run in self.runs], "best": self.best.summary()}
