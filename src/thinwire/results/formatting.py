"""Results in words and tables, ranked, with the time that each would take on a given link."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from thinwire.amounts import count, size
from thinwire.results.link import USUAL, Link
from thinwire.results.result import NUMBERS, PARTS, Result, Sweep, labelled, median, rank

if TYPE_CHECKING:
    import pandas as pd

FORMATS: dict[str, tuple[str, Callable[[Any], str]]] = {
    **{part: (part.title(), str) for part in PARTS},
    "step": ("Step", "{:.6g}".format),
    "local_step": ("Local step", "{:.6g}".format),
    "momentum": ("Momentum", "{:.4g}".format),
    "alpha": ("Alpha", "{:.4g}".format),
    "seed": ("Seed", str),
    "status": ("Status", str),
    "rounds": ("Rounds", "{:,}".format),
    "loss": ("Loss", "{:.9g}".format),
    "gap": ("Gap", "{:.2e}".format),
    "grad_norm": ("Gradient", "{:.2e}".format),
    "train_accuracy": ("Train", "{:.2%}".format),
    "test_accuracy": ("Test", "{:.2%}".format),
    "train_r2": ("Train R²", "{:.4g}".format),
    "test_r2": ("Test R²", "{:.4g}".format),
    "bytes_total": ("Bytes", size),
    "bytes_up": ("Up", size),
    "bytes_down": ("Down", size),
    "bytes_tuning": ("Tuning", size),
    "link_seconds": ("Time", "{:,.2f} s".format),
}
_ENDINGS = {"budget": "stopped at the budget", "no-optimum": "found that no optimum exists"}
_MOST_SITES = 30


def cell(name: str, value: Any) -> str:
    return "-" if value is None else FORMATS[name][1](value)


def listed(result: Result, names: Iterable[str]) -> str:
    known = [name for name in names if getattr(result, name) is not None]
    words = (f"{FORMATS[name][0].lower()} {cell(name, getattr(result, name))}" for name in known)
    return ", ".join(words).replace("r²", "R²")


def about_the_problem(result: Result) -> list[tuple[str, str]]:
    facts = [line for line in result.about.facts.items() if line[0] != "Method"]
    return [line for line in [*facts, *(("Note", note) for note in result.notes)] if line[1]]


def summary_lines(result: Result, out: object) -> list[tuple[str, str]]:
    return [*about_the_problem(result), *about_the_run(result), ("Saved", str(out or ""))]


def about_the_run(result: Result, link: Link = USUAL) -> list[tuple[str, str]]:
    ending = (
        f"{_ENDINGS.get(result.status, result.status)} after {count(result.rounds, 'round')} "
        f"({count(result.epochs, 'epoch')}) in {result.seconds:.2f} s"
    )
    rule = "" if result.step_rule == "given" else f" ({result.step_rule})"
    settings = listed(result, NUMBERS)
    lines = [
        ("Method", result.about.facts.get("Method", result.method)),
        ("Settings", settings and settings + rule),
        ("Result", ending),
        ("Warning", result.remedy or ""),
        ("Objective", listed(result, ["loss", "gap", "grad_norm"])),
        ("Accuracy", listed(result, ["train_accuracy", "test_accuracy"])),
        ("Fit", listed(result, ["train_r2", "test_r2"])),
    ]
    for site, scores in list((result.sites or {}).items())[:_MOST_SITES]:
        (_, rows), (name, score) = scores.items()
        lines.append(("Site", f"{site}: {cell(name, score)} on {count(rows or 0, 'held-out row')}"))
    lines.append(("Sent", _traffic(result)))
    lines.append(("Link", f"{link.seconds(result.rounds, result.bytes_total):,.2f} s at {link}"))
    if result.bytes_tuning:
        lines.append(("Search", f"{size(result.bytes_tuning)} more per client to find the step"))
    if result.status == "budget" and result.trace["loss"][-1] > result.trace["loss"][0]:
        lines.append(("Warning", "the loss ended above where it began; try a smaller step"))
    return [line for line in lines if line[1]]


def _traffic(result: Result) -> str:
    sent = f"{size(result.bytes_up)} up and {size(result.bytes_down)} down per client"
    if result.bytes_total >= result.bytes_float32:
        return sent
    saving = result.bytes_float32 / result.bytes_total
    return f"{sent}: {saving:.1f}× less than float32's {size(result.bytes_float32)} in all"


@dataclass(frozen=True)
class Comparison(Sweep):
    """`runs` holds every seed's. Tables have each method's median run, best first."""

    target: float | None = None

    @property
    def groups(self) -> dict[str, list[Result]]:
        return ranked(labelled(self.runs))

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.summary()["runs"], index=list(self.groups))

    def summary(self) -> dict[str, Any]:
        rows = [median(group).summary(self.link) for group in self.groups.values()]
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
        cells["step"] = f"{run.step:.3g}" if "step" in run.hyperparameters else "own"
        rows.append([label, *cells.values(), f"{link.seconds(run.rounds, run.bytes_total):,.2f} s"])
    return rows
