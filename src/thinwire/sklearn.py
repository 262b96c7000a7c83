"""scikit-learn estimators that train as a federation, one client for each of `groups`."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from thinwire.arrays import Array
from thinwire.data.dataset import Dataset, rows_by_value
from thinwire.errors import InputError
from thinwire.methods.method import Method
from thinwire.problems.linear.predictor import as_probabilities
from thinwire.problems.linear.preparation import Preparation
from thinwire.training.runs import run


class _Federated(BaseEstimator):  # type: ignore[misc]
    """Without `groups`, rows are dealt at random to `clients`, or to fewer if there are few.

    `l2`, `scale`, `fit_intercept` and `penalise_intercept` are as in `thinwire.prepare`, and the
    rest as in `thinwire.run`. `coef_` and `intercept_` are in the units of `X`. `result_` has the
    bytes.
    """

    def __init__(
        self,
        method: Method | str | None = None,
        *,
        l2: float | None = None,
        fit_intercept: bool = True,
        penalise_intercept: bool = False,
        scale: bool = True,
        clients: int = 10,
        step: float | str = "auto",
        epochs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.penalise_intercept = penalise_intercept
        self.scale = scale
        self.clients = clients
        self.step = step
        self.epochs = epochs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _train(self, X: Any, y: Array, groups: Any, model: str) -> tuple[Array, Array]:
        data, seed = Dataset(X, y), self.random_state or 0
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        sources, clients = [data], min(self.clients, len(data))
        if groups is not None:
            check_consistent_length(y, names := column_or_1d(groups, input_name="groups"))
            sources = [data.take(rows) for rows in rows_by_value(names.astype(str))]
            clients = len(sources)
        steps = Preparation(
            model=model,
            clients=clients,
            seed=seed,
            l2=self.l2,
            intercept=self.fit_intercept,
            penalise_intercept=self.penalise_intercept,
            scale=self.scale,
        )
        # All rows are in this process already, so no label is too rare to be named.
        sites = replace(steps.read(sources, own_files=len(sources) > 1), own_files=False)
        problem = steps.build(sites, steps.agree(steps.summaries(sites)))
        self.result_ = run(
            problem, self.method, step=self.step, epochs=self.epochs, seed=seed, distributed=False
        )
        if self.result_.status == "diverged":
            raise InputError(f"The run diverged with the step {self.result_.step:.6g}.")
        if remedy := self.result_.remedy:
            warnings.warn(f"The run did not converge: {remedy}.", ConvergenceWarning, stacklevel=3)
        return self.result_.model.in_own_units()

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        rows = validate_data(self, X, accept_sparse="csr", reset=False)
        return rows @ self.coef_.T + self.intercept_


class FederatedClassifier(ClassifierMixin, _Federated):  # type: ignore[misc]
    """Logistic regression, or softmax for more than two classes."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise InputError(f"There is only one class, {self.classes_[0]}.")
        model = "softmax" if len(self.classes_) > 2 else "logistic"
        self.coef_, self.intercept_ = self._train(X, numbers, groups, model)
        return self

    def decision_function(self, X: Any) -> Array:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Array:
        return as_probabilities(self._scores(X))

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class FederatedRegressor(RegressorMixin, _Federated):  # type: ignore[misc]
    """Ridge regression."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=True)
        weights, intercepts = self._train(X, y, groups, "least-squares")
        self.coef_, self.intercept_ = weights[0], float(intercepts[0])
        return self

    def predict(self, X: Any) -> Array:
        return self._scores(X)
