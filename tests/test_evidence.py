"""A run says `converged` only at the optimum, and otherwise says what is wrong."""

from pathlib import Path

import battery
import numpy as np
import pandas as pd
import pytest
import toys
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

import thinwire as tw
from thinwire.engines import driver
from thinwire.methods.optimizers import Descent
from thinwire.problems.evidence import QUESTIONS, TOLERANCE, Examiner
from thinwire.sklearn import FederatedClassifier, FederatedRegressor

CASES = Path(__file__).parent / "cases"
METHODS = [{}, {"method": "l-bfgs"}, {"server": "adaptive"}, {"method": "gd", "step": 0.3}]


@pytest.fixture
def low_cap(monkeypatch):
    monkeypatch.setattr(driver, "EPOCH_CAP", 1500)


@settings(max_examples=60)
@given(
    name=st.sampled_from(["collinear 8", "rare classes", "powers events", "rare", "free classes"]),
    seed=st.integers(0, 99),
    distance=st.floats(-7, 0),
)
def test_a_point_passes_if_it_is_close_and_only_then(solved, name, seed, distance):
    problem, reference = solved(name)
    x = reference.x + 10**distance * np.random.default_rng(seed).normal(size=problem.dimension)
    examiner = Examiner(problem, problem.loss(problem.start()))
    found = examiner.examine(x, lambda question, at: QUESTIONS[question](problem, at), last=True)
    share = reference.loss(x) / reference.loss(reference.x) - 1
    if abs(np.log(max(share, 1e-99) / TOLERANCE)) > 0.3:
        assert (found.status == "converged") == (share < TOLERANCE)


@pytest.fixture(scope="module")
def solved():
    known = {}

    def solve(name):
        if name not in known:
            known[name] = (problem := battery.build(name)), battery.Reference(problem)
        return known[name]

    return solve


@pytest.mark.parametrize("model", toys.MODELS)
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("penalty", ["l2", "nonconvex"])
def test_the_hessian_is_the_change_of_the_gradient(model, storage, penalty):
    problem = tw.prepare(
        toys.clients(model, storage), model=toys.problem(model).name, **{penalty: 0.1}
    )
    x, moves = np.linspace(-1, 1, problem.dimension), 1e-6 * np.eye(problem.dimension)
    expected = (problem.gradient(x + moves) - problem.gradient(x - moves)) / 2e-6
    assert_allclose(np.triu(problem.hessian(x)), np.triu(expected), atol=1e-7)


def test_an_optimizer_cannot_claim_what_is_not_so():
    class Boastful(Descent):
        def endings(self, state, now, first):
            return {"converged": np.ones(len(now["loss"]), bool)}

    problem = toys.problem(l2=0.1)
    result = tw.run(problem, "gd", server=Boastful(), step=0.5, gap=True)
    assert result.status == "converged"
    assert result.gap <= TOLERANCE * result.loss


def test_years_and_their_squares_take_a_few_rounds():
    result = tw.run(tw.prepare(CASES / "year.csv", label="y"))
    assert result.status == "converged"
    assert result.rounds <= 12


def test_a_fare_that_depends_on_the_difference_of_two_times():
    problem = tw.prepare(CASES / "start-end.csv", label="fare", l2=0)
    result = tw.run(problem)
    assert (result.status, round(result.train_r2, 3)) == ("converged", 0.991)


@pytest.mark.usefixtures("low_cap")
@pytest.mark.parametrize("options", METHODS[1:], ids=str)
@pytest.mark.parametrize("name", ["start-end", "free powers", "offset 6", "wide values"])
def test_other_methods_reach_the_optimum_or_say_that_they_have_not(name, options):
    is_file = name == "start-end"
    problem = (
        tw.prepare(CASES / "start-end.csv", label="fare", l2=0) if is_file else battery.build(name)
    )
    result = tw.run(problem, **options)
    if result.status == "converged":
        assert battery.Reference(problem).is_reached_by(result.x)
    else:
        assert result.status == "diverged" or "`l2`" in result.remedy


@pytest.mark.parametrize("options", [{"scale": False}, {"l2": 0}], ids=str)
@pytest.mark.parametrize("span", [1e6, 1e8, 3e10, 3e11])
def test_columns_too_alike_for_a_hessian_are_not_taken_for_twins(span, options):
    rng = np.random.default_rng(0)
    start, duration = np.round(1.7e12 + span * rng.random(500)), np.round(rng.exponential(100, 500))
    rows = np.c_[start, start + duration], duration / 50 + 0.3 * rng.normal(size=500)
    result = tw.run(tw.prepare(rows, **options))
    assert result.status == "stalled" or result.train_r2 > 0.97


@pytest.mark.parametrize("outlier", [1e9, 1e11, 1e12])
def test_one_outlier_is_no_separation(outlier):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(500, 3))
    y = a[:, 0] + rng.logistic(size=500) > 0
    a[0, 0], y[0] = outlier, True
    result = tw.run(tw.prepare((a, y), l2=0))
    least = log_loss(y[1:], LogisticRegression(C=1e9).fit(a[1:], y[1:]).predict_proba(a[1:]))
    assert result.status == "stalled" or result.loss == pytest.approx(least * 499 / 500, rel=1e-4)


def test_fifty_rows_of_400_columns_get_the_weights_of_least_norm():
    problem = battery.build("wide values")
    result, expected = tw.run(problem), battery.Reference(problem).x
    assert np.linalg.norm(result.x - expected) < 1e-3 * np.linalg.norm(expected)


def test_one_huge_effect_does_not_hide_the_others_from_half_of_the_clients():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(1000, 20))
    problem = tw.prepare((a, a @ np.r_[1e5, np.ones(19)] + rng.normal(size=1000) / 10), l2=0)
    result, reference = tw.run(problem, participation="50%"), battery.Reference(problem)
    assert result.status == "converged"
    assert result.loss == pytest.approx(reference.loss(reference.x), rel=2e-5)


@pytest.mark.usefixtures("low_cap")
@pytest.mark.parametrize("options", METHODS, ids=str)
def test_separated_classes_have_no_optimum(options):
    result = tw.run(tw.prepare(CASES / "separation.csv", label="ill", l2=0, clients=2), **options)
    assert result.status == "no-optimum"


@pytest.mark.parametrize("options", METHODS[:2], ids=str)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("width", [4, 40])
def test_so_has_a_category_whose_rows_all_share_a_class(width, classes, options):
    rng = np.random.default_rng(0)
    a, y = rng.normal(size=(2000, width)), rng.integers(classes, size=2000)
    a[:, 0] = np.arange(2000) < 6
    y[:6] = 1
    assert tw.run(tw.prepare((a, y), l2=0), **options).status == "no-optimum"
    y[:3] = np.arange(3) % classes
    assert tw.run(tw.prepare((a, y), l2=0), **options).status == "converged"


def test_the_summary_has_the_remedy_and_the_time_on_the_link(cli):
    command = ["run", CASES / "separation.csv", "--label ill --l2 0 --clients 2"]
    printed, fields = cli(*command).out, cli(*command, "--json").json
    assert "no optimum exists" in printed
    assert "Give a penalty with --l2" in printed
    seconds = 0.02 * fields["rounds"] + 8e-6 * (fields["bytes_up"] + fields["bytes_down"])
    assert fields["link_seconds"] == pytest.approx(seconds)
    assert f"{seconds:.2f} s at 1 Mbit/s" in printed


@pytest.mark.usefixtures("low_cap")
def test_a_slope_that_only_flattens_is_no_optimum():
    problem = tw.FiniteSum(lambda x, _: 1 + np.exp(-x[0]), lambda x, _: -np.exp(-x), [[0]], [0.0])
    result = tw.run(problem, "gd", step=50)
    assert result.status != "converged" or result.loss - 1 < 1e-12


def test_the_mean_risk_is_the_share_of_events():
    table = pd.read_csv(CASES / "rare-outcome.csv")
    model = tw.run(tw.prepare(table, label="ill", drop="smoker")).model
    risk = model.probabilities(table)[:, 1].mean()
    assert risk == pytest.approx((table.ill == "Yes").mean(), rel=5e-3)


def test_the_estimators_leave_the_intercept_alone_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    a, events = rng.normal(size=(1000, 5)), np.arange(1000) < 7
    ours = FederatedClassifier(scale=False).fit(a, events)
    assert ours.predict_proba(a)[:, 1].mean() == pytest.approx(0.007, rel=5e-3)
    peer = LogisticRegression(tol=1e-10).fit(a, events)
    assert_allclose(ours.decision_function(a), peer.decision_function(a), atol=0.02)
    y = 1e7 + a[:, 0] + rng.normal(size=1000)
    ours = FederatedRegressor(scale=False).fit(a, y)
    assert_allclose(ours.predict(a), Ridge().fit(a, y).predict(a), rtol=0, atol=0.01)


def test_the_theory_names_the_penalised_intercept_where_it_needs_it(cli):
    for method in ("diana-rr", "gd"):
        assert "--penalise-intercept" in cli("theory iris --method", method).out
    for option in ("--penalise-intercept", "--kappa 100"):
        assert cli("theory iris --method diana-rr --json", option).json["metric"] == "gap"
