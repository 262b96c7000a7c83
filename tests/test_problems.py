import math
import tracemalloc
from dataclasses import replace

import numpy as np
import plain
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

import thinwire as tw
from thinwire.problems.losses import Logistic

every_model = pytest.mark.parametrize("model", toys.MODELS)
every_storage = pytest.mark.parametrize("storage", ["dense", "sparse", "ones"])


def test_two_rows_worked_by_hand():
    problem = tw.LogisticRegression([([[1, 0]], ["b"]), ([[0, 2]], ["a"])], l2=0.5)
    x = np.array([math.log(3), 0.0])
    assert problem.loss(x) == pytest.approx((math.log(4 / 3) + math.log(2) + math.log(3) ** 2) / 2)
    assert_allclose(problem.gradient(x), [-1 / 8 + math.log(3), 1 / 2])
    assert (problem.L, problem.Lmax) == pytest.approx((1.5, 2))
    assert problem.predict(x, [[1, 0], [-1, 0]]).tolist() == ["b", "a"]


@every_model
@every_storage
@pytest.mark.parametrize("options", [{"l2": 0.1}, {"nonconvex": 0.3, "weights": "uniform"}])
def test_loss_is_as_defined_and_gradient_matches_finite_differences(model, storage, options):
    problem = toys.problem(model, storage, **options)
    x = np.random.default_rng(1).normal(size=problem.dimension)
    objective = plain.Objective(model, toys.clients(model, storage), **options)
    assert problem.loss(x) == pytest.approx(objective.loss(x), rel=1e-13)
    nudges = 1e-6 * np.eye(len(x))
    differences = (problem.loss(x + nudges) - problem.loss(x - nudges)) / 2e-6
    assert_allclose(problem.gradient(x), differences, atol=1e-8)


@every_model
@every_storage
@given(st.integers(1, 19), st.integers(1, 20), st.booleans())
def test_stacked_gradients_match_one_at_a_time(model, storage, lanes, width, own_points):
    clients = toys.clients(model, storage, sizes=(3, 9, 1, 140), width=width)
    problem = toys.MODELS[model](clients, l2=0.1)
    x = np.random.default_rng(0).normal(size=(lanes, 4 if own_points else 1, problem.dimension))
    [(cohort, round)] = toys.rounds(problem)
    gradients = cohort.everything(round).gradient(x)
    objective = plain.Objective(model, clients, l2=0.1)
    for lane, m in [(0, 0), (lanes // 2, 1), (lanes - 1, 2), (lanes - 1, 3)]:
        expected = objective.client_gradient(m, x[lane, m * own_points])
        assert_allclose(gradients[lane, m], expected, atol=1e-13)


def test_the_logistic_kernels_are_accurate_at_every_margin():
    margins = np.concatenate([np.linspace(-40, 40, 4001), [-599, 599, -1e-12, 0, -1e300]])
    one = np.ones(1)
    losses = Logistic().totals(margins.reshape(-1, 1, 1).copy(), one, one, np.arange(2))[:, 0]
    slopes = Logistic().slope(margins.reshape(-1, 1, 1).copy(), one, one).ravel()
    assert_allclose(losses, np.logaddexp(0, -margins), rtol=2e-15)
    assert_allclose(slopes, -expit(-margins), rtol=2e-15)
    assert np.isnan(Logistic().totals(np.full((1, 1, 1), np.nan), one, one, np.arange(2)))
    assert np.isnan(Logistic().slope(np.full((1, 1, 1), np.nan), one, one))


@every_model
@every_storage
def test_smoothness_matches_dense_eigenvalues(model, storage):
    problem = toys.problem(model, storage, weights="uniform")
    features = plain.Objective(model, toys.clients(model, storage)).features
    bound = {"logistic": 1 / 4, "softmax": 1 / 2, "squares": 1}[model]
    grams = np.array([a.T @ a / len(a) for a in features])
    assert_allclose(problem.L, bound * np.linalg.eigvalsh(grams.mean(axis=0))[-1] + 0.1)
    assert_allclose(problem.client_smoothness, bound * np.linalg.eigvalsh(grams)[:, -1] + 0.1)
    assert_allclose(problem.row_smoothness, bound * (np.vstack(features) ** 2).sum(axis=1) + 0.1)


def test_kappa_gives_that_condition_number():
    problem = toys.problem(kappa=100)
    assert problem.L / (2 * problem.penalty.strength) == pytest.approx(100)


@pytest.mark.parametrize(("name", "model"), [("breast-cancer", "logistic"), ("wine", "softmax")])
def test_the_optimum_is_scikit_learns_even_unscaled(name, model):
    data = tw.load(name)
    problem = toys.MODELS[model](tw.split(data, 7, "dirichlet:0.5"))
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    peer.fit(data.features, data.labels)
    assert_allclose(problem.optimum.x, peer.coef_.ravel(), atol=1e-6)
    accuracy = problem.scores(problem.optimum.x)["train_accuracy"]
    assert accuracy == peer.score(data.features, data.labels)
    assert (problem.predict(problem.optimum.x, data.features) == peer.predict(data.features)).all()


def test_least_squares_is_ridge_regression():
    data = tw.load("diabetes")
    peer = Ridge(alpha=1, fit_intercept=False).fit(data.features, data.labels)
    test = data.take(np.arange(50))
    problem = tw.LeastSquares(tw.split(data, 5), test=test)
    assert_allclose(problem.optimum.x, peer.coef_, rtol=1e-7)
    assert_allclose(problem.scores(peer.coef_)["test_r2"], peer.score(test.features, test.labels))


def test_an_infimum_of_zero_is_found():
    separable = tw.LogisticRegression([([[1.0], [-2.0]], [1, 0])], l2=0)
    underdetermined = tw.LeastSquares([([[1.0, 2.0, 0.0]], [3.0])], l2=0)
    assert separable.optimum.loss < 1e-16
    assert underdetermined.optimum.loss < 1e-16


@pytest.mark.parametrize(
    ("name", "best", "smoothness", "largest"),
    [
        ("mushrooms", 0.023112439754337515, 2.586472834, 5.2502586),
        ("a9a", 0.3252778771433369, 1.572076879, 3.50015718),
        ("w8a", 0.13741777394398286, 0.661265504, 28.50006612),
    ],
)
def test_constants_of_the_public_data(paper_problem, name, best, smoothness, largest):
    problem = paper_problem(name)
    assert problem.optimum.loss == pytest.approx(best, abs=1e-14)
    assert (problem.L, problem.Lmax) == pytest.approx((smoothness, largest), rel=1e-9)


def test_sparse_data_is_never_made_dense():
    rng = np.random.default_rng(0)
    features = sparse.random_array((4000, 100_000), density=1e-4, rng=rng, format="csr")
    clients = tw.split((features, rng.integers(2, size=4000)), 2)

    def train():
        scaling = tw.Scaling.fit(clients)
        problem = tw.LogisticRegression([scaling.apply(client) for client in clients])
        return tw.run(problem, "diana", step=1 / problem.L, epochs=1, gap=True)

    train()  # Compiling allocates too.
    tracemalloc.start()
    result = train()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.gap > 0
    assert peak < 100e6  # One dense client would take 1.6 GB.


def test_a_rare_test_label_unseen_in_training_counts_as_a_miss():
    test = (np.ones((50, 1)), 49 * [2] + [3])
    problem = tw.Softmax([([[1.0], [-1.0]], [2, 1])], test=test)
    assert problem.scores(np.array([0, 1])) == {"train_accuracy": 1, "test_accuracy": 0.98}
    assert problem.predict(np.eye(2), [[1], [-1], [1]]).tolist() == [[1, 2, 1], [2, 1, 2]]


def inferred(labels):
    return type(tw.prepare((np.ones((len(labels), 1)), labels), clients=1))


@pytest.mark.parametrize(
    ("labels", "model"),
    [
        ([2, 4], "logistic"),
        (["a", "b", "c"], "softmax"),
        ([1, 2, 3], "softmax"),
        ([1, 2, 2.5], "squares"),
    ],
)
def test_labels_choose_the_model(labels, model):
    assert inferred(np.array(labels)) is toys.MODELS[model]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: inferred(np.arange(21)), "model="),
        (lambda: tw.LogisticRegression(toys.clients("softmax")), "two labels"),
        (lambda: tw.LogisticRegression([([[1]], [1])]), "nothing can be learnt"),
        (lambda: tw.Softmax(toys.clients("squares")), "fractions"),
        (lambda: tw.LeastSquares([([[1]], ["a"])]), "needs numbers"),
        (lambda: tw.Softmax(tw.load("iris")), "split"),
        (lambda: tw.LeastSquares([([[1]], [1]), ([[1, 2]], [1])]), "Client 1 has 2 features"),
        (lambda: tw.LeastSquares([([[1]], [1]), (np.zeros((0, 1)), [])]), "Client 1 has no rows"),
        (lambda: toys.problem(test=([[1]], [1])), "test data has 1 features"),
        (lambda: toys.problem(test=(np.eye(11), [1] * 10 + [-1])), "training lacks, such as -1"),
        (lambda: toys.problem("softmax", test=(np.eye(11), [1] * 10 + [3])), "are 0, 1, 2"),
        (lambda: tw.LeastSquares((np.eye(2), [1, 2])), "one data set a client"),
        (lambda: tw.LeastSquares([([[1]], [1e200])]), "label is as large"),
        (lambda: tw.LeastSquares([([[-1e200]], [1])]), "feature is as large"),
        (lambda: toys.problem(l2=1e308), "penalty is as large"),
        (lambda: toys.problem(l2=-1), "l2 must be"),
        (lambda: toys.problem(l2=1, kappa=10), "only one"),
        (lambda: toys.problem(kappa=1), "exceed 1"),
        (lambda: toys.problem(weights="row"), "Did you mean 'rows'"),
        (lambda: toys.problem(nonconvex=1).optimum, "nonconvex"),
        (lambda: toys.problem().loss(np.zeros(3)), "11 weights"),
    ],
)
def test_bad_problems_are_refused(build, cause):
    with pytest.raises(tw.InputError, match=cause):
        build()


@pytest.mark.parametrize("storage", ["sparse", "ones", "dense"])
@pytest.mark.parametrize("name", ["dc-gd", "diana-rr", "ef21"])
def test_computing_only_the_coordinates_that_are_sent_changes_nothing(name, storage):
    problem, method = (
        toys.problem("softmax", storage),
        tw.method(name, compressor="rand-k:2", batch="25%"),
    )
    sparing, whole = (
        toys.simulator(problem, method, [{"step": 0.02}, {"step": 0.1}]) for _ in "ab"
    )
    assert sparing.plan.sparsifier
    whole.plan = replace(whole.plan, sparsifier=None)
    for engine in [sparing, whole] * 30:
        engine.run_round()
    assert_allclose(sparing.model(), whole.model(), rtol=1e-9, atol=1e-12)
