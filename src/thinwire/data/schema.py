"""The schema: how rows, as users keep them, become a model's features and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from thinwire.data.dataset import Dataset, Matrix
from thinwire.data.scaling import Scaling
from thinwire.errors import InputError

if TYPE_CHECKING:
    from thinwire.data.tables import Table, TableReader

Part: TypeAlias = "Dataset | Table"
"""Some rows, as they were read."""

_MOST_DENSE_INDICATORS = 200


class Column(NamedTuple):
    name: str
    categories: list[str] | None = None
    """Each gets a feature that is 0 or 1. None for numbers."""
    mean: float = 0.0
    """What stands in for a missing number."""


@dataclass(frozen=True)
class Schema:
    model: str
    classes: list[Any] | None
    scaling: Scaling
    first_index: int | None = None
    """For LibSVM files: the index of the first feature."""
    columns: list[Column] | None = None
    """For tables. The numbers come first."""
    label: str | None = None
    decimal_commas: bool = False
    offset: float = 0.0
    """What is taken off a regression's target."""
    notes: Sequence[str] = ()
    """What was decided along the way."""

    @property
    def feature_names(self) -> list[str]:
        if self.columns is None:
            return [str((self.first_index or 0) + i) for i in range(len(self.scaling.scale))]
        return [
            f"{name}={category or '(empty)'}" if categories else name
            for name, categories, _ in self.columns
            for category in categories or [""]
        ]

    def reader(
        self, decimal: str | None = None, *, labelled: bool = False, site: str | None = None
    ) -> "TableReader":
        """What reads further tables like those that the schema came from."""
        from thinwire.data.tables import TableReader

        if self.columns is None:
            raise InputError("The model was not trained on a table, so it cannot take one.")
        categories = [column.name for column in self.columns if column.categories]
        numbers = [column.name for column in self.columns if not column.categories]
        label = self.label if labelled else None
        if label:
            (categories if self.classes and isinstance(self.classes[0], str) else numbers).append(
                label
            )
        return TableReader(
            label, site, (), categories, numbers, decimal, self.decimal_commas, only_named=True
        )

    def apply(self, part: Part) -> Dataset:
        labels = part.labels - self.offset if self.offset else part.labels
        if not isinstance(part, Dataset):
            return Dataset(self.scaling.transform(self._encode(part)), labels)
        if self.columns is not None:
            raise InputError("The model was trained on a table, so it needs named columns.")
        if self.first_index is not None and part.first_index is not None:
            part = part.window(self.first_index, len(self.scaling.scale))
        return Dataset(self.scaling.transform(part.features), labels)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "scaling": {n: np.asarray(v).tolist() for n, v in vars(self.scaling).items()}
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        centre, scale = (np.array(saved["scaling"][name], float) for name in ("centre", "scale"))
        columns = saved["columns"] and [Column(*column) for column in saved["columns"]]
        scaling = Scaling(centre, scale, saved["scaling"]["intercept"])
        return replace(cls(**saved), scaling=scaling, columns=columns)

    def _encode(self, table: "Table") -> Matrix:
        import pandas as pd

        from thinwire.data.tables import key

        cells = {key(name): column for name, column in table.features.items()}
        blocks, rows = [], np.arange(len(table))
        for name, categories, mean in self.columns or ():
            column = cells[key(name)]
            if categories is None:
                blocks.append(sparse.csr_array(column.fillna(mean).to_numpy()[:, None]))
                continue
            codes = {c.casefold(): i for i, c in enumerate(categories)} | {
                c: i for i, c in enumerate(categories)
            }
            which, distinct = pd.factorize(column.fillna(""))
            places = np.array([codes.get(c, codes.get(c.casefold(), -1)) for c in distinct])[which]
            ones = np.ones(np.count_nonzero(seen := places >= 0))
            blocks.append(
                sparse.csr_array((ones, (rows[seen], places[seen])), (len(rows), len(categories)))
            )
        matrix = sparse.hstack(blocks, "csr")
        return (
            matrix if matrix.shape[1] > len(blocks) + _MOST_DENSE_INDICATORS else matrix.toarray()
        )
