"""Results as text for people, and as JSON for programs."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from thinwire.amounts import count, size
from thinwire.methods.assembly import options_of
from thinwire.methods.method import Method
from thinwire.problems.base import Problem
from thinwire.problems.linear import LinearProblem
from thinwire.problems.models import Classifier
from thinwire.results.result import Result, Sweep


def print_json(summary: dict[str, Any]) -> None:
    print(json.dumps(summary, allow_nan=False))


_PARTS = ("method", "compressor", "downlink", "server", "schedule")
_FORMATS: dict[str, tuple[str, Callable[[Any], str]]] = {
    **{part: (part.title(), str) for part in _PARTS},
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
}
_SETTINGS = ("step", "local_step", "momentum", "alpha")
_USUAL_OPTIONS = {
    "batch": None,
    "sampling": "with-replacement",
    "noise": None,
    "probability": None,
    "local_epochs": 1,
    "participation": None,
}
_ENDINGS = {"converged": "converged", "budget": "stopped at the budget", "diverged": "diverged"}


def print_run(problem: Problem, method: Method, result: Result) -> None:
    ending = (
        f"{_ENDINGS[result.status]} after {count(result.rounds, 'round')} "
        f"({count(result.epochs, 'epoch')}) in {result.seconds:.2f} s"
    )
    rule = "" if result.step_rule == "given" else f" ({result.step_rule})"
    lines = [
        *_introduction(problem, method),
        ("Settings", _listed(result, _SETTINGS) + rule),
        ("Result", ending),
        ("Objective", _listed(result, ["loss", "gap", "grad_norm"])),
        ("Accuracy", _listed(result, ["train_accuracy", "test_accuracy"])),
        ("Fit", _listed(result, ["train_r2", "test_r2"])),
        ("Sent", _traffic(result)),
    ]
    if result.bytes_tuning is not None:
        lines.append(("Search", f"{size(result.bytes_tuning)} more per client to find the step"))
    if result.status == "budget" and result.trace["loss"][-1] > result.trace["loss"][0]:
        lines.append(("Warning", "the loss ended above where it began; try a smaller step"))
    print_labelled(lines)


def print_sweep(problem: Problem, methods: Sequence[Method], sweep: Sweep) -> None:
    print_labelled(_introduction(problem, methods[0])[: 3 if len(methods) == 1 else 2])
    best = sweep.best
    print()
    print_runs(sweep.runs, best)
    print()
    if best.status == "diverged":
        print("Every run diverged. Try smaller steps.")
    else:
        print(f"* Best: {_listed(best, _SETTINGS)}")
        steps = sorted({run.step or 0.0 for run in sweep.runs})
        if len(steps) > 2 and best.step in (steps[0], steps[-1]):
            print("  That step is at the edge of the grid, so a wider one may do better.")


def print_runs(runs: Sequence[Result], best: Result) -> None:
    """A table of the columns that apply. A setting that all runs share is left out."""

    def shown(name: str) -> bool:
        values = {getattr(run, name) for run in runs}
        return len(values) > 1 if name in (*_PARTS, *_SETTINGS[1:], "seed") else values != {None}

    names = list(filter(shown, _FORMATS))
    rows = [["*" * (run is best), *(_cell(run, name) for name in names)] for run in runs]
    print_table([["", *(_FORMATS[name][0] for name in names)], *rows], str.rjust)


def print_table(
    rows: Sequence[Sequence[str]], align: Callable[[str, int], str] = str.ljust
) -> None:
    """Plain aligned columns, which no terminal width can truncate."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(align, row, widths)).rstrip())


def divergence(result: Result) -> str:
    return f"The run diverged by round {result.rounds:,} with the step {result.step:.6g}. " + (
        "Try a smaller step." if result.bytes_tuning is None else "Is the data badly scaled?"
    )


def _introduction(problem: Problem, method: Method) -> list[tuple[str, str]]:
    data = f"{count(problem.sizes.sum(), 'row')} on {count(len(problem.sizes), 'client')}"
    model = [problem.name, count(problem.dimension, "weight")]
    if problem.penalty.strength:
        model.append(str(problem.penalty))
    if isinstance(problem, LinearProblem) and problem.test is not None:
        data += f", {len(problem.test):,} held out"
    if isinstance(problem, Classifier):
        model.insert(1, f"{len(problem.classes):,} classes")
    parts = [method.name, f"{method.compressor} up", f"{method.downlink} down"]
    options = options_of(method.estimator) | options_of(method.exchange)
    options["participation"] = method.participation
    parts += [
        f"{name.replace('_', ' ')} {options[name]}"
        for name, usual in _USUAL_OPTIONS.items()
        if options.get(name) not in (None, usual)
    ]
    parts += [
        str(p) for p in (method.server, method.schedule) if str(p) not in ("descent", "constant")
    ]
    return [("Data", data), ("Model", ", ".join(model)), ("Method", ", ".join(parts))]


def _traffic(result: Result) -> str:
    sent = f"{size(result.bytes_up)} up and {size(result.bytes_down)} down per client"
    if result.bytes_total >= result.bytes_float32:
        return sent
    saving = result.bytes_float32 / result.bytes_total
    return f"{sent}: {saving:.1f}× less than float32's {size(result.bytes_float32)} in all"


def _cell(result: Result, name: str) -> str:
    value = getattr(result, name)
    return "-" if value is None else _FORMATS[name][1](value)


def _listed(result: Result, names: Iterable[str]) -> str:
    known = [name for name in names if getattr(result, name) is not None]
    return ", ".join(
        f"{_FORMATS[name][0].lower().replace('r²', 'R²')} {_cell(result, name)}" for name in known
    )


def print_labelled(lines: Iterable[tuple[str, str]]) -> None:
    print_table([line for line in lines if line[1]])
