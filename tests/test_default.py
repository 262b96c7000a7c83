"""The default finds its own step, and stops by itself."""

import battery
import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der
from sklearn import datasets, linear_model

import thinwire as tw
from thinwire.compressors.base import Codec
from thinwire.compressors.rotated import Rotated
from thinwire.methods.metric import Metric
from thinwire.randomness import Draws


def test_in_the_papers_setting_it_takes_an_eighth_of_the_bytes_of_l_bfgs(paper_problem):
    ratios = []
    for problem in map(paper_problem, ["mushrooms", "a9a", "w8a"]):
        peer = tw.run(problem, "l-bfgs", target=1e-6)
        runs = [tw.run(problem, target=1e-6, seed=seed) for seed in range(3)]
        assert {(run.status, run.bytes_tuning) for run in runs} == {("converged", 0)}
        costs = np.median([(run.bytes_total, run.rounds) for run in runs], axis=0)
        ratios.append(costs / (peer.bytes_total, peer.rounds))
    assert (np.prod(ratios, axis=0) ** (1 / 3) <= (1 / 8, 1.2)).all()


def unseen_data(kind):
    separation = 4.0 if kind == "separable" else 1.0
    a, y = datasets.make_classification(
        4000, 40, n_informative=20, class_sep=separation, flip_y=0.002, random_state=5
    )
    if kind == "badly scaled":
        a = (a + 3) * 10.0 ** np.linspace(-3, 5, 40)
    return np.c_[a, np.ones(len(a))], y


@pytest.mark.parametrize("kind", ["plain", "separable", "badly scaled"])
@pytest.mark.filterwarnings("ignore")
def test_it_scores_like_scikit_learn_on_the_pooled_rows(kind):
    a, y = unseen_data(kind)
    peer = linear_model.LogisticRegression(fit_intercept=False, solver="newton-cholesky")
    clients = tw.split((a[:2000], y[:2000]), 10, "sorted")
    result = tw.run(tw.LogisticRegression(clients, test=(a[2000:], y[2000:])), gap=True)
    assert result.status == "converged"
    assert result.gap < 1e-5
    expected = peer.fit(a[:2000], y[:2000]).score(a[2000:], y[2000:])
    assert result.test_accuracy == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("offset", [0, 1e4, -1e4])
@pytest.mark.parametrize("start", [0.0, 1 - 1e-6, 1.0])
@pytest.mark.parametrize("server", ["adaptive", "l-bfgs"])
def test_a_misleading_first_loss_does_not_make_it_diverge(server, start, offset):
    problem = tw.FiniteSum(
        lambda x, rows: rosen(x) + offset, lambda x, rows: rosen_der(x), [[0], [0]], [start] * 2
    )
    method = tw.method(server=server, compressor="none" if server == "l-bfgs" else None)
    result = tw.run(problem, method)
    assert_allclose(result.x, 1, atol=0.02)


@pytest.mark.parametrize("model", toys.MODELS)
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_the_server_sees_the_loss_at_the_clients_copy(model, storage):
    problem = toys.problem(model, storage)
    engine = toys.simulator(problem, tw.method(), [{}])
    for _ in range(5):
        expected = problem.loss(
            engine.method.preconditioner.to_model(engine.shared["copy"], engine.shared)
        )
        engine.run_round()
        assert engine.server.state["loss"]["trial"].item() == pytest.approx(expected.item(), 1e-6)


def test_the_preconditioner_worked_by_hand():
    # Columns of magnitudes 2 and 8 with the means 2 and 0: the mean row becomes (1, 0).
    problem = tw.LeastSquares([([[2.0, 8]], [1.0]), ([[2.0, -8]], [1.0])], l2=0)
    engine = toys.simulator(problem, tw.method("gd", server="adaptive"), [{}])
    columns = engine.method.preconditioner.to_model(np.eye(2), engine.shared)
    assert_allclose(columns, [[0.5 / 2, 0], [0, 1 / 8]])
    assert (engine.traffic.up, engine.traffic.down) == (2 * 8, 2 * 8)


def test_l_bfgs_needs_few_rounds_and_exact_gradients():
    problem = toys.problem("softmax", l2=1e-4)
    quick = tw.run(problem, tw.method(server="l-bfgs", compressor="none"), target=1e-8)
    assert quick.status == "converged"
    assert quick.rounds < tw.run(problem, server="adaptive", target=1e-8).rounds / 2
    with pytest.raises(tw.InputError, match='needs `compressor="none"`'):
        tw.run(problem, tw.method(server="l-bfgs"))


def test_it_gives_way_to_a_given_step_or_compressor():
    problem = toys.problem()
    given = tw.run(problem, step=0.5, epochs=3)
    assert (given.server, given.compressor, given.momentum) == ("descent", "rotated:1", 0.9)
    other = tw.run(problem, compressor="natural")
    assert (other.status, other.server, other.compressor) == ("converged", "adaptive", "natural")
    assert "adaptive server step replaced quasi-newton" in other.notes[0]


def test_clients_that_take_turns_end_where_all_together_would():
    problem = battery.build("chained events")
    together, in_turns = tw.run(problem), tw.run(problem, participation=2)
    assert in_turns.status == "converged"
    assert in_turns.rounds == 2 * in_turns.epochs <= 2.5 * together.rounds
    assert battery.Reference(problem).is_reached_by(in_turns.x)


@pytest.mark.parametrize(
    ("data", "options"),
    [("breast-cancer", {"l2": 0}), ("iris", {"l2": 1e-10}), ("wine", {"nonconvex": 0.01})],
)
@pytest.mark.parametrize("seed", [2, 3, 7])
def test_a_wild_trial_never_replaces_the_best_point(data, options, seed):
    result = tw.run(tw.prepare(data, **options, seed=seed), rounds=400, seed=seed)
    assert result.history.loss.min() >= 0
    assert result.loss <= result.history.loss.min() + 1e-9


def test_its_pairs_can_be_set_and_are_never_ignored(cli):
    assert cli("run wine --set.pairs 5 --json").json["hyperparameters"]["pairs"] == 5
    assert "pairs is for quasi-newton" in cli("run wine --set.pairs 5 --step 1").err


def test_the_metric_is_that_of_textbook_bfgs():
    rng = np.random.default_rng(0)
    shared = {name: np.zeros((1, 1, n)) for name, n in (Metric.state(6, 4) | {"copy": 6}).items()}
    metric, inverse = Metric(shared), np.eye(6)
    hessian = np.cov(rng.normal(size=(6, 9)))
    for step in rng.normal(size=(4, 6)):
        s, gradient = metric.move(step), rng.normal(size=6)
        y = hessian @ s
        anew = metric.learn(step, metric.whiten(y), metric.whiten(gradient))
        away = np.eye(6) - np.outer(s, y) / (s @ y)
        inverse = away @ inverse @ away.T + np.outer(s, s) / (s @ y)
        assert_allclose(metric.move(metric.whiten(np.eye(6))), inverse, atol=1e-10)
        assert_allclose(metric.unwhiten(anew), gradient)


def test_whitening_makes_the_hessian_the_identity():
    problem = battery.build("powers")
    engine = toys.simulator(problem, tw.method(), [{}])
    p = engine.method.preconditioner.to_model(np.eye(6), engine.shared)
    reference = battery.Reference(problem)
    hessian = reference.a.T @ reference.a / 1000 + np.diag(reference.ridge)
    assert_allclose(p @ hessian @ p.T, np.eye(6), atol=1e-4)
    assert engine.traffic.up == engine.traffic.down == 10 * 4 * 21


def test_eight_bits_have_their_declared_variance():
    x, compressor = np.random.default_rng(0).normal(size=(1, 200, 500)), Rotated(8)
    codec = Codec(compressor, 500, Draws(0, "test", 0, np.arange(200)))
    errors = codec.unpack(codec.encode(x).pack()).decode() - x
    assert (errors**2).sum() / (x**2).sum() == pytest.approx(compressor.variance(500), rel=0.1)


@pytest.mark.parametrize("unit", [2.0**-80, 2.0**50])
def test_scaling_the_target_changes_nothing(unit):
    rng = np.random.default_rng(0)
    a = battery.chained(0.9)(rng, 500, 30)
    y = battery.values(mean=3)(rng, a)
    plain, scaled = (tw.run(tw.prepare((a, own))) for own in (y, unit * y))
    assert (scaled.status, scaled.rounds) == ("converged", plain.rounds)
    assert_allclose(scaled.x, unit * plain.x)


def test_l_bfgs_gets_going_on_a_large_target():
    a = np.random.default_rng(0).normal(size=(300, 5))
    assert tw.run(tw.prepare((a, 1e9 * a @ np.arange(5))), "l-bfgs").status == "converged"


def assert_beats_l_bfgs(problem):
    """Medians of 3 seeds, with each method stopping by itself."""
    reference, peer = battery.Reference(problem), tw.run(problem, "l-bfgs")
    runs = [tw.run(problem, seed=seed) for seed in range(3)]
    assert all(run.status == "converged" and reference.is_reached_by(run.x) for run in runs)
    assert peer.status != "converged" or reference.is_reached_by(peer.x)
    assert np.median([run.bytes_total for run in runs]) <= peer.bytes_total
    assert np.median([run.rounds for run in runs]) <= 2 * peer.rounds


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if number % 6 == 0 else pytest.mark.slow)
        for number, name in enumerate(battery.PROBLEMS)
    ],
)
def test_the_battery(name):
    assert_beats_l_bfgs(battery.build(name))


WORDY = ["sex", "maritl", "race", "education", "region", "jobclass", "health", "health_ins"]
REAL = {
    **{name: {} for name in ("mushrooms", "a9a", "w8a", "dna.scale")},
    "abalone.bz2": {"model": "least-squares"},
    "heart_disease_uci.csv": {"label": "HeartDisease", "drop": "id", "split": "column:dataset"},
    "tables/telco-churn.csv": {"label": "Churn"},
    "tables/house-prices-train.csv": {"label": "SalePrice", "model": "least-squares"}
    | {"category": ["BldgType", "HouseStyle"]},
    "tables/r-Wage.csv": {"label": "wage", "drop": "logwage", "category": WORDY},
    "tables/bike-hour.csv.gz": {"label": "cnt", "model": "least-squares"}
    | {"drop": ["casual", "registered"]},
    "tables/dataOhlsson.csv.gz": {"label": "antskad", "drop": "skadkost"},
    "tables/gbsg2.csv": {"label": "cens"},
    "tables/lung.csv": {"label": "status"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_real_files(public, name):
    assert_beats_l_bfgs(tw.prepare(public(name), **REAL[name]))
