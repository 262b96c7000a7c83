"""Results in words and table cells, for the terminal and the report alike."""

from collections.abc import Callable, Iterable
from typing import Any

from thinwire.amounts import count, size
from thinwire.results.result import Result

PARTS = ("method", "compressor", "downlink", "server", "schedule", "options")
SETTINGS = ("step", "local_step", "momentum", "alpha")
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
}
_ENDINGS = {"converged": "converged", "budget": "stopped at the budget", "diverged": "diverged"}
_MOST_SITES = 30


def cell(name: str, value: Any) -> str:
    return "-" if value is None else FORMATS[name][1](value)


def listed(result: Result, names: Iterable[str]) -> str:
    return ", ".join(
        f"{FORMATS[name][0].lower().replace('r²', 'R²')} {cell(name, getattr(result, name))}"
        for name in names
        if getattr(result, name) is not None
    )


def about_the_problem(result: Result) -> list[tuple[str, str]]:
    facts = [line for line in result.about.facts.items() if line[0] != "Method"]
    return [line for line in [*facts, *(("Note", note) for note in result.notes)] if line[1]]


def about_the_run(result: Result) -> list[tuple[str, str]]:
    ending = (
        f"{_ENDINGS[result.status]} after {count(result.rounds, 'round')} "
        f"({count(result.epochs, 'epoch')}) in {result.seconds:.2f} s"
    )
    rule = "" if result.step_rule == "given" else f" ({result.step_rule})"
    lines = [
        ("Method", result.about.facts.get("Method", result.method)),
        ("Settings", listed(result, SETTINGS) + rule),
        ("Result", ending),
        ("Objective", listed(result, ["loss", "gap", "grad_norm"])),
        ("Accuracy", listed(result, ["train_accuracy", "test_accuracy"])),
        ("Fit", listed(result, ["train_r2", "test_r2"])),
    ]
    for site, scores in list((result.sites or {}).items())[:_MOST_SITES]:
        (_, rows), (name, score) = scores.items()
        lines.append(("Site", f"{site}: {cell(name, score)} on {count(rows or 0, 'held-out row')}"))
    lines.append(("Sent", _traffic(result)))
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
