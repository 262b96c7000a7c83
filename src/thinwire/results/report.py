"""A report: one HTML file that needs nothing else, and its figures for print."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.resources import files
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinwire.errors import InputError
from thinwire.problems.linear.predictor import Predictor
from thinwire.results import formatting, storage
from thinwire.results.folder import REPORT, Folder, open_runs
from thinwire.results.formatting import ranked, table_cells
from thinwire.results.link import USUAL, Link
from thinwire.results.result import Result, Sweep, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 60


def report(
    runs: Folder | Result | Sweep | Iterable[Folder | Result],
    out: Folder,
    *,
    bandwidth: float | str = Link.bandwidth,
    latency: float | str = Link.latency,
) -> Path:
    """Write report.html, and figures/ as PDF and PNG, for results or saved runs."""
    if isinstance(runs, Sweep):
        runs = runs.runs
    items = [runs] if isinstance(runs, str | PathLike | Result) else list(runs)
    groups = labelled(item for item in items if isinstance(item, Result))
    for folder in (item for item in items if not isinstance(item, Result)):
        own = labelled(open_runs(folder))
        groups |= {f"{folder}: {name}" if len(items) > 1 else name: own[name] for name in own}
    if not groups:
        raise InputError("There are no runs to report on.")
    return write_report(Path(out), ranked(groups), Link(bandwidth, latency))


def write_report(
    out: Path,
    groups: Mapping[str, Sequence[Result]],
    link: Link = USUAL,
    *,
    title: str | None = None,
    findings: Sequence[str] = (),
    printable: bool = True,
) -> Path:
    from jinja2 import Environment

    from thinwire.results import figures

    first, alone = next(iter(groups.values()))[0], len(groups) == 1
    pictures: dict[str, list[dict[str, str]]] = {}
    with figures.for_print():
        for section, name, draw in _figures(groups, link):
            picture = _picture(draw, out / "figures" / name if printable else None)
            pictures.setdefault(section, []).append(picture)
    facts = formatting.about_the_problem(first) + (
        formatting.about_the_run(first, link) if alone else []
    )
    mix = dict(islice(first.about.label_mix.items(), _MOST_ROWS))
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = Environment(autoescape=True, trim_blocks=True).from_string(template)
    parts: dict[str, Any] = {
        "title": title or (next(iter(groups)) if alone else f"{len(groups)} methods compared"),
        "facts": facts,
        "findings": findings,
        "table": table_cells(groups, link),
        "link": link,
        "seeds": max(map(len, groups.values())),
        "bounded": any("_bound" in name for runs in groups.values() for name in runs[0].trace),
        "pictures": pictures,
        "labels": first.about.labels,
        "mix": mix,
        "hidden": len(first.about.label_mix) - len(mix),
        "coefficients": _coefficients(first) if alone else [],
    }
    storage.write_text(out / REPORT, page.render(colour=figures.colour, **parts))
    return out / REPORT


def _figures(
    groups: Mapping[str, Sequence[Result]], link: Link
) -> Iterator[tuple[str, str, Callable[["Figure"], None]]]:
    from thinwire.results import figures

    for metric in figures.metrics_of(groups):
        for clock in figures.CLOCKS:
            draw = partial(figures.curves, groups=groups, metric=metric, clock=clock, link=link)
            yield figures.METRICS[metric], f"{metric}-{clock}", draw
    if any(run.trials for runs in groups.values() for run in runs):
        yield "Sensitivity to the step", "sensitivity", partial(figures.sensitivity, groups=groups)


def _picture(draw: Callable[["Figure"], None], stem: Path | None) -> dict[str, str]:
    from matplotlib.figure import Figure

    from thinwire.results import figures

    figure, svg = Figure(figures.SIZE), io.BytesIO()
    figure.subplots_adjust(0.16, 0.15, 0.96, 0.97)
    draw(figure)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    if stem is not None:
        figures.with_legend(figure).set_layout_engine("constrained")
        for kind in ("pdf", "png"):
            with storage.replacing(stem.with_suffix(f".{kind}")) as partial_file:
                figure.savefig(partial_file, format=kind)
            figure.set_layout_engine("none")
    alt = f"{figure.axes[0].get_ylabel()} against {figure.axes[0].get_xlabel().lower()}"
    return {"svg": b64encode(svg.getvalue()).decode(), "alt": alt}


def _coefficients(result: Result) -> list[list[str]]:
    model = result.model
    if not isinstance(model, Predictor) or len(model.schema.scaling.scale) > _MOST_ROWS:
        return []
    header, *rows = model.coefficient_rows()
    return [header, *([name, *(f"{value:.4g}" for value in row)] for name, *row in rows)]
