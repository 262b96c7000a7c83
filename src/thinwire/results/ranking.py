"""Ranking methods, with the time that each would take on a given link."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from thinwire.errors import InputError, positive_number
from thinwire.results.result import Result, Sweep, labelled, median, rank
from thinwire.results.wording import FORMATS, cell

if TYPE_CHECKING:
    import pandas as pd

_RATES = {"": 1e6} | {
    f"{prefix}{unit}": power * bits
    for prefix, power in [
        ("", 1),
        ("k", 1e3),
        ("K", 1e3),
        ("M", 1e6),
        ("m", 1e6),
        ("G", 1e9),
        ("g", 1e9),
    ]
    for unit, bits in [("bit", 1), ("bit/s", 1), ("bps", 1), ("b/s", 1), ("B/s", 8)]
}
_DELAYS = {"": 1e-3, "ms": 1e-3, "s": 1.0, "us": 1e-6}


@dataclass(frozen=True)
class Link:
    """Each client's own link. Bare numbers are Mbit/s and ms; the latency is a round trip's."""

    bandwidth: float | str = "1Mbit"
    latency: float | str = "20ms"

    def __post_init__(self) -> None:
        positive_number("The bandwidth", self.bits_a_second)
        positive_number("The latency", self.delay, or_zero=True)

    def __str__(self) -> str:
        return f"{self.bits_a_second / 1e6:g} Mbit/s and {self.delay * 1e3:g} ms a round trip"

    @property
    def bits_a_second(self) -> float:
        return _quantity(self.bandwidth, _RATES, "The bandwidth must be like 10Mbit or 50kB/s")

    @property
    def delay(self) -> float:
        return _quantity(self.latency, _DELAYS, "The latency must be like 20ms or 1s")

    def seconds(self, run: Result) -> float:
        """Spent on the wire. Computing is left out."""
        return run.rounds * self.delay + 8 * run.bytes_total / self.bits_a_second


@dataclass(frozen=True)
class Comparison(Sweep):
    """`runs` holds every seed's. Tables have each method's median run, best first."""

    link: Link = field(default_factory=Link)
    target: float | None = None

    @property
    def groups(self) -> dict[str, list[Result]]:
        return ranked(labelled(self.runs))

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.summary()["runs"], index=list(self.groups))

    def summary(self) -> dict[str, Any]:
        runs = map(median, self.groups.values())
        rows = [run.summary() | {"link_seconds": self.link.seconds(run)} for run in runs]
        return {"runs": rows, "best": rows[0], "target": self.target}


def ranked(groups: Mapping[str, Sequence[Result]]) -> dict[str, list[Result]]:
    ordered = sorted(groups, key=lambda label: rank(median(groups[label])))
    return {label: sorted(groups[label], key=rank) for label in ordered}


def table_cells(groups: Mapping[str, Sequence[Result]], link: Link) -> list[list[str]]:
    runs = {label: median(group) for label, group in groups.items()}

    def first_known(*names: str) -> list[str]:
        return [n for n in names if any(getattr(run, n) is not None for run in runs.values())][:1]

    names = ["compressor", "step", "status", "rounds", "bytes_up", "bytes_down"]
    names += first_known("gap", "loss") + first_known("bytes_tuning")
    names += first_known("test_accuracy", "train_accuracy", "test_r2", "train_r2")
    rows = [["Method", *(FORMATS[name][0] for name in names), "Time"]]
    for label, run in runs.items():
        cells = {name: cell(name, getattr(run, name)) for name in names}
        cells["step"] = "own" if run.step_rule == "adaptive" else f"{run.step:.3g}"
        rows.append([label, *cells.values(), f"{link.seconds(run):,.1f} s"])
    return rows


def _quantity(given: float | str, units: Mapping[str, float], rule: str) -> float:
    found = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) *(.*)", str(given).strip())
    if not found or found[2] not in units:
        raise InputError(f"{rule}, not {given!r}.")
    return float(found[1]) * units[found[2]]
