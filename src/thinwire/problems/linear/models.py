"""The linear models: logistic regression, softmax and least squares."""

from functools import cached_property
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.data.agreement import MOST_INFERRED_CLASSES
from thinwire.data.dataset import are_fractional, label_text
from thinwire.errors import InputError
from thinwire.problems import losses
from thinwire.problems.base import Convexity
from thinwire.problems.linear.problem import LinearProblem, check_magnitude
from thinwire.problems.linear.rows import LinearBatch
from thinwire.problems.linear.solvers import smallest_eigenvalues

_WIDEST_GRAM_MATRIX = 2048


class Classifier(LinearProblem):
    score_name = "accuracy"
    classes: Array
    """The training labels, sorted."""

    def label_mix(self) -> tuple[list[str], Array]:
        numbers = np.searchsorted(self.classes, self.data.labels)
        return [label_text(label) for label in self.classes], self._tally(
            numbers, len(self.classes)
        )

    def _score(self, batch: LinearBatch, x: Array) -> dict[str, Any]:
        hits = np.zeros(len(x))
        for rows, scores in batch.score_blocks(x):
            hits += np.count_nonzero(self._choose(scores) == batch.targets[rows], axis=1)
        return {"rows": len(batch.targets), "total": hits.tolist()}

    def _choose(self, scores: Array) -> Array:
        """`[lanes, rows]`: the target of the likeliest class."""
        return scores.argmax(axis=1)

    def _learn_labels(self, labels: Array, classes: list[Any] | None) -> list[Any] | None:
        self.classes = np.unique(classes or labels)
        if len(self.classes) == 1:
            raise InputError(f"Every row has the label {self.classes[0]}: nothing can be learnt.")
        return self.classes.tolist()

    def _class_numbers(self, labels: Array, unseen_share: float) -> Array:
        """Up to `unseen_share` of the labels may be of no known class. They become −1."""
        nearest = np.searchsorted(self.classes, labels).clip(max=len(self.classes) - 1)
        unseen = self.classes[nearest] != labels
        if unseen.mean() > unseen_share:
            known = ", ".join(map(str, self.classes[:MOST_INFERRED_CLASSES]))
            raise InputError(
                f"{unseen.sum():,} test rows have a label that training lacks, such as "
                f"{labels[unseen.argmax()]}. The training labels are {known}."
            )
        return np.where(unseen, -1, nearest)


class LogisticRegression(Classifier):
    """Two classes, with the loss log(1 + exp(−y·aᵀx)). The larger label is y = +1.

    >>> problem = LogisticRegression([([[1.0], [-1.0]], ["yes", "no"])], l2=0)
    >>> problem.gradient(np.zeros(1))
    array([-0.5])
    """

    name = "logistic"
    row_loss = losses.Logistic()

    def _learn_labels(self, labels: Array, classes: list[Any] | None) -> list[Any] | None:
        classes = super()._learn_labels(labels, classes)
        if len(self.classes) > 2:
            raise InputError(
                f"Logistic regression takes two labels, but there are {len(self.classes):,}. "
                "Use softmax or least-squares."
            )
        return classes

    def _encode(self, labels: Array) -> Array:
        return 2.0 * self._class_numbers(labels, unseen_share=0) - 1

    def _choose(self, scores: Array) -> Array:
        return 2.0 * (scores[:, 0] > 0) - 1


class Softmax(Classifier):
    """Any number of classes, with the cross-entropy loss. `x` is `[classes, features]`, flat."""

    name = "softmax"
    row_loss = losses.CrossEntropy()

    def _learn_labels(self, labels: Array, classes: list[Any] | None) -> list[Any] | None:
        if are_fractional(labels) and len(np.unique(labels)) > MOST_INFERRED_CLASSES:
            raise InputError("The labels are fractions, not classes. Use least-squares.")
        return super()._learn_labels(labels, classes)

    def _encode(self, labels: Array) -> Array:
        # A rare class can be all in the test data. Many such rows mean another coding of labels.
        return self._class_numbers(labels, unseen_share=0.04)


class LeastSquares(LinearProblem):
    """Regression, with the loss ½(aᵀx − y)²."""

    name = "least-squares"
    row_loss = losses.Squared()
    score_name = "r2"

    @cached_property
    def convexity(self) -> Convexity:
        penalty = super().convexity
        if not penalty.convex or self.data.width > _WIDEST_GRAM_MATRIX:
            return penalty
        ridges = self.linear.ridges - penalty.mu  # Zeros, unless the intercept is free.
        least, least_positive = smallest_eigenvalues(self.data.features, self.row_weights, ridges)
        if penalty.mu + least > 0:
            return penalty._replace(mu=penalty.mu + least)
        return Convexity(least_positive)  # Flat along some directions, but still PL.

    def label_mix(self) -> tuple[list[str], Array]:
        edges = np.unique(np.quantile(self._targets, [0.2, 0.4, 0.6, 0.8, 1]))
        fifths = np.searchsorted(edges, self._targets)
        return [f"up to {edge:.4g}" for edge in edges], self._tally(fifths, len(edges))

    def _learn_labels(self, labels: Array, classes: list[Any] | None) -> list[Any] | None:
        if labels.dtype.kind == "U":
            raise InputError(f"Least squares needs numbers, but one label is {str(labels[0])!r}.")
        check_magnitude("A label", labels.astype(np.float64))
        return None

    def _encode(self, labels: Array) -> Array:
        return labels.astype(np.float64)

    def _score(self, batch: LinearBatch, x: Array) -> dict[str, Any]:
        squares = np.zeros(len(x))
        for rows, scores in batch.score_blocks(x):
            squares += ((scores[:, 0] - batch.targets[rows]) ** 2).sum(axis=1)
        targets = [[len(batch.targets)], [batch.targets.mean()], [batch.targets.std()]]
        return {"rows": len(batch.targets), "total": squares.tolist(), "targets": targets}


MODELS: dict[str, type[LinearProblem]] = {
    "logistic": LogisticRegression,
    "softmax": Softmax,
    "least-squares": LeastSquares,
}
