"""Results as text for people, and as JSON or CSV for programs."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from thinwire.arrays import Array
from thinwire.cli.commands import with_flags
from thinwire.data.dataset import label_text
from thinwire.errors import InputError, need_torch
from thinwire.problems.base import Shape
from thinwire.problems.linear.predictor import Predictor, as_probabilities
from thinwire.results import formatting, storage
from thinwire.results.folder import MODEL, open_run
from thinwire.results.formatting import FORMATS, Comparison, cell, listed, table_cells
from thinwire.results.link import USUAL
from thinwire.results.result import NUMBERS, PARTS, Result, Sweep


def print_json(summary: dict[str, Any]) -> None:
    print(json.dumps(summary, allow_nan=False))


def print_comparison(comparison: Comparison, report: object) -> None:
    print_labelled(formatting.about_the_problem(comparison.best))
    print()
    print_table(table_cells(comparison.groups, comparison.link), str.rjust)
    order = "loss" if comparison.target is None else f"bytes to f − f* ≤ {comparison.target:g}"
    print(
        f"\nRanked by {order}. Bytes are per client; time is that on the wire at {comparison.link}."
    )
    print(f"Report: {report}")


def print_outcome(title: str, runs: Mapping[str, Result], verdicts: Iterable[object]) -> None:
    print(title, end="\n\n")
    print_table(table_cells({label: [run] for label, run in runs.items()}, USUAL), str.rjust)
    print("", *verdicts, "", sep="\n")


def print_sweep(problem: Shape, sweep: Sweep) -> None:
    methods = {run.about.facts["Method"] for run in sweep.runs}
    notes = dict.fromkeys([*problem.notes, *(note for run in sweep.runs for note in run.notes)])
    method = methods.pop() if len(methods) == 1 else ""
    print_labelled([*problem.facts().items(), *(("Note", n) for n in notes), ("Method", method)])
    best = sweep.best
    print()
    print_runs(sweep.runs, best)
    print()
    if best.status == "diverged":
        print("Every run diverged. Try smaller steps.")
    else:
        options = [best.options] if len({run.options for run in sweep.runs}) > 1 else []
        print(f"* Best: {', '.join([listed(best, NUMBERS), *options])}")
        steps = sorted({run.hyperparameters.get("step", 0.0) for run in sweep.runs})
        if len(steps) > 2 and best.step in (steps[0], steps[-1]):
            print("  That step is at the edge of the grid, so a wider one may do better.")


def print_runs(runs: Sequence[Result], best: Result) -> None:
    """A table of the columns that apply. A setting that all runs share is left out."""

    def shown(name: str) -> bool:
        values = {getattr(run, name) for run in runs}
        return len(values) > 1 if name in (*PARTS, *NUMBERS[1:], "seed") else values != {None}

    names = [n for n in FORMATS if shown(n) and n not in ("bytes_up", "bytes_down")]
    rows = [
        ["*" if run is best else "", *(cell(name, getattr(run, name)) for name in names)]
        for run in runs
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
    print_table([(label, with_flags(text)) for label, text in lines if text])


def _printable(text: str) -> str:
    """Names from users' data must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_predictions(
    run: str, data: str, network: str | None, decimal: str | None, *, probabilities: bool
) -> None:
    scores, description = _scores(run, data, network, decimal)
    header, classes = [description.get("label") or "prediction"], description["classes"]
    if classes is None:
        if probabilities:
            raise InputError("The model predicts values, so it gives no probabilities.")
        rows = scores.tolist()
    else:
        names = list(map(label_text, classes))
        shares = as_probabilities(scores)
        rows = [[names[likeliest]] for likeliest in shares.argmax(axis=1)]
        if probabilities:
            header += [f"p({name})" for name in names]
            rows = [[*row, *own] for row, own in zip(rows, shares.tolist(), strict=True)]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # No label may be replaced by a question mark.
    sys.stdout.write(storage.as_csv([header, *rows]))


def _scores(
    run: str, data: str, network: str | None, decimal: str | None
) -> tuple[Array, dict[str, Any]]:
    result = open_run(run)
    if result.status == "diverged":
        raise InputError(f"The run in {run} diverged, so its model predicts nothing.")
    if isinstance(model := result.model, Predictor):
        return model.scores(model.prepared(data, decimal)), vars(model.schema)
    if not (description := storage.read_arrays(Path(run, MODEL))[1].get("network")):
        raise InputError(f"The run in {run} is of a problem built in Python. Use it from there.")
    need_torch()
    from thinwire.torch import networks

    scores = networks.scores(model, description, network, data, decimal)
    return scores, description.get("schema", description)
