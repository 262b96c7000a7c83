"""What the benchmarks share: the public data sets, timing, and tables."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import thinwire as tw

DATA = Path(os.environ.get("THINWIRE_DATA", Path(__file__).parents[2] / "shared" / "data"))

PAPER_L2 = {"mushrooms": 1.293e-4, "a9a": 7.859e-5, "w8a": 3.306e-5}
"""These give the condition number of about 10⁴ that Sadiev et al. use."""


def path(name: str) -> Path:
    if not (DATA / name).exists():
        sys.exit(f"{name} is not in {DATA}. Set THINWIRE_DATA to a folder of LibSVM files.")
    return DATA / name


def paper_problem(name: str, l2: float | None = None) -> tw.LogisticRegression:
    clients = tw.split(tw.load(path(name)), 20, "sorted")
    return tw.LogisticRegression(clients, l2=PAPER_L2[name] if l2 is None else l2)


def cifar_clients(clients: int, images: int | None = None) -> tuple[list, object]:
    """Label-sorted clients, and the test images."""
    training, test = tw.torch.load_images(path("cifar10"))
    order = np.argsort(training.labels[:images], kind="stable")
    return [training.take(rows) for rows in np.array_split(order, clients)], test


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of a few runs, which leaves out compilation and the start of workers."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(names)
    print("|" + "---|" * len(names))
