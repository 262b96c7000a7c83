"""Whole commands, beside a script that fits scikit-learn on the pooled rows; and their stages.

python benchmarks/startup.py
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

from harness import path, print_header, print_row, seconds

import thinwire as tw

PEER = """
import sys
from sklearn.datasets import load_svmlight_files
from sklearn.linear_model import LogisticRegression
X, y, X_test, y_test = load_svmlight_files(sys.argv[1:])
print('{"test_accuracy": %r}' % LogisticRegression().fit(X, y).score(X_test, y_test))
"""
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def launch(*words: object, **environment: str) -> str:
    command, merged = [sys.executable, *map(str, words)], os.environ | environment
    return subprocess.run(command, env=merged, capture_output=True, check=True, text=True).stdout


def commands() -> None:
    run = ["-m", "thinwire", "run", path("a9a"), "--test", path("a9a.t"), "--json"]
    print_header("On a9a", "Whole process", "Test accuracy")
    with tempfile.TemporaryDirectory() as empty:
        peer = None
        for name, work, repeats in [
            ("scikit-learn", partial(launch, "-c", PEER, path("a9a"), path("a9a.t")), 3),
            ("`thinwire run`", partial(launch, *run), 3),
            ("the first ever, which compiles", partial(launch, *run, NUMBA_CACHE_DIR=empty), 1),
            (
                "under torchrun, 2 ranks",
                partial(launch, *TORCHRUN, *run, GLOO_SOCKET_IFNAME="lo"),
                1,
            ),
        ]:
            time = seconds(work, repeats)
            peer = peer or time
            accuracy = json.loads(work())["test_accuracy"]
            print_row([name, f"{time:.2f} s ({time / peer:.1f}×)", f"{accuracy:.2%}"])
        time = seconds(partial(launch, "-m", "thinwire", "compare", "--out", f"{empty}/out"), 1)
    print(f"\n`thinwire compare` takes {time:.0f} s.")


def stages() -> None:
    print_header("Data", "Loading", "f*", "The default", "Tuning DIANA-RR, 200 epochs", "Report")
    for name in ("dna.scale", "w8a"):
        times = [seconds(partial(tw.prepare, path(name)))]
        fresh = iter([tw.prepare(path(name)) for _ in range(3)])
        times.append(seconds(lambda fresh=fresh: next(fresh).optimum))
        times.append(seconds(partial(tw.run, problem := tw.prepare(path(name)))))
        times.append(
            seconds(partial(tw.run, problem, tw.method("diana-rr", batch="10%"), epochs=200), 2)
        )
        with tempfile.TemporaryDirectory() as folder:
            times.append(seconds(partial(tw.report, tw.run(problem), folder), 2))
        print_row([name, *(f"{time:.2f} s" for time in times)])


if __name__ == "__main__":
    commands()
    stages()
