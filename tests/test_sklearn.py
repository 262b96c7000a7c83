import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from thinwire.sklearn import FederatedClassifier, FederatedRegressor


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([FederatedClassifier(), FederatedRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_sites_in_a_pipeline_reach_the_pooled_model():
    X, y = datasets.load_wine(return_X_y=True)
    ours = make_pipeline(StandardScaler(), FederatedClassifier(fit_intercept=False))
    peer = make_pipeline(
        StandardScaler(), linear_model.LogisticRegression(fit_intercept=False, tol=1e-9)
    )
    ours.fit(X, y, federatedclassifier__groups=np.array(["a", "b", "c"])[y])
    assert len(ours[-1].result_.about.label_mix) == 3
    assert_allclose(ours.predict_proba(X), peer.fit(X, y).predict_proba(X), atol=1e-3)


def test_the_regressor_is_ridge_wherever_the_target_lies():
    X, y = datasets.load_diabetes(return_X_y=True)
    ours = FederatedRegressor(scale=False).fit(X, y + 1e6)
    assert_allclose(
        ours.predict(X), linear_model.Ridge().fit(X, y + 1e6).predict(X), atol=0.2, rtol=0
    )
