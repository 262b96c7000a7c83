"""How parts combine: what converges, what stalls, what it costs and what is refused."""

import tracemalloc
from collections import Counter
from itertools import combinations

import numpy as np
import plain
import pytest
import toys
from numpy.testing import assert_allclose
from scipy import sparse

import thinwire as tw
from thinwire.methods.catalogue import CATALOGUE, ESTIMATORS, EXCHANGES
from thinwire.training import job


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in ("ef21", "marina")],
        *[
            (name, {"participation": cohort})
            for name in ("diana-gd", "diana-lsvrg", "diana-saga")
            for cohort in (None, 2)
        ],
        ("diana-saga", {"sampling": "importance"}),
        ("diana-saga", {"sampling": "without-replacement"}),
        ("diana-lsvrg", {"sampling": "importance", "probability": 0.1}),
        ("ef21", {"participation": 3}),
    ],
)
def test_unequal_sorted_clients_are_solved_exactly(name, options):
    method = tw.method(name, compressor="rand-k:3", batch=2, **options)
    result = tw.run(toys.problem(), method, step=0.1, target=1e-10, rounds=5000)
    assert result.status == "converged"


@pytest.mark.parametrize("name", ["dc-gd", "dc-lsvrg", "dc-saga"])
def test_direct_compression_stalls_at_a_floor_that_follows_the_step(name):
    method = tw.method(name, compressor="rand-k:3", batch=2)
    runs = tw.sweep(toys.problem(), method, step=[0.025, 0.1], rounds=4000, gap=True).runs
    low, high = (np.mean(np.array_split(run.trace["gap"], 2)[1]) for run in runs)
    assert 1e-4 < low < high / 2


def test_scaffold_removes_the_drift_that_fedavg_has():
    problem = toys.problem()
    parts = {"estimator": "local-full", "local_epochs": 10, "compressor": "float64"}
    run = {"step": 1, "local_step": 0.3, "rounds": 300, "gap": True}
    assert tw.run(problem, tw.method(exchange="direct", **parts), **run).gap > 1e-4
    assert tw.run(problem, tw.method(exchange="scaffold", **parts), **run).gap < 1e-13


@pytest.mark.parametrize("sampling", ["with-replacement", "without-replacement", "importance"])
def test_every_sampling_weighs_each_row_equally_on_average(sampling):
    problem, totals = toys.problem(), np.zeros(sum(toys.SIZES))
    for cohort, round in toys.rounds(problem, 8000):
        selection = cohort.sample(4, round, sampling).selection
        np.add.at(totals, selection.rows, selection.weights)
    assert_allclose(totals / 8000 * np.repeat(toys.SIZES, toys.SIZES), 1, rtol=0.12)


def test_sampling_without_replacement_gives_every_subset_equally_often():
    problem = tw.LeastSquares([(np.eye(5), np.ones(5))])
    seen = Counter(
        tuple(sorted(cohort.sample(2, round, "without-replacement").selection.rows))
        for cohort, round in toys.rounds(problem, 4000)
    )
    assert set(seen) == set(combinations(range(5), 2))
    assert 330 < min(seen.values()) <= max(seen.values()) < 470


def test_importance_follows_each_rows_smoothness():
    problem = tw.LeastSquares([([[1.0], [0.0], [3.0]], [1, 1, 1])], l2=0)
    [(cohort, round)] = toys.rounds(problem, 1)
    rows = cohort.sample(10_000, round, "importance").selection.rows
    assert_allclose(np.bincount(rows) / 10_000, [0.1, 0, 0.9], atol=0.01)


def test_noise_is_normal_and_independent_between_clients():
    flat = tw.LeastSquares(4 * [(np.zeros((1, 20_001)), [0.0])], l2=0)
    x = tw.run(flat, tw.method("gd", noise=3), step=1, rounds=1).x
    assert x.std() == pytest.approx(3 / 2, rel=0.02)
    assert np.mean(abs(x) > 1.96 * 3 / 2) == pytest.approx(0.05, abs=0.006)


@pytest.mark.parametrize(("downlink", "message"), [("none", 44), ("rand-k:4", 16)])
def test_a_client_that_was_away_pays_for_what_it_missed(downlink, message):
    method = tw.method("diana-gd", compressor="rand-k:3", downlink=downlink, participation=1)
    result = tw.run(toys.problem(), method, step=0.01, rounds=50)
    known, down = [0] * 4, 0
    for t in range(1, 51):
        [m] = plain.subset(plain.key(0, "participation", t), 4, 1)
        down, known[m] = down + min((t - known[m]) * message, 44), t
    assert (result.bytes_up, result.bytes_down) == (50 * 12 / 4, down / 4)
    assert result.bytes_float32 == 50 * 88 / 4


def test_marina_pays_for_its_full_rounds_and_scaffold_for_its_second_vector():
    marina = tw.method("marina", compressor="rand-k:3", probability=0.2)
    full = sum(t == 0 or plain.key(0, "in full", t) / 2**64 < 0.2 for t in range(50))
    assert tw.run(toys.problem(), marina, step=0.1, rounds=50).bytes_up == 600 + 32 * full
    assert tw.run(toys.problem(), "scaffold", step=0.1, rounds=5).bytes_down == 5 * 88


@pytest.mark.parametrize("exchange", EXCHANGES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_any_two_parts_learn_or_are_refused_by_name(estimator, exchange):
    senseless = {
        "diana-per-batch": estimator != "shuffled-once",
        "scaffold": not estimator.startswith("local"),
        "marina": estimator in ("l-svrg", "saga"),
    }
    parts = {"estimator": estimator, "exchange": exchange, "compressor": "natural", "batch": 9}
    if senseless.get(exchange):
        with pytest.raises(tw.InputError, match=f"{exchange} exchange cannot take {estimator}"):
            tw.method(**parts)
    else:
        result = tw.run(toys.problem(), tw.method(**parts), step=0.1, rounds=200, gap=True)
        assert result.gap < result.trace["gap"][0] / 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--method gd --local-step 0.1", "takes no local steps"),
        ("--method fedavg --local-step 0.1", "its one step is the local step"),
        ("--method diana --local-epochs 2", "no part that takes local epochs"),
        ("--method q-rr --sampling importance", "no part that takes sampling"),
        ("--method saga --probability 0.5", "no part that takes probability"),
        ("--method l-svrg --probability 2", "at most 1"),
        ("--method sgd --sampling importanse", "Did you mean 'importance'"),
        ("--method sgd --noise -1", "positive"),
        ("--method diana --participation 11", "only 10"),
        ("--estimator svrg", "Did you mean 'l-svrg'"),
    ],
)
def test_an_option_that_makes_no_sense_is_refused(cli, arguments, cause):
    outcome = cli("run iris --step 0.1 --epochs 1", arguments)
    assert outcome.code == 2
    assert cause in outcome.err


def test_the_methods_command_lists_parts_and_sources(cli):
    lines = cli("methods").out.splitlines()[1:]
    assert [line.split()[0] for line in lines] == [*CATALOGUE, "l-bfgs"]
    [entry] = [e for e in cli("methods --json").json["methods"] if e["name"] == "diana-rr"]
    assert (entry["estimator"], entry["source"]) == ("shuffled-once", "Sadiev et al. 2024")


def test_shifts_that_cannot_fit_are_refused_before_they_are_allocated():
    rows = sparse.eye_array(10_000, 2_000_000, format="csr")
    problem = tw.LeastSquares(10 * [(rows, np.ones(10_000))])
    tracemalloc.start()
    with pytest.raises(tw.InputError, match=r"diana-rr needs 1\.8 TB .* diana-rr-1s"):
        tw.run(problem, tw.method("diana-rr", batch=1), step=0.1, epochs=1)
    assert tracemalloc.get_traced_memory()[1] < 1e8
    tracemalloc.stop()


def test_a_table_that_cannot_fit_points_to_l_svrg():
    problem = tw.FiniteSum(np.sum, np.add, [np.zeros(10**6)], np.zeros(10**6))
    with pytest.raises(tw.InputError, match=r"saga needs .* TB .* L-SVRG"):
        tw.run(problem, "saga", step=0.1)


def test_a_sweep_splits_its_lanes_to_fit(monkeypatch):
    problem = tw.LeastSquares(tw.split((np.eye(40, 5000), np.ones(40)), 4))
    method, grid = tw.method("diana-rr", batch=1), {"step": "2^-12..2^-1", "epochs": 2}
    whole = tw.sweep(problem, method, **grid).runs
    monkeypatch.setattr(job, "free_bytes", lambda: 12_000_000)  # One lane holds 2 MB of shifts.
    tracemalloc.start()
    split = tw.sweep(problem, method, **grid).runs
    assert tracemalloc.get_traced_memory()[1] < 12_000_000
    tracemalloc.stop()
    assert_allclose([run.x for run in split], [run.x for run in whole], rtol=1e-9)
