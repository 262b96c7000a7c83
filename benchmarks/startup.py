"""Time whole commands: the first one ever, which compiles the kernels, and later ones.

python benchmarks/startup.py
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

from harness import path, print_header, print_row, seconds


def main() -> None:
    data = str(path("mushrooms"))
    commands = {
        "run, one epoch": ["run", data, "--method=diana-rr", "--step=0.5", "--epochs=1"],
        "run, defaults": ["run", data],
        "--help": ["--help"],
    }
    print_header("Command", "First ever", "Later")
    for name, arguments in commands.items():
        with tempfile.TemporaryDirectory() as cache:
            launch = partial(
                subprocess.run,
                [sys.executable, "-m", "thinwire", *arguments],
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                capture_output=True,
                check=True,
            )
            print_row([name, f"{seconds(launch, 1):.1f} s", f"{seconds(launch):.2f} s"])


if __name__ == "__main__":
    main()
