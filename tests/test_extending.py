"""Users' own estimators, exchange rules and problems."""

import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose

import thinwire as tw


def mean_problem(clients, gradient=lambda x, rows: x - rows.mean(axis=0), kind=tw.FiniteSum):
    return kind(lambda x, rows: ((x - rows) ** 2).sum(1).mean() / 2, gradient, clients, np.zeros(3))


def test_a_stream_never_repeats_and_follows_the_seed():
    seen = []

    def gradient(x, rows):
        if len(rows) == 5:
            seen.append(rows[0, 0])
        return x - rows.mean(axis=0)

    sources = [lambda n, rng, mean=mean: rng.normal(mean, size=(n, 3)) for mean in (1, 3)]
    problem = mean_problem(sources, gradient, tw.Stream)
    method = tw.method("sgd", batch=5, schedule=lambda epoch: 1 / (1 + 9 * epoch))
    x = tw.run(problem, method, step=0.02, rounds=1000).x
    assert len(set(seen)) == 2000
    assert_allclose(x, 2, atol=0.05)
    assert x.tolist() == tw.run(problem, method, step=0.02, rounds=1000).x.tolist()
    with pytest.raises(tw.InputError, match="diana-saga comes back to the same rows"):
        tw.run(problem, "diana-saga", step=0.1)


def test_importance_sampling_of_functions_matches_the_built_in_model():
    problem = toys.problem("squares", l2=0)
    smoothness = np.split(problem.row_smoothness, problem.first_rows[1:])
    method = tw.method("saga", sampling="importance", batch=4)
    ours, theirs = (
        tw.run(each, method, step=0.1, rounds=10).x
        for each in (problem, toys.squares_as_functions(smoothness=smoothness))
    )
    assert_allclose(theirs, ours, rtol=1e-9)


def test_a_sparsifier_does_not_hide_an_infinite_gradient():
    problem = mean_problem([np.ones((2, 3))], lambda x, rows: np.array([0, np.inf, 0]))
    for seed in range(4):
        method = tw.method("dc-gd", compressor="rand-k:1")
        assert tw.run(problem, method, step=0.1, rounds=1, seed=seed).status == "diverged"


def test_functions_need_no_constants_for_an_automatic_step():
    problem = toys.squares_as_functions(minimiser=toys.problem("squares", l2=0).optimum.x)
    assert tw.run(problem, "gd", target=1e-9).status == "converged"


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: mean_problem([np.ones((2, 3))], lambda x, rows: x[:2]), "vector of length 3"),
        (lambda: mean_problem([np.ones((2, 3))], lambda x, rows: None), "not None"),
        (lambda: mean_problem([np.ones((0, 3))]), "Client 0 needs rows"),
        (lambda: mean_problem([lambda n, rng: np.ones((2, 3))], kind=tw.Stream), "drew 2 rows"),
    ],
)
def test_a_faulty_problem_is_named(build, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.run(build(), "sgd", step=0.1, rounds=1)


def test_a_part_that_returns_the_wrong_thing_is_named():
    class Pooled(tw.Estimator):
        def gradient(self, state, cohort, x, round):
            return x

    class Raw(tw.Exchange):
        propose = aggregate = lambda self, state, vectors, round: vectors

    with pytest.raises(tw.InputError, match=r"Pooled.gradient must .* \(1, 4, 11\)"):
        tw.run(toys.problem(), tw.method(estimator=Pooled), step=0.1)
    with pytest.raises(tw.InputError, match=r"Raw.propose must"):
        tw.run(toys.problem(), tw.method(exchange=Raw), step=0.1)
    with pytest.raises(tw.InputError, match="Raw exchange needs every client"):
        tw.method(exchange=Raw, participation=2)


def test_a_file_can_import_its_neighbours_and_its_errors_have_a_line(cli, tmp_path):
    (tmp_path / "neighbour.py").write_text("NAME = 'gd'\n")
    (tmp_path / "mine.py").write_text(
        "import neighbour, thinwire\nm = thinwire.method(neighbour.NAME)"
    )
    (tmp_path / "broken.py").write_text("x = 1\ny = x / 0\n")
    assert cli("run iris --step 0.1 --rounds 2 --method", tmp_path / "mine.py:m").code == 0
    outcome = cli("run iris --method", tmp_path / "broken.py:m")
    assert outcome.code == 2
    assert "broken.py, line 2: ZeroDivisionError" in outcome.err
