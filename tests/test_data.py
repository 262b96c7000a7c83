import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import thinwire as tw

SPLITS = ["iid", "sorted", "dirichlet:0.001", "dirichlet:0.3", "dirichlet:100"]


def numbered(labels):
    return np.arange(len(labels))[:, None], labels


@given(
    st.lists(st.integers(0, 4) | st.floats(-1, 1), min_size=1, max_size=60),
    st.integers(1, 60),
    st.sampled_from(SPLITS),
    st.integers(0, 99),
)
def test_every_row_lands_on_exactly_one_client(labels, count, how, seed):
    count = min(count, len(labels))
    clients = tw.split(numbered(labels), count, how, seed=seed)
    rows = np.concatenate([client.features[:, 0] for client in clients]).astype(int)
    assert len(clients) == count
    assert min(map(len, clients)) >= 1
    assert sorted(rows) == list(range(len(labels)))
    assert_array_equal(
        np.concatenate([client.labels for client in clients]), np.array(labels)[rows]
    )


def test_splits_differ_in_how_much_the_clients_differ():
    data = numbered(np.arange(4000) % 2)

    def skew(how):
        return np.mean([abs(client.labels.mean() - 0.5) for client in tw.split(data, 20, how)])

    assert skew("iid") < 0.05 < 0.2 < skew("dirichlet:0.3") < skew("sorted") == 0.5
    assert skew("dirichlet:100") < 0.08


def test_the_seed_fixes_the_split():
    first, again, other = (tw.split(numbered(range(50)), 2, seed=s)[0].labels for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_seed_moves_a_holdout_of_regression_targets():
    first, second = (tw.hold_out(numbered(np.arange(500) / 7), seed=s)[1].labels for s in (0, 1))
    assert len(np.intersect1d(first, second)) < 40


def test_whole_number_targets_are_dealt_in_tenths():
    clients = tw.split(numbered(np.arange(500)), 5, "dirichlet:1e-4", regression=True)
    owners = {label // 50: m for m, c in enumerate(clients) if len(c) > 1 for label in c.labels}
    assert all(owners[y // 50] == m for m, c in enumerate(clients) if len(c) > 1 for y in c.labels)


def test_a_holdout_keeps_the_label_mix():
    training, test = tw.hold_out(numbered([0] * 90 + [1] * 10), "20%")
    assert np.bincount(test.labels).tolist() == [18, 2]
    assert sorted(np.concatenate([training.features, test.features]).ravel()) == list(range(100))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("breast-cancer", (569, 30)), ("breast_cancer", (569, 30)), ("digits", (1797, 64))],
)
def test_bundled_data_loads_by_name(name, shape):
    assert tw.load(name).features.shape == shape


def test_dense_features_are_standardised_as_if_pooled():
    data = tw.load("digits")
    scaled = tw.Scaling.fit(tw.split(data, 7, "sorted")).apply(data).features
    assert_allclose(scaled[:, :-1], StandardScaler().fit_transform(data.features), atol=1e-10)
    assert (scaled[:, -1] == 1).all()


def test_constant_and_extreme_columns_scale_cleanly():
    data = ([[0.1, 1e200, 1e-200], [0.1, 3e200, 3e-200]] * 3, [0, 1] * 3)
    assert_allclose(tw.Scaling.fit([data]).apply(data).features[:2], [[0, -1, -1, 1], [0, 1, 1, 1]])


def test_without_an_intercept_nothing_is_centred():
    data = ([[3.0], [4.0]], [0, 1])
    scaled = tw.Scaling.fit([data], intercept=False).apply(data).features
    assert_allclose(scaled, np.array([[3], [4]]) / 12.5**0.5)


def test_sparse_features_are_divided_by_their_largest_magnitude():
    data = tw.Dataset(sparse.coo_matrix([[0, -4, 0], [2, 1, 0], [1, 0, 0]]), [0, 1, 1])
    scaled = tw.Scaling.fit(tw.split(data, 3), intercept=False).apply(data)
    assert scaled.is_sparse
    assert_allclose(
        scaled.features.toarray(), MaxAbsScaler().fit_transform(data.features).toarray()
    )


def test_repeated_sparse_entries_are_summed_without_touching_the_input():
    features = sparse.csr_array(([1.0, 1.0], [0, 0], [0, 2]), shape=(1, 1))
    assert tw.Dataset(features, [0]).features.data.tolist() == [2.0]
    assert features.data.tolist() == [1.0, 1.0]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: tw.Dataset([[1], [2]], [1]), "2 rows but 1 labels"),
        (lambda: tw.Dataset([1, 2], [1, 2]), "one row a sample"),
        (lambda: tw.Dataset([["a"]], [1]), "real numbers"),
        (lambda: tw.Dataset([[1j]], [1]), "complex"),
        (lambda: tw.Dataset([[1], [np.nan]], [1, 2]), "Row 1"),
        (lambda: tw.Dataset(sparse.csr_array([[0], [0], [np.inf]]), [1, 2, 3]), "Row 2"),
        (lambda: tw.Dataset([[1], [2]], [1, np.nan]), "label of row 1"),
        (lambda: tw.Dataset([[1], [2]], ["a", None]), "label of row 1"),
        (lambda: tw.Dataset([[1], [2]], ["a", np.nan]), "label of row 1"),
        (lambda: tw.Dataset([[1], [2]], [[1], [1, 2]]), "label of row 0"),
        (lambda: tw.Dataset(np.ma.masked_equal([[1], [2]], 2), [1, 2]), "masked"),
        (lambda: tw.load("iriss"), "Did you mean 'iris'"),
        (lambda: tw.load(np.eye(2)), "pair"),
        (lambda: tw.split(numbered([1, 2]), 3), "more clients"),
        (lambda: tw.split(numbered([1, 2]), 0), "at least 1"),
        (lambda: tw.split(numbered([1, 2]), 2, "sortd"), "Did you mean 'sorted'"),
        (lambda: tw.split(numbered([1, 2]), 2, "dirichlet:-1"), "positive"),
        (lambda: tw.hold_out(numbered([1, 2]), "100%"), "none to train"),
    ],
)
def test_bad_data_is_refused(build, cause):
    with pytest.raises(tw.InputError, match=cause):
        build()
