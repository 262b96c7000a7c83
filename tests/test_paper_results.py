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
        ("fedcom", 3.8e-3),
        ("q-nastya", 3.7e-3),
        ("diana-nastya", 1.0e-7),
    ],
)
def test_tuned_gaps_on_mushrooms(paper_problem, name, expected):
    problem = paper_problem("mushrooms")
    method = tw.method(name, compressor="rand-k:2%", batch="10%")

    def best_gap(seed):
        steps = {
            "step": "2^-12..2^3",
            "local_step": 1e-4 if "local_step" in method.hyperparameters else None,
        }
        runs = tw.sweep(problem, method, **steps, epochs=5000, gap=True, seed=seed).runs
        return min(np.median(r.trace["gap"][-100:]) for r in runs if r.status != "diverged")

    gap = np.median([best_gap(seed) for seed in range(3)])
    print(f"{name}: {gap:.1e}")
    assert gap <= 3 * expected


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("mushrooms", 9_800), ("a9a", 26_700), ("w8a", 39_700)])
def test_the_tuned_default_sends_a_sixteenth_of_tuned_float32(paper_problem, name, most):
    problem = paper_problem(name)
    grid = {"step": "2^-1..2^3", "momentum": [0.9, 0.95, 0.98], "target": 1e-6, "rounds": 1000}
    plain = tw.sweep(problem, tw.method(compressor="none"), **grid).best
    bests = [tw.sweep(problem, seed=seed, **grid).best for seed in range(3)]
    assert {run.status for run in [plain, *bests]} == {"converged"}
    assert np.median([run.bytes_total for run in bests]) <= min(most, plain.bytes_total / 16)
    assert np.median([run.rounds for run in bests]) <= 1.6 * plain.rounds
