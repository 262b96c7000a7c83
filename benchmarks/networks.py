"""Networks on the CIFAR-10 subset: the default's accuracy, a round's overhead, and memory.

python benchmarks/networks.py [accuracy] [round] [memory]
"""

import resource
import sys

import numpy as np
import torch
from harness import cifar_clients, print_header, print_row, seconds
from torch.nn.functional import cross_entropy

import thinwire as tw
from thinwire.engines.engine import Simulator
from thinwire.methods.catalogue import fitted


def accuracy() -> None:
    clients, test = cifar_clients(10)
    print_header("Compressor", "Test accuracy", "By seed", "Bytes per client")
    for compressor in ("none", "rotated:2"):
        runs = []
        for seed in range(3):
            torch.manual_seed(seed)
            problem = tw.torch.Problem(tw.torch.cnn(), cross_entropy, clients, test=test)
            runs.append(tw.run(problem, tw.method(compressor=compressor), epochs=5, seed=seed))
        scores = [run.test_accuracy for run in runs]
        each = ", ".join(f"{score:.1%}" for score in scores)
        print_row(
            [compressor, f"{np.mean(scores):.1%}", each, f"{runs[0].bytes_total / 1e6:.1f} MB"]
        )


def round() -> None:
    clients, _ = cifar_clients(10, 320)
    model = tw.torch.resnet18()
    problem = tw.torch.Problem(model, cross_entropy, clients)
    method = fitted(tw.method(), problem)
    engine = Simulator(problem, method, method.plan(problem, [{"step": 0.01}], 0, 100))

    def bare() -> None:
        for images, labels in (client[:] for client in clients):
            model.zero_grad()
            cross_entropy(model(images), labels).backward()

    times = np.array([[seconds(work, 1) for work in (bare, engine.run_round)] for _ in range(4)])
    plain, ours = times.min(axis=0)
    print(f"\nA ResNet-18 round: {ours:.2f} s, {ours / plain:.2f}× the bare passes.")


def memory() -> None:
    problem = tw.torch.Problem(tw.torch.resnet18(), cross_entropy, cifar_clients(10, 2000)[0])
    tw.run(problem, tw.method("diana-rr", batch="10%"), step=0.01, epochs=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    shifts = 4 * problem.dimension * 10 * 10
    print(f"\nDIANA-RR's peak: {shifts / 1e9:.2f} GB of shifts + {(peak - shifts) / 1e9:.2f} GB.")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["accuracy", "round", "memory"]:
        globals()[name]()
