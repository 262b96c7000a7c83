"""Results in the setting of Sadiev et al.: 20 label-sorted clients, 10% batches, Rand-k at 2%."""

import numpy as np
import pytest

import thinwire as tw


def test_diana_rr_solves_mushrooms_from_the_command_line(cli, public):
    result = cli(
        "run",
        public("mushrooms"),
        "--clients 20 --split sorted --l2 1.293e-4 --no-intercept --method diana-rr",
        "--compressor rand-k:2% --batch 10% --step 0.5 --epochs 5000 --json",
    ).json
    assert 0 < result["loss"] - 0.023112439754337515 < 1e-6
    assert (result["bytes_up"], result["bytes_down"]) == (50_000 * 2 * 4, 50_000 * 112 * 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # From an independent prototype: the median gap over epochs 4,901 to 5,000 at the best step.
        ("qsgd", 2.7e-4),
        ("q-rr", 2.5e-4),
        ("diana", 6.7e-5),
        ("diana-rr-1s", 6.4e-5),
        ("diana-rr", 9.8e-8),
    ],
)
def test_tuned_gaps_on_mushrooms(paper_problem, name, expected):
    problem = paper_problem("mushrooms")
    method = tw.method(name, compressor="rand-k:2%", batch="10%")

    def best_gap(seed):
        runs = tw.sweep(problem, method, step="2^-12..2^3", epochs=5000, gap=True, seed=seed).runs
        return min(np.median(r.trace["gap"][-100:]) for r in runs if r.status != "diverged")

    gap = np.median([best_gap(seed) for seed in range(3)])
    print(f"{name}: {gap:.1e}")
    assert gap <= 3 * expected
