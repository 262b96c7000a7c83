"""The default against float32 L-BFGS: rounds, bytes per client, and time on the link.

python benchmarks/traffic.py
"""

from functools import partial

import numpy as np
from harness import PAPER_L2, paper_problem, path, print_header, print_row, seconds

import thinwire as tw

FILES = {
    "abalone.bz2": {"model": "least-squares"},
    "heart_disease_uci.csv": {"label": "HeartDisease", "drop": "id", "split": "column:dataset"},
    "tables/telco-churn.csv": {"label": "Churn"},
    "dna.scale": {},
    "a9a": {},
    "w8a": {},
}
COLUMNS = ("Data", "float32 L-BFGS", "The default", "Rounds", "Bytes", "Link", "Computing")


def costs(problem: tw.Problem, method: str, **budget: float) -> np.ndarray:
    """Rounds, bytes, seconds on the link and seconds of computing: medians of 3 seeds."""
    figures = []
    for seed in range(3):
        run = partial(tw.run, problem, method, seed=seed, **budget)
        result = run()
        assert result.status == "converged"
        figures.append([result.rounds, result.bytes_total, result.link_seconds, seconds(run)])
    return np.median(figures, axis=0)


def print_table(problems: dict[str, tw.Problem], **budget: float) -> None:
    def in_words(ratio: np.ndarray) -> list[str]:
        rounds, nbytes, link, computing = ratio
        return [f"{rounds:.2f}×", f"{1 / nbytes:.1f}× less", f"{link:.2f}×", f"{computing:.2f}×"]

    print_header(*COLUMNS)
    ratios = []
    for name, problem in problems.items():
        peer, own = (costs(problem, method, **budget) for method in ("l-bfgs", "default"))
        ratios.append(own / peer)
        cells = [f"{each[0]:.0f} rounds, {each[1] / 1000:.1f} kB" for each in (peer, own)]
        print_row([name, *cells, *in_words(ratios[-1])])
    print_row(["geometric mean", "", "", *in_words(np.exp(np.log(ratios).mean(axis=0)))])


def main() -> None:
    print_table({name: paper_problem(name) for name in PAPER_L2}, target=1e-6)
    print()
    print_table({name: tw.prepare(path(name), **options) for name, options in FILES.items()})


if __name__ == "__main__":
    main()
