"""The server steps that need no step size, against plain NumPy."""

import plain
import plain_self_tuning
import pytest
import toys
from numpy.testing import assert_allclose
from plain_methods import KEPT, SEED

import thinwire as tw

cases = pytest.mark.parametrize(
    ("model", "storage"), [("logistic", "ones"), ("softmax", "sparse"), ("squares", "dense")]
)


def both(model, storage, l2):
    clients = toys.clients(model, storage)
    return toys.problem(model, storage, l2=l2), plain.Objective(model, clients, l2=l2)


@cases
def test_the_adaptive_step_matches_plain_numpy(model, storage):
    problem, objective = both(model, storage, 0.01)
    method = tw.method("diana-gd", server="adaptive", compressor=f"rand-k:{KEPT}")
    result = tw.run(problem, method, rounds=60, seed=SEED)
    x, step, momentum = plain_self_tuning.adaptive(objective, 60)
    assert_allclose(result.x, x, rtol=1e-6)
    assert (result.step, result.momentum) == pytest.approx((step, momentum))


@cases
@pytest.mark.parametrize("rounds", [3, 12, 26])
def test_l_bfgs_matches_plain_numpy(model, storage, rounds):
    problem, objective = both(model, storage, 1e-5)
    result = tw.run(problem, tw.method(server="l-bfgs", compressor="none"), rounds=rounds)
    assert_allclose(result.x, plain_self_tuning.l_bfgs(objective, rounds), rtol=1e-5, atol=1e-7)
