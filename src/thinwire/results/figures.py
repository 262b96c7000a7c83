"""Figures of runs: curves with bands over seeds, and how much the step matters."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from thinwire.arrays import Array
from thinwire.errors import look_up
from thinwire.results.link import USUAL, Link

if TYPE_CHECKING:
    from thinwire.results.result import Result

Groups: TypeAlias = Mapping[str, Sequence["Result"]]
"""For each curve its runs, one a seed, with the median run in the middle."""

SIZE = (4.4, 3.2)
CLOCKS = {
    "bytes": "Bytes per client, up and down",
    "time": "Time on the link",
    "rounds": "Rounds",
    "epochs": "Epochs",
}
METRICS = {
    "gap": "f − f*",
    "loss": "Loss",
    "grad_norm": "Gradient norm",
    "test_accuracy": "Test accuracy",
    "train_accuracy": "Training accuracy",
    "test_r2": "Test R²",
    "train_r2": "Training R²",
}
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#222222", "#882255", "#999933", "#888888"),
)
_POINTS = 500


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def metrics_of(groups: Groups) -> list[str]:
    """The error, the gradient norm and a score, as far as every run has them."""
    shared = [m for m in METRICS if all(m in runs[0].trace for runs in groups.values())]
    scores = [metric for metric in shared if metric.startswith(("test", "train"))]
    return [shared[0], *(metric for metric in shared if metric == "grad_norm"), *scores[:1]]


def curves(figure: Figure, groups: Groups, metric: str, clock: str, link: Link = USUAL) -> None:
    axes = _axes(figure, look_up("axis", clock, CLOCKS), look_up("metric", metric, METRICS))
    ends = [_clock(runs[0], clock, link)[-1] for runs in groups.values()]
    spread_out = max(ends) > 8 * min(ends) > 0
    seen = []
    for index, (label, runs) in enumerate(groups.items()):
        lines = [_line(run, metric, clock, link, spread_out) for run in runs]
        x, y = lines[len(lines) // 2]
        dashes = ["-", "--", "-."][index // len(COLOURS) % 3]
        axes.plot(x, y, dashes, color=colour(index), linewidth=1.4, label=label)
        seen.append(y)
        if len(runs) > 1 and all(len(own) for own, _ in lines):
            band = [np.interp(x, *line) for line in lines]
            axes.fill_between(
                x, np.min(band, 0), np.max(band, 0), color=colour(index), alpha=0.2, lw=0
            )
        if f"{metric}_bound" in runs[0].trace:
            bound = _line(runs[0], f"{metric}_bound", clock, link, spread_out)
            axes.plot(*bound, ":", color=colour(index), linewidth=1.2, label=f"{label}, bound")
    values = np.concatenate(seen)
    if not metric.startswith(("test", "train")) and (values > 0).any():
        if metric != "loss" or (values > 0).all():
            axes.set_yscale("log", nonpositive="mask")
    elif metric.endswith("r2"):
        axes.set_ylim(bottom=max(axes.get_ylim()[0], -0.1))
    if spread_out:
        axes.set_xscale("log")
    axes.xaxis.set_major_formatter(
        EngFormatter({"bytes": "B", "time": "s"}.get(clock, ""), sep=" ")
    )
    axes.xaxis.set_minor_formatter(NullFormatter())


def sensitivity(figure: Figure, groups: Groups) -> None:
    """Where each trial of a search ended, at its best local step."""
    metric = "gap" if metrics_of(groups)[0] == "gap" else "loss"
    axes = _axes(figure, "Step", f"{METRICS[metric]} when the trial ended")
    for index, (label, runs) in enumerate(groups.items()):
        trials = [t for run in runs for t in run.trials if t.status != "diverged"]
        best = {t.step: t for t in sorted(trials, key=lambda t: (t.step, -getattr(t, metric)))}
        if best:
            errors = [getattr(trial, metric) for trial in best.values()]
            faces = ["white" if t.status == "dropped" else colour(index) for t in best.values()]
            axes.plot(list(best), errors, color=colour(index), linewidth=1.2, label=label)
            axes.scatter(list(best), errors, 14, faces, edgecolors=colour(index), zorder=3)
    if axes.get_lines():
        axes.set_xscale("log", base=2)
    if metric == "gap" and axes.dataLim.y1 > 0:
        axes.set_yscale("log", nonpositive="mask")


def with_legend(figure: Figure) -> Figure:
    lines = figure.axes[0].get_lines()
    labels = [str(line.get_label()) for line in lines]
    columns = 2 if max(map(len, labels), default=0) > 16 else 3
    figure.set_figheight(SIZE[1] + 0.19 * -(-len(lines) // columns))
    legend = figure.legend(
        lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


@contextmanager
def for_print() -> Iterator[None]:
    """Embedded TrueType fonts, as publishers ask. A name in another script is not an error."""
    style: Any = {"pdf.fonttype": 42, "savefig.dpi": 200, "svg.hashsalt": "thinwire"}
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _axes(figure: Figure, x: str, y: str) -> Axes:
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.6)
    axes.tick_params(labelsize=8.5)
    axes.tick_params(which="minor", length=0, labelsize=7)
    return axes


def _clock(run: "Result", clock: str, link: Link) -> Array:
    sent = run.trace["bytes_up"] + run.trace["bytes_down"]
    return {**run.trace, "bytes": sent, "time": link.seconds(run.trace["rounds"], sent)}[clock]


def _line(
    run: "Result", metric: str, clock: str, link: Link, logarithmic: bool
) -> tuple[Array, Array]:
    x, y = _clock(run, clock, link), look_up("metric", metric, run.trace)
    known = np.flatnonzero(np.isfinite(y) & (abs(y) < 1e100) & ((x > 0) | (not logarithmic)))
    if len(known) > _POINTS:
        spacing = np.geomspace if logarithmic else np.linspace
        known = known[np.unique(spacing(1, len(known), _POINTS).round().astype(int) - 1)]
    return x[known], y[known]
