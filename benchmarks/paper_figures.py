"""Draw the figures of docs/papers.md from a folder that `thinwire reproduce` wrote.

python benchmarks/paper_figures.py FOLDER
"""

import sys
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from thinwire.results import figures
from thinwire.results.folder import open_runs

PANELS = {
    "non-local": [("gap", "epochs")],
    "local": [("gap", "epochs")],
    "theoretical": [("gap", "epochs")],
    "nonconvex": [("grad_norm", "bytes")],
    "last-layer": [("loss", "epochs"), ("grad_norm", "epochs"), ("test_accuracy", "bytes")],
}


def curves_in(folder: Path) -> dict:
    groups = {}
    for run in open_runs(folder):
        trace = {name: own for name, own in run.trace.items() if "bound" not in name}
        certified = run.step_rule == "theory" and "nonconvex" in folder.name
        groups[run.method + ", certified" * certified] = [replace(run, trace=trace)]
    return dict(sorted(groups.items(), key=lambda item: "certified" in item[0]))


for name, axes in PANELS.items():
    panels = [
        (folder, *own) for folder in sorted(Path(sys.argv[1]).glob(f"{name}-*")) for own in axes
    ]
    figure = Figure((11, 3.8), layout="constrained")
    for part, (folder, metric, clock) in zip(
        figure.subfigures(1, len(panels)), panels, strict=True
    ):
        figures.curves(part, curves_in(folder), metric, clock)
        part.suptitle(folder.name.removeprefix(f"{name}-"))
    lines = figure.axes[0].get_lines()
    figure.legend(handles=lines, loc="outside lower center", ncols=6, frameon=False, fontsize=8)
    figure.savefig(Path(__file__).parents[1] / "docs/figures" / f"{name}.png", dpi=90)
