"""A trained linear model, which scores rows as users keep them."""

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from thinwire.arrays import Array
from thinwire.data.dataset import Dataset, Matrix, as_matrix, label_text
from thinwire.data.schema import Schema
from thinwire.data.sources import is_table, load
from thinwire.errors import InputError
from thinwire.problems.losses import softmax

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Predictor:
    """`rows` is a file, a DataFrame or a matrix, of the kind that the model was trained on."""

    schema: Schema
    x: Array

    @property
    def classes(self) -> Array | None:
        if self.schema.classes is None:
            return None
        classes = np.array(self.schema.classes)
        if self.schema.columns and self.schema.classes == ["False", "True"]:
            return classes == "True"
        whole = classes.dtype.kind == "f" and ((classes % 1 == 0) & (abs(classes) < 2**53)).all()
        return classes.astype(np.int64) if whole and self.schema.columns else classes

    def predict(self, rows: Any, *, decimal: str | None = None) -> Array:
        """The label or value of each row."""
        return self.decide(self.scores(self.prepared(rows, decimal)))

    def probabilities(self, rows: Any, *, decimal: str | None = None) -> Array:
        """`[rows, classes]`."""
        if self.classes is None:
            raise InputError("Least squares predicts values, so it gives no probabilities.")
        return as_probabilities(self.scores(self.prepared(rows, decimal)))

    def saved(self) -> tuple[dict[str, Array], dict[str, Any]]:
        return {"x": self.x}, {"x": ["x"], "schema": self.schema.to_json()}

    def in_own_units(self) -> tuple[Array, Array]:
        """The weights `[outputs, features]` and the intercepts, for rows that are not scaled."""
        scaling, width = self.schema.scaling, len(self.schema.scaling.scale)
        weights = self.x.reshape(-1, width + scaling.intercept)
        own = weights[:, :width] / scaling.scale
        return own, weights[:, width:].sum(axis=1) - own @ scaling.centre + self.schema.offset

    def coefficient_rows(self) -> list[list[Any]]:
        """The same under a header, with a column for each class that has weights."""
        weights, intercepts = self.in_own_units()
        outputs = (self.schema.classes or [self.schema.label or "value"])[-len(weights) :]
        names = [*self.schema.feature_names, "(intercept)"]
        rows = zip(names, np.vstack([weights.T, intercepts]).tolist(), strict=True)
        return [["feature", *map(label_text, outputs)], *([name, *row] for name, row in rows)]

    @property
    def coefficients(self) -> "pd.DataFrame":
        import pandas as pd

        header, *rows = self.coefficient_rows()
        return pd.DataFrame(rows).set_index(0).rename_axis(header[0]).set_axis(header[1:], axis=1)

    def prepared(self, rows: Any, decimal: str | None = None) -> Matrix:
        if is_table(rows) and (self.schema.columns or isinstance(rows, str | PathLike)):
            return self.schema.apply(self.schema.reader(decimal).read(rows)).features
        if isinstance(rows, str | PathLike):
            rows = load(rows)
        if not isinstance(rows, Dataset):
            matrix = as_matrix(rows)
            rows = Dataset(matrix, np.zeros(matrix.shape[0]))
        return self.schema.apply(rows).features

    def scores(self, prepared: Matrix) -> Array:
        """`[rows, outputs]`."""
        return prepared @ self.x.reshape(-1, prepared.shape[1]).T + self.schema.offset

    def decide(self, scores: Array) -> Array:
        if (classes := self.classes) is None:
            return scores[:, 0]
        return classes[_by_class(scores).argmax(axis=1)]


def as_probabilities(scores: Array) -> Array:
    """`[rows, classes]`. It uses up `scores[rows, outputs]`."""
    return softmax(_by_class(scores))


def _by_class(scores: Array) -> Array:
    """A single score is that of the second of two classes."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores
