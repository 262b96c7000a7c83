"""The default finds its own step, and stops by itself."""

import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der
from sklearn import datasets, linear_model

import thinwire as tw


@pytest.mark.parametrize(("name", "most"), [("mushrooms", 6e3), ("a9a", 14e3), ("w8a", 14e3)])
def test_bytes_to_the_target_with_nothing_given(paper_problem, name, most):
    result = tw.run(paper_problem(name), target=1e-6)
    assert (result.status, result.step_rule, result.bytes_tuning) == ("converged", "adaptive", 0)
    assert result.bytes_total <= most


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
        assert engine.server.state["loss"]["loss"].item() == pytest.approx(expected.item(), 1e-6)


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
    assert quick.rounds < tw.run(problem, target=1e-8).rounds / 2
    with pytest.raises(tw.InputError, match='needs `compressor="none"`'):
        tw.run(problem, tw.method(server="l-bfgs"))


def test_it_gives_way_to_a_given_step_or_to_absent_clients():
    problem = toys.problem()
    given = tw.run(problem, step=0.5, epochs=3)
    assert (given.server, given.step, given.momentum) == ("descent", 0.5, 0.9)
    partial = tw.run(problem, tw.method(participation=2), target=1e-6)
    assert (partial.status, partial.step_rule) == ("converged", "search")
