"""Time thinwire beside baseline.py: the same work, with the loss recorded once an epoch.

python benchmarks/speed.py
"""

from functools import partial
from statistics import geometric_mean

import baseline
import numpy as np
from harness import PAPER_L2, paper_problem, path, print_header, print_row, seconds
from sklearn.datasets import load_svmlight_file

import thinwire as tw

EPOCHS, BASELINE_EPOCHS = 2000, 100
STEPS = "2^-20..2^3"
LANES = 24


def baseline_epoch(name: str, method: str) -> float:
    features, labels = load_svmlight_file(path(name))
    signs = np.where(labels == labels.max(), 1.0, -1.0)
    rows = features.multiply(signs[:, None]).tocsr()[np.argsort(signs, kind="stable")]
    runs = [baseline.train(rows, method, BASELINE_EPOCHS, dense) for dense in 2 * [True, False]]
    return min(time for time, _ in runs) / BASELINE_EPOCHS


def thinwire_epochs(name: str, method: str) -> list[float]:
    """Seconds an epoch for one run, and for each lane of a sweep on one core and on all."""
    problem = paper_problem(name, baseline.L2)
    recipe = tw.method(method, compressor="rand-k:2%", batch="10%")
    common = {"epochs": EPOCHS}
    if "local_step" in recipe.hyperparameters:
        common["local_step"] = baseline.LOCAL_STEP
    one = seconds(partial(tw.run, problem, recipe, step=baseline.STEP, **common))
    sweep = partial(tw.sweep, problem, recipe, step=STEPS, **common)
    # A lane that ended early would flatter the sweep.
    assert [run.epochs for run in sweep().runs] == LANES * [EPOCHS]
    per_lane = [seconds(partial(sweep, jobs=jobs), 1) / LANES for jobs in (1, None)]
    return [time / EPOCHS for time in (one, *per_lane)]


def main() -> None:
    for method in ["diana-rr", "diana-nastya"]:
        print_header(method, "baseline", "one run", "sweep, one core", "sweep, all cores")
        speedups = []
        for name in PAPER_L2:
            theirs, ours = baseline_epoch(name, method), thinwire_epochs(name, method)
            speedups.append([theirs / time for time in ours])
            cells = [f"{1e3 * time:.3f} ms ({theirs / time:.1f}×)" for time in ours]
            print_row([name, f"{1e3 * theirs:.2f} ms", *cells])
        means = [f"{geometric_mean(column):.1f}×" for column in zip(*speedups, strict=True)]
        print_row(["geometric mean", "", *means])


if __name__ == "__main__":
    main()
