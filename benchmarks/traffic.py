"""Bytes per client, up plus down, to f − f* ≤ 1e-6 in the paper's setting; and a round's cost.

python benchmarks/traffic.py
"""

from functools import partial

from harness import PAPER_L2, paper_problem, print_header, print_row, seconds

import thinwire as tw

GRID = {"step": "2^-1..2^3", "momentum": [0.9, 0.95, 0.98], "rounds": 1000}


def median_run(runs: list[tw.Result]) -> tw.Result:
    assert all(run.status == "converged" for run in runs)
    return sorted(runs, key=lambda run: run.bytes_total)[len(runs) // 2]


def cell(run: tw.Result, reference: tw.Result) -> str:
    saving = f" ({reference.bytes_total / run.bytes_total:.1f}× less)" * (run is not reference)
    return f"{run.bytes_total / 1000:.1f} kB{saving}, {run.rounds} rounds"


def main() -> None:
    print_header("Data", "float32, tuned", "rotated:1, tuned", "the default, untuned")
    for name in PAPER_L2:
        sweep = partial(tw.sweep, paper_problem(name), target=1e-6, **GRID)
        plain = median_run([sweep(tw.method(compressor="none")).best])
        tuned = median_run([sweep(seed=seed).best for seed in range(3)])
        own = median_run([tw.run(paper_problem(name), target=1e-6, seed=s) for s in range(3)])
        print_row([name, cell(plain, plain), cell(tuned, plain), cell(own, plain)])

    run = partial(tw.run, paper_problem("a9a"), step=0.5, rounds=1000)
    default, plain = (seconds(partial(run, m)) for m in (tw.method(), tw.method(compressor="none")))
    print(f"\nA round on a9a: {default:.3f} ms, {default / plain:.2f}× one without compression.")


if __name__ == "__main__":
    main()
