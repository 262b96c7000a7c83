"""The linear models: logistic regression, softmax and least squares."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from thinwire.arrays import Array
from thinwire.data.dataset import are_fractional
from thinwire.errors import InputError
from thinwire.problems import losses
from thinwire.problems.linear import LinearProblem
from thinwire.problems.linear_batch import LinearBatch
from thinwire.problems.rows import Rows

_MOST_INFERRED_CLASSES = 20


class Classifier(LinearProblem):
    classes: Array
    """The training labels, sorted. A test label that is not among them counts as a miss."""

    def accuracies(self, x: Array) -> dict[str, Array]:
        def accuracy(batch: LinearBatch, labels: Array) -> Array:
            hits = sum(
                np.count_nonzero(self._choose(scores) == labels[rows], axis=1)
                for rows, scores in batch.score_blocks(self._as_lanes(x))
            )
            return np.reshape(hits / len(labels), np.shape(x)[:-1])

        return {name: accuracy(*scored) for name, scored in self._scored.items()}

    @abstractmethod
    def _choose(self, scores: Array) -> Array:
        """`[lanes, rows]`: the number of the likeliest class."""

    def _decide(self, scores: Array) -> Array:
        return self.classes[self._choose(scores).astype(np.intp)]

    def _class_numbers(self, labels: Array) -> Array:
        nearest = np.searchsorted(self.classes, labels).clip(max=len(self.classes) - 1)
        return np.where(self.classes[nearest] == labels, nearest, -1)

    def _find_classes(self, labels: Array) -> Array:
        self.classes, numbers = np.unique(labels, return_inverse=True)
        if len(self.classes) == 1:
            raise InputError(
                f"Every row has the label {self.classes[0]}: there is nothing to learn."
            )
        return numbers

    @cached_property
    def _scored(self) -> dict[str, tuple[LinearBatch, Array]]:
        numbers = self._class_numbers(self.data.labels)
        scored = {"train_accuracy": (self._pooled, numbers[self._pooled.rows])}
        if self.test is not None:
            numbers = self._class_numbers(self.test.labels)
            batch = self._as_one_client(Rows.of(self.test.features), numbers, np.ones(len(numbers)))
            scored["test_accuracy"] = (batch, batch.targets)
        return scored


class LogisticRegression(Classifier):
    """Two classes, with the loss log(1 + exp(−y·aᵀx)). The larger label is y = +1.

    >>> problem = LogisticRegression([([[1.0], [-1.0]], ["yes", "no"])], l2=0)
    >>> problem.gradient(np.zeros(1))
    array([-0.5])
    """

    name = "logistic"
    row_loss = losses.Logistic()

    def _encode(self, labels: Array) -> tuple[Array, int]:
        numbers = self._find_classes(labels)
        if len(self.classes) > 2:
            raise InputError(
                f"Logistic regression takes two labels, but there are {len(self.classes):,}. "
                "Use softmax or least-squares."
            )
        return 2.0 * numbers - 1, 1

    def _choose(self, scores: Array) -> Array:
        return scores[:, 0] > 0


class Softmax(Classifier):
    """Any number of classes, with the cross-entropy loss. `x` is `[classes, features]`, flat."""

    name = "softmax"
    row_loss = losses.CrossEntropy()

    def _encode(self, labels: Array) -> tuple[Array, int]:
        if are_fractional(labels) and len(np.unique(labels)) > _MOST_INFERRED_CLASSES:
            raise InputError("The labels are fractions, not classes. Use least-squares.")
        return self._find_classes(labels), len(self.classes)

    def _choose(self, scores: Array) -> Array:
        return scores.argmax(axis=1)


class LeastSquares(LinearProblem):
    """Regression, with the loss ½(aᵀx − y)²."""

    name = "least-squares"
    row_loss = losses.Squared()

    def _encode(self, labels: Array) -> tuple[Array, int]:
        if labels.dtype.kind == "U":
            raise InputError(f"Least squares needs numbers, but one label is {str(labels[0])!r}.")
        return labels.astype(np.float64), 1

    def _decide(self, scores: Array) -> Array:
        return scores[:, 0]


MODELS: dict[str, type[LinearProblem]] = {
    "logistic": LogisticRegression,
    "softmax": Softmax,
    "least-squares": LeastSquares,
}


def infer_model(labels: Array) -> type[LinearProblem]:
    """The model that the labels call for, where they leave no doubt."""
    count = len(np.unique(labels))
    if count <= 2:
        return LogisticRegression
    if are_fractional(labels):
        return LeastSquares
    if labels.dtype.kind == "U" or count <= _MOST_INFERRED_CLASSES:
        return Softmax
    raise InputError(
        f"The labels are {count:,} different whole numbers, which could be classes or quantities. "
        "Say which with --model softmax or --model least-squares."
    )
