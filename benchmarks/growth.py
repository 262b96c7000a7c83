"""How the time and the peak memory of a run grow with the rows, the clients and the rounds.

python benchmarks/growth.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import path, print_header, print_row


def cost(data: object, options: str) -> list[str]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "thinwire", "run", str(data), *options.split()]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return [f"{time.perf_counter() - started:.1f} s", f"{usage.ru_maxrss / 1000:,.0f} MB"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (tenfold := Path(folder, "a9a")).write_bytes(10 * path("a9a").read_bytes())
        cost(path("a9a"), "--rounds 2")  # Compiles.
        print_header("Data", "Options", "Time", "Peak memory")
        for name, data, options in [
            ("a9a", path("a9a"), "--rounds 500"),
            ("a9a ten times", tenfold, "--rounds 500"),
            ("a9a", path("a9a"), "--rounds 500 --clients 200"),
            ("a9a", path("a9a"), "--rounds 500 --clients 2000"),
            ("iris", "iris", "--method gd --step 0.1 --rounds 20000"),
            ("iris", "iris", "--method gd --step 0.1 --rounds 1000000"),
            ("news20", path("news20.bz2"), "--clients 20"),
        ]:
            print_row([name, f"`{options}`", *cost(data, options)])


if __name__ == "__main__":
    main()
