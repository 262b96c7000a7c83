"""The DDP hook beside plain all-reduce and PyTorch's fp16 and PowerSGD hooks, on two ranks.

python benchmarks/ddp.py [speed] [cnn] [transformer]

`speed` needs root: it joins two network namespaces by a link that it shapes.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import print_header, print_row

WORKER = Path(__file__).with_name("ddp_worker.py")
SPACES = [f"thinwire{os.getpid()}-{rank}" for rank in range(2)]


@contextmanager
def link(rate: str | None) -> Iterator[None]:
    commands = [f"ip netns add {space}" for space in SPACES]
    commands.append("ip link add wire netns {} type veth peer name wire netns {}".format(*SPACES))
    for rank, space in enumerate(SPACES):
        commands.append(f"ip -n {space} addr add 10.77.0.{rank + 1}/24 dev wire")
        commands += [f"ip -n {space} link set {device} up" for device in ("lo", "wire")]
        if rate:
            commands.append(
                f"tc -n {space} qdisc add dev wire root tbf rate {rate} burst 32kb latency 50ms"
            )
    try:
        for command in commands:
            subprocess.run(command.split(), check=True)
        yield
    finally:
        for space in SPACES:
            subprocess.run(["ip", "netns", "del", space])


def on_two_ranks(task: str, *, apart: bool = False) -> dict:
    address, device = ("10.77.0.1", "wire") if apart else ("127.0.0.1", "lo")
    shared = {"MASTER_ADDR": address, "MASTER_PORT": "29512", "GLOO_SOCKET_IFNAME": device}
    ranks = [
        subprocess.Popen(
            [*["ip", "netns", "exec", space] * apart, sys.executable, WORKER, task],
            env=os.environ
            | shared
            | {"WORLD_SIZE": "2", "RANK": str(rank), "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
        )
        for rank, space in enumerate(SPACES)
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    return json.loads(outputs[0])


def speed() -> None:
    runs = []
    for rate in ("100mbit", None):
        with link(rate):
            runs.append(on_two_ranks("speed", apart=True))
    print_header("Hook", "100 Mbit/s", "Unshaped", "Sent a step", "By the interface")
    for name, slow in runs[0].items():
        times = [
            f"{run[name]['seconds']:.2f} s ({run['plain']['seconds'] / run[name]['seconds']:.1f}×)"
            for run in runs
        ]
        print_row([name, *times, f"{slow['sent'] / 1e6:.2f} MB", f"{slow['counted'] / 1e6:.2f} MB"])


def quality(task: str, heading: str, form: str) -> None:
    print_header("Hook", heading, "By seed", "Sent a step")
    for name, runs in on_two_ranks(task).items():
        scores, sent = np.transpose(runs)
        each = ", ".join(format(score, form) for score in scores)
        print_row([name, format(scores.mean(), form), each, f"{sent.mean() / 1000:.1f} kB"])


def cnn() -> None:
    quality("cnn", "Test accuracy", ".1%")


def transformer() -> None:
    quality("transformer", "Test loss", ".4f")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "cnn", "transformer"]:
        globals()[part]()
