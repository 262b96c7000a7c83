"""Starting real ranks on loopback, and what they run."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def started(commands, **environment):
    """One process for each list of arguments to Python."""
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": str(len(commands)),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).parent),
        **environment,
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, words)],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            **pipes,
        )
        for rank, words in enumerate(commands)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            with process:
                process.kill()


def finished(commands):
    """Each rank's exit code, output and errors."""
    with started(commands) as processes:
        texts = [process.communicate(timeout=240) for process in processes]
    return [(process.returncode, *text) for process, text in zip(processes, texts, strict=True)]


def on_ranks(count, function, *arguments):
    """Call a test module's function on so many ranks. Its assertions must hold on all."""
    code = f"import {function.__module__} as m; m.{function.__name__}(*{arguments!r})"
    outcomes = finished([["-c", code]] * count)
    assert not any(code for code, *_ in outcomes), "\n".join(errors for *_, errors in outcomes)
