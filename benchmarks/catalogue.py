"""Every family of methods and every compressor beside DIANA-RR, on inputs of every kind.

python benchmarks/catalogue.py
"""

from functools import partial
from statistics import geometric_mean

from harness import path, print_header, print_row, seconds

import thinwire as tw

INPUTS = {
    "a9a": (lambda: tw.prepare(path("a9a"), clients=20), 150),
    "dna": (lambda: tw.prepare(path("dna.scale"), clients=20), 150),
    "digits": (lambda: tw.prepare("digits", clients=20), 100),
    "abalone": (lambda: tw.prepare(path("abalone.bz2"), clients=20, model="least-squares"), 200),
    "news20": (lambda: tw.prepare(path("news20.bz2"), clients=2), 1),
}
GRADIENTS = {
    **dict.fromkeys(["sgd", "qsgd", "q-rr", "diana", "diana-rr-1s", "diana-saga", "ef21-sgd"], 1),
    **dict.fromkeys(["diana-gd", "ef21", "diana-nastya", "fedavg", "scaffold", "default"], 1),
    "marina": 2,
    "diana-lsvrg": 3,
}
"""How many gradients of each row an epoch takes."""
COMPRESSORS = ["none", "bfloat16", "rand-window", "qsgd", "terngrad", "natural", "rotated:1"]


def main() -> None:
    cases = {name: (name, None, passes) for name, passes in GRADIENTS.items()}
    cases |= {f"diana-rr, {spec}": ("diana-rr", spec, 1) for spec in COMPRESSORS}
    cases |= {f"ef21-sgd, {spec}": ("ef21-sgd", spec, 1) for spec in ("top-k", "sign")}
    ratios, own = {case: [] for case in cases}, []
    for build, epochs in INPUTS.values():
        run = partial(tw.run, build(), epochs=epochs)

        def cost(name, compressor, passes, run=run):
            method = tw.method(name, compressor=compressor, batch="10%")
            return (
                seconds(partial(run, method, step="auto" if name == "default" else 1e-4), 2)
                / passes
            )

        own.append(cost("diana-rr", None, 1) / epochs)
        for case, parts in cases.items():
            ratios[case].append(cost(*parts) / epochs / own[-1])
    print_header("Per gradient", *INPUTS, "Geometric mean")
    print_row(["diana-rr, an epoch", *(f"{1e3 * time:.2f} ms" for time in own), ""])
    for case, row in ratios.items():
        print_row([case, *(f"{ratio:.1f}×" for ratio in [*row, geometric_mean(row)])])


if __name__ == "__main__":
    main()
