import random

import numpy as np
import plain
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import thinwire as tw
from thinwire.amounts import Amount
from thinwire.randomness import Draws


def test_the_plain_generator_is_splitmix64():
    # The first outputs of the reference implementation for the seed 1234567.
    assert [plain.bits(1234567, i) for i in range(2)] == [6457827717110365317, 3203168211198807973]


@given(st.integers(0, 2**63 - 1), st.text(max_size=5), st.integers(0, 10**9), st.integers(0, 99))
def test_keys_are_a_fixed_function(seed, purpose, round, segment):
    keys = Draws(seed, purpose, round, np.array([3, 0]), segment).keys()
    assert keys.tolist() == [plain.key(seed, purpose, round, m, segment) for m in (3, 0)]


@given(st.integers(1, 300), st.floats(0, 1))
def test_a_subset_has_distinct_members_in_order(size, share):
    count = max(1, int(share * size))
    for chosen in Draws(0, "test", size, np.arange(3)).subsets(size, count).tolist():
        assert chosen == sorted(set(chosen))
        assert len(chosen) == count
        assert chosen[-1] < size


def test_subsets_are_uniform_and_independent_between_clients():
    chosen = Draws(1, "test", 0, np.arange(40_000)).subsets(5, 2).astype(int)
    codes = 5 * chosen[:, 0] + chosen[:, 1]
    counts = np.unique(25 * codes[::2] + codes[1::2], return_counts=True)[1]
    assert len(counts) == 100
    assert chisquare(counts).pvalue > 1e-3


def test_shuffles_are_uniform():
    problem = tw.LeastSquares([(np.eye(3), np.ones(3))])
    orders = [cohort.shuffled(round).selection.rows for cohort, round in toys.rounds(problem, 3000)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert chisquare(counts).pvalue > 1e-3


@given(st.integers(1, 25), st.sampled_from(["dense", "sparse"]))
def test_an_epoch_counts_every_row_once(pieces, storage):
    problem = toys.problem("logistic", storage)
    x, rounds = np.ones((1, 1, problem.dimension)), toys.rounds(problem, pieces, pieces)
    batches = [cohort.shuffled(round) for cohort, round in rounds]
    assert sorted(np.concatenate([batch.rows for batch in batches])) == list(range(40))
    mean = sum(batch.gradient(x) for batch in batches) / pieces
    cohort, round = rounds[0]
    np.testing.assert_allclose(mean, cohort.everything(round).gradient(x), atol=1e-14)


def test_no_global_generator_is_read_or_changed():
    def run(global_seed):
        np.random.seed(global_seed)  # noqa: NPY002
        random.seed(global_seed)
        clients = tw.split(tw.load("wine"), 4, "dirichlet:1")
        x = tw.run(tw.Softmax(clients), "diana-rr-1s", epochs=2).x
        assert np.random.random() == np.random.RandomState(global_seed).random()  # noqa: NPY002
        assert random.random() == random.Random(global_seed).random()
        return x

    np.testing.assert_array_equal(run(1), run(2))


@pytest.mark.parametrize(
    ("given", "total", "count", "pieces"),
    [("10%", 406, 40, 10), ("2%", 49, 1, 50), ("29%", 100, 29, 4), (32, 406, 32, 13)],
)
def test_amounts_are_exact(given, total, count, pieces):
    amount = Amount.parse(given, "it")
    assert (amount.of(total), amount.pieces_in(total), str(amount)) == (count, pieces, str(given))
