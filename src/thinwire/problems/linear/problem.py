"""What all linear models share: their data, penalty, constants and optimum."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from thinwire.arrays import Array, checksum
from thinwire.data.dataset import Data, as_clients, as_dataset, as_matrix, check_alike, stack
from thinwire.data.scaling import Scaling
from thinwire.data.schema import Schema
from thinwire.errors import InputError, positive_number
from thinwire.problems import losses
from thinwire.problems.base import (
    Convexity,
    LinearModel,
    Optimum,
    Problem,
    Selection,
    Shape,
    pooled_scores,
)
from thinwire.problems.linear.predictor import Predictor
from thinwire.problems.linear.rows import LinearBatch, Rows
from thinwire.problems.linear.solvers import largest_eigenvalue, minimise, squared_row_norms
from thinwire.problems.losses import L2, Nonconvex, Penalty

_LARGEST = 1e18
"""A gradient is a product of two such numbers, and must travel as float32."""
_FACTORED_TOGETHER = 4096


def check_magnitude(what: str, values: Array) -> None:
    if (largest := max(values.max(initial=0), -values.min(initial=0))) > _LARGEST:
        raise InputError(f"{what} is as large as {largest:.3g}; the limit is 1e18. Rescale it.")


def penalty_of(l2: float | None, nonconvex: float | None) -> Penalty:
    if nonconvex is not None:
        return Nonconvex(positive_number("nonconvex", nonconvex))
    return L2(positive_number("l2", l2, or_zero=True))


class LinearShape(Shape):
    """A linear model, and the schema that makes its features from users' rows."""

    linear: LinearModel

    def __init__(
        self,
        schema: Schema,
        loss: losses.Loss,
        penalty: Penalty,
        sizes: Array,
        weights: str,
        free_intercept: bool,
    ) -> None:
        check_magnitude("The penalty", np.array(penalty.strength))
        outputs = len(schema.classes or ()) if schema.model == "softmax" else 1
        width = len(schema.scaling.scale) + schema.scaling.intercept
        if free_intercept and penalty.strength:
            penalty = replace(penalty, free_every=width)
        self.name, self.schema, self.penalty = schema.model, schema, penalty
        self.linear = LinearModel(loss, penalty, outputs, width)
        super().__init__(outputs * width, sizes, weights)

    @cached_property
    def convexity(self) -> Convexity:
        mu = 0.0 if self.penalty.free_every else 2 * self.penalty.strength
        return Convexity(mu, True, mu) if self.penalty.convex else Convexity()

    def identity(self) -> dict[str, Any]:
        return super().identity() | (
            {"intercept": "unpenalised"} if self.penalty.free_every else {}
        )

    def model(self, x: Array) -> Predictor:
        return Predictor(self.schema, x)

    def saved(self, x: Array) -> tuple[dict[str, Array], dict[str, Any]]:
        return self.model(x).saved()

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        if classes := self.schema.classes:
            facts["Model"] = facts["Model"].replace(",", f", {len(classes):,} classes,", 1)
        if columns := self.schema.columns:
            texts = sum(bool(column.categories) for column in columns)
            kinds = f"{len(columns) - texts:,} of numbers and {texts:,} of categories"
            facts["Columns"] = f"{kinds}, to predict {self.schema.label!r}"
        return facts


class LinearProblem(LinearShape, Problem):
    """f_mj(x) = loss(x·a_mj, y_mj) + penalty(x), on the arrays as they are given.

    Args:
        clients: One data set, or one pair of features and labels, a client.
        l2: λ of the penalty λ‖x‖². By default 1/(2·rows), which is scikit-learn's C = 1.
        kappa: Instead of `l2`, the condition number L/(2λ) that λ should give.
        nonconvex: Instead of `l2`, λ of the penalty λ·Σ x_i²/(1 + x_i²).
        weights: `rows` weighs a client by its rows, so the optimum is that of the pooled data.
            `uniform` weighs all clients equally.
        free_intercept: The last feature is 1 in every row, and the penalty leaves its weight alone.
        test: Held-out data, which is only ever scored.
        schema: How the arrays were made from the user's rows, to be saved with the model.
    """

    loss_reveals_overflow = True
    lower_bound = 0.0
    row_loss: ClassVar[losses.Loss]
    score_name: ClassVar[str]

    def __init__(
        self,
        clients: Sequence[Data],
        *,
        l2: float | None = None,
        kappa: float | None = None,
        nonconvex: float | None = None,
        weights: str = "rows",
        free_intercept: bool = False,
        test: Data | None = None,
        schema: Schema | None = None,
    ) -> None:
        self.test_sites: dict[str, Array] = {}
        """Which test rows each site has."""
        parts = as_clients(clients)
        self.data = stack(parts)
        self.test = None if test is None else as_dataset(test)
        if self.test is not None:
            check_alike(self.test, self.data, "The test data", "the training data")
            if not len(self.test):
                raise InputError("The test data has no rows.")
        features = self.data.features
        check_magnitude("A feature", features.data if self.data.is_sparse else features)
        if free_intercept and (features[:, [-1]] == 1).sum() < len(self.data):
            raise InputError("`free_intercept` needs a last feature that is 1 in every row.")
        classes = self._learn_labels(self.data.labels, schema.classes if schema else None)
        self._targets = self._encode(self.data.labels)
        if schema is None:
            as_given = Scaling(np.zeros(self.data.width), np.ones(self.data.width), intercept=False)
            schema = Schema(self.name, classes, as_given, self.data.first_index)
        elif len(schema.scaling.scale) + schema.scaling.intercept != self.data.width:
            raise InputError(f"The schema does not make rows of {self.data.width:,} features.")
        sizes = np.array([len(part) for part in parts])
        self.row_weights = np.repeat(Shape(0, sizes, weights).weights / sizes, sizes)
        penalty = self._choose_penalty(l2, kappa, nonconvex)
        super().__init__(schema, self.row_loss, penalty, sizes, weights, free_intercept)

        self.floats_per_row = self.term_length = self.linear.outputs
        self.lanes_are_cheap = self.linear.outputs == 1
        self.has_optimum = penalty.convex
        self._rows = Rows.of(self.data.features)
        self._pooled = self._as_one_client(self._rows, self._targets, self.row_weights)
        self._scored = {"train": self._pooled}
        if self.test is not None:
            targets = self._encode(self.test.labels)
            rows = Rows.of(self.test.features)
            self._scored["test"] = self._as_one_client(rows, targets, np.ones(len(targets)))

    @abstractmethod
    def _learn_labels(self, labels: Array, classes: list[Any] | None) -> list[Any] | None:
        """Check the training labels, and return their classes, which may have been agreed."""

    @abstractmethod
    def _encode(self, labels: Array) -> Array:
        """The targets that the loss takes."""

    @abstractmethod
    def _score(self, batch: LinearBatch, x: Array) -> dict[str, Any]:
        """The batch's entry in `tallies`, at `x[lanes, 1, d]`."""

    def batch(self, selection: Selection) -> LinearBatch:
        return LinearBatch(self.linear, self._rows, self._targets, selection)

    def loss(self, x: Array) -> Array:
        return self._pooled.loss(self._as_lanes(x)).reshape(np.shape(x)[:-1])[()]

    def gradient(self, x: Array) -> Array:
        return self._pooled.gradient(self._as_lanes(x)).reshape(np.shape(x))

    def tallies(self, x: Array) -> dict[str, dict[str, Any]]:
        points = self._as_lanes(x)
        return {
            f"{part}_{self.score_name}": self._score(own, points)
            for part, own in self._scored.items()
        }

    def hessian_at(self, x: Array) -> Callable[[Array], Array]:
        return self._pooled.hessian_at(x)

    def hessian(self, x: Array) -> Array:
        """`[d, d]`, of which only the upper triangle is filled in."""
        features, (_, _, outputs, width) = self.data.features, self.linear
        blocks = np.zeros((outputs, width, outputs, width))
        for first, curvatures in enumerate(self._row_curvatures(x)):
            for second in range(first, outputs):
                block = features.T @ (features * curvatures[second, :, None])
                blocks[first, :, second] = block.toarray() if self.data.is_sparse else block
        return blocks.reshape(len(x), -1) + np.diag(self.penalty.curvature(x))

    def intercept_curvature(self, x: Array) -> tuple[float, Array]:
        """The trace of the loss's Hessian, and its block for the intercepts, if they are free."""
        trace, corner = 0.0, []
        for output, own in enumerate(self._row_curvatures(x) if self.penalty.free_every else ()):
            trace += own[output] @ self.term_scales
            corner.append(own.sum(axis=1))
        return trace, np.array(corner)

    def margins(self, direction: Array) -> Array:
        """`[outputs, rows]`: how far each row's own class gains on each other along `direction`."""
        scores = self._scores(direction)
        if len(scores) == 1:
            return self._targets * scores
        return scores[self._targets, np.arange(len(self.data))] - scores

    @cached_property
    def constant_loss(self) -> float:
        """Roughly that of a model without features. It is the same however clients are grouped."""
        if self.row_loss.has_classes:
            return float(np.log(2))
        errors = self._targets - np.repeat(self.client_means(self._targets), self.sizes)
        return float(self.row_weights @ errors**2 / 2)

    def triangular_factor(self, client: int) -> Array:
        """`[width, width]`: an R for which RᵀR is the mean of a·aᵀ over the client's rows."""
        first, size = self.first_rows[client], self.sizes[client]
        factor = np.zeros((self.data.width, self.data.width))
        for start in range(first, first + size, _FACTORED_TOGETHER):
            rows = self.data.features[start : min(start + _FACTORED_TOGETHER, first + size)]
            rows = rows.toarray() if self.data.is_sparse else rows
            factor = np.asarray(np.linalg.qr(np.vstack([factor, rows]), "r"))
        return factor / np.sqrt(size)

    def rough_diagonal(self) -> Array:
        """An upper bound on the diagonal of the Hessian."""
        features = self.data.features
        diagonal = self.row_loss.curvature_bound * ((features * features).T @ self.row_weights)
        return np.tile(diagonal, self.linear.outputs) + self.penalty.curvature(self.start())

    def bounding_curvature(self, vector: Array) -> Array:
        """The product with a `[width, width]` matrix whose largest eigenvalue is L."""
        features = self.data.features
        gram = features.T @ (self.row_weights * (features @ vector))
        return self.row_loss.curvature_bound * gram + 2 * self.penalty.strength * vector

    def predict(self, x: Array, features: Any) -> Array:
        """The label or value that the model `x` gives each row of `features`."""
        matrix = as_matrix(features)
        if matrix.shape[1] != self.data.width:
            raise InputError(f"Expected {self.data.width:,} features, not {matrix.shape[1]:,}.")
        models = map(self.model, self._as_lanes(x)[:, 0])
        labels = np.array([model.decide(model.scores(matrix)) for model in models])
        return labels.reshape(*np.shape(x)[:-1], matrix.shape[0])

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            name: checksum(data.features, data.labels) if data else None
            for name, data in [("training data", self.data), ("test data", self.test)]
        }

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        if self.test is not None:
            facts["Data"] += f", {len(self.test):,} held out"
        return facts

    def _tally(self, groups: Array, count: int) -> Array:
        """`[clients, count]`: each client's rows in each group."""
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return np.bincount(owners * count + groups, minlength=len(self.sizes) * count).reshape(
            -1, count
        )

    def site_scores(self, x: Array) -> dict[str, dict[str, float]]:
        if self.test is None or not self.test_sites:
            return {}
        scores, name, targets = {}, f"test_{self.score_name}", self._encode(self.test.labels)
        for site, rows in self.test_sites.items():
            own = Rows.of(self.test.features[rows])
            batch = self._as_one_client(own, targets[rows], np.ones(len(rows)))
            score = pooled_scores([{name: self._score(batch, self._as_lanes(x))}])[name]
            scores[site] = {"test_rows": len(rows), name: score.item()}
        return scores

    @cached_property
    def L(self) -> float:
        return self._loss_smoothness + 2 * self.penalty.strength

    @cached_property
    def curvature(self) -> float:
        return self.L or 1.0

    @cached_property
    def client_smoothness(self) -> Array:
        largest = [
            largest_eigenvalue(self.data.features[first : first + size], np.full(size, 1 / size))
            for first, size in zip(self.first_rows, self.sizes, strict=True)
        ]
        return self.row_loss.curvature_bound * np.array(largest) + 2 * self.penalty.strength

    @cached_property
    def row_smoothness(self) -> Array:
        return self.row_loss.curvature_bound * self.term_scales + 2 * self.penalty.strength

    @cached_property
    def term_scales(self) -> Array:
        return squared_row_norms(self.data.features)

    @cached_property
    def column_summaries(self) -> Array:
        """`[clients, 2, width]`: each column's mean, and the root mean square of its non-zeros."""
        rows, features = len(self.data), self.data.features
        owners = sparse.csr_array((np.ones(rows), np.arange(rows), [*self.first_rows, rows]))
        parts = [owners @ part for part in (features, features * features, features != 0)]
        sums, squares, counts = (part.toarray() if self.data.is_sparse else part for part in parts)
        return np.stack([sums / self.sizes[:, None], np.sqrt(squares / counts.clip(1))], axis=1)

    @property
    def variance_bound(self) -> Array:
        return self.row_loss.squared_slope_bound * self.client_means(self.term_scales)

    @cached_property
    def optimum(self) -> Optimum:
        if not self.has_optimum:
            return super().optimum
        return minimise(
            self.start(), self.loss, self.gradient, self.hessian_at, self.rough_diagonal()
        )

    @cached_property
    def _loss_smoothness(self) -> float:
        largest = largest_eigenvalue(self.data.features, self.row_weights)
        return self.row_loss.curvature_bound * largest

    def _choose_penalty(
        self, l2: float | None, kappa: float | None, nonconvex: float | None
    ) -> Penalty:
        if sum(choice is not None for choice in (l2, kappa, nonconvex)) > 1:
            raise InputError("Give only one of l2, kappa and nonconvex: each sets the penalty.")
        if kappa is not None:
            if positive_number("kappa", kappa) <= 1:
                raise InputError(f"kappa is a condition number and must exceed 1, not {kappa}.")
            return L2(self._loss_smoothness / (2 * (kappa - 1)))
        return penalty_of(0.5 / len(self.data) if l2 is None else l2, nonconvex)

    def _scores(self, x: Array) -> Array:
        """`[outputs, rows]`."""
        return (self.data.features @ x.reshape(self.linear.outputs, -1).T).T

    def _row_curvatures(self, x: Array) -> Iterator[Array]:
        """For each output, `[outputs, rows]`: its row of every weighted Hessian in the scores."""
        times = self.row_loss.curvature(self._scores(x)[None])
        for unit in np.eye(self.linear.outputs):
            yield times(unit[None, :, None])[0] * self.row_weights

    def _as_one_client(self, rows: Rows, targets: Array, weights: Array) -> LinearBatch:
        count = len(targets)
        everything = Selection(np.array([0]), np.array([0, count]), np.arange(count), weights)
        return LinearBatch(self.linear, rows, targets, everything).kept()

    def _as_lanes(self, x: Array) -> Array:
        return self.as_points(x).reshape(-1, 1, self.dimension)
