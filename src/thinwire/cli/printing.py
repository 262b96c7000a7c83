"""Results as text for people, and as JSON for programs."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from thinwire.methods.assembly import fitted
from thinwire.methods.method import Method
from thinwire.problems.base import Problem
from thinwire.results import wording
from thinwire.results.ranking import Comparison, Link, table_cells
from thinwire.results.result import Result, Sweep
from thinwire.results.wording import FORMATS, PARTS, SETTINGS, cell, listed


def print_json(summary: dict[str, Any]) -> None:
    print(json.dumps(summary, allow_nan=False))


def print_run(result: Result, out: str | None) -> None:
    print_labelled(
        [*wording.about_the_problem(result), *wording.about_the_run(result), ("Saved", out or "")]
    )


def print_comparison(comparison: Comparison, report: object) -> None:
    print_labelled(wording.about_the_problem(comparison.best))
    print()
    print_table(table_cells(comparison.groups, comparison.link), str.rjust)
    order = "loss" if comparison.target is None else f"bytes to f − f* ≤ {comparison.target:g}"
    print(
        f"\nRanked by {order}. Bytes are per client; time is that on the wire at {comparison.link}."
    )
    print(f"Report: {report}")


def print_outcome(title: str, runs: Mapping[str, Result], verdicts: Iterable[object]) -> None:
    print(title, end="\n\n")
    print_table(table_cells({label: [run] for label, run in runs.items()}, Link()), str.rjust)
    print("", *verdicts, "", sep="\n")


def print_sweep(problem: Problem, methods: Sequence[Method], sweep: Sweep) -> None:
    method = fitted(methods[0], problem, numbers_given=True).describe() * (len(methods) == 1)
    print_labelled(
        [*problem.facts().items(), *(("Note", n) for n in problem.notes), ("Method", method)]
    )
    best = sweep.best
    print()
    print_runs(sweep.runs, best)
    print()
    if best.status == "diverged":
        print("Every run diverged. Try smaller steps.")
    else:
        print(f"* Best: {listed(best, SETTINGS)}")
        steps = sorted({run.step or 0.0 for run in sweep.runs})
        if len(steps) > 2 and best.step in (steps[0], steps[-1]):
            print("  That step is at the edge of the grid, so a wider one may do better.")


def print_runs(runs: Sequence[Result], best: Result) -> None:
    """A table of the columns that apply. A setting that all runs share is left out."""

    def shown(name: str) -> bool:
        values = {getattr(run, name) for run in runs}
        return len(values) > 1 if name in (*PARTS, *SETTINGS[1:], "seed") else values != {None}

    names = [n for n in FORMATS if shown(n) and n not in ("bytes_up", "bytes_down")]
    rows = [
        ["*" * (run is best), *(cell(name, getattr(run, name)) for name in names)] for run in runs
    ]
    print_table([["", *(FORMATS[name][0] for name in names)], *rows], str.rjust)


def print_table(
    rows: Sequence[Sequence[str]], align: Callable[[str, int], str] = str.ljust
) -> None:
    """Plain aligned columns, which no terminal width can truncate."""
    rows = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(align, row, widths)).rstrip())


def divergence(result: Result) -> str:
    return f"The run diverged by round {result.rounds:,} with the step {result.step:.6g}. " + (
        "Try a smaller step." if result.bytes_tuning is None else "Is the data badly scaled?"
    )


def print_labelled(lines: Iterable[tuple[str, str]]) -> None:
    print_table([line for line in lines if line[1]])


def _printable(text: str) -> str:
    """Names from users' data must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
