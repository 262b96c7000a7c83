import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose

import thinwire as tw
from thinwire.results import history


def test_three_rounds_of_diana_worked_by_hand():
    # ∇f_m = x − y_m, with y = 1 and 3. Q keeps only the sign: Q(v) = ±1. Let η = α = ½.
    #   x      h_m          g_m − h_m     mean e_m   g = h + mean e_m
    #   0      0, 0         −1, −3        −1         −1
    #   0.5    −0.5, −0.5   0, −2         0          −0.5
    #   0.75   0, −1        −0.25, −1.25  −1         −1.5
    # With shifts that stood still, x would go 0.5, 1, 1.
    sign = tw.custom_compressor(
        lambda v, rng: bytes([int(v[0] >= 0)]),
        lambda data, d, rng: np.array([2.0 * data[0] - 1]),
        nbytes=1,
        variance=1,
    )
    problem = tw.LeastSquares([([[1.0]], [1.0]), ([[1.0]], [3.0])], l2=0)
    result = tw.run(problem, tw.method("diana-gd", compressor=sign), step=0.5, rounds=3)
    assert (result.alpha, result.x.tolist()) == (0.5, [1.5])
    assert result.history["loss"].tolist() == [2.5, 1.625, 1.28125, 0.625]
    assert (result.bytes_up, result.bytes_down) == (3, 12)


def test_a_target_stops_the_run_at_the_first_epoch_that_meets_it():
    result = tw.run(toys.problem(), "diana-gd", step=0.1, target=1e-8)
    gaps = result.history["gap"].to_numpy()
    assert result.status == "converged"
    assert gaps[-1] == result.gap <= 1e-8 < gaps[:-1].min()


def test_with_no_budget_the_run_stops_at_a_small_gradient():
    problem = toys.problem()
    result = tw.run(problem, "diana-gd", step=0.1)
    first = np.linalg.norm(problem.gradient(problem.start()))
    assert result.status == "converged"
    assert 0.3e-4 * first < np.linalg.norm(problem.gradient(result.x)) <= 1e-4 * first


def test_the_optimum_is_solved_for_only_when_a_gap_is_wanted():
    problem = toys.problem()
    assert tw.run(problem, "gd", epochs=3).gap is None
    assert "optimum" not in vars(problem)
    result = tw.run(problem, "gd", epochs=3, gap=True)
    assert result.gap == result.loss - problem.optimum.loss


def test_rounds_can_end_inside_an_epoch():
    result = tw.run(toys.problem(), tw.method("rr", batch=5), step=0.1, rounds=10)
    assert result.history["rounds"].tolist() == [0, 4, 8, 10]
    assert result.epochs == 2.5


def test_an_automatic_step_does_about_as_well_as_the_best_of_a_grid():
    problem = toys.problem("squares")
    found = tw.run(problem, "diana-gd", target=1e-9)
    best = tw.sweep(problem, "diana-gd", step="2^-8..2^2", target=1e-9).best
    assert found.status == "converged"
    assert found.rounds <= 2 * best.rounds
    assert found.bytes_tuning > found.bytes_total


def test_a_sweep_covers_the_grid_and_prefers_fewer_bytes_to_the_target():
    sweep = tw.sweep(toys.problem(), "diana-gd", step="1/64,0.125", alpha=[0.02, 0.08], target=1e-6)
    table = sweep.table()
    assert table[["step", "alpha"]].to_numpy().tolist() == [
        [step, alpha] for step in (1 / 64, 0.125) for alpha in (0.02, 0.08)
    ]
    assert (table["status"] == "converged").all()
    assert sweep.best.rounds == table["rounds"].min() < table["rounds"].max()


def test_worker_processes_give_the_same_sweep():
    here, shared = (
        tw.sweep(toys.problem(), "diana-rr", step="2^-6..2^-2", epochs=9, gap=True, jobs=jobs).runs
        for jobs in (1, 2)
    )
    assert [run.step for run in shared] == [run.step for run in here]
    assert_allclose([run.gap for run in shared], [run.gap for run in here], rtol=1e-9)


def test_a_long_history_is_thinned_but_keeps_its_ends(monkeypatch):
    whole = tw.run(toys.problem(), "gd", step=0.01, epochs=1001).history.set_index("rounds")
    monkeypatch.setattr(history, "MAX_READINGS", 200)
    thinned = tw.run(toys.problem(), "gd", step=0.01, epochs=1001).history.set_index("rounds")
    assert len(whole) == 1002
    assert 100 < len(thinned) <= 201
    assert (thinned.index[0], thinned.index[-1]) == (0, 1001)
    assert thinned.equals(whole.loc[thinned.index])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"step": float("nan")}, "positive"),
        ({"step": 0}, "positive"),
        ({"step": "fast"}, "number"),
        ({"alpha": 2}, "at most 1"),
        ({"method": "gd", "alpha": 0.5}, "no alpha"),
        ({"method": "diana-r"}, "Did you mean 'diana-rr'"),
        ({"method": tw.method("qsgd", compressor="rand-k:12")}, "more values than the 11"),
        ({"epochs": 0}, "at least 1"),
        ({"epochs": 1.5}, "whole number"),
        ({"epochs": 1, "rounds": 1}, "not both"),
        ({"target": -1}, "positive"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.run(toys.problem(), **{"method": "diana"} | options)
