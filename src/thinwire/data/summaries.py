"""What a client says about its rows, so that all can agree on one schema. It is plain JSON."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.data.dataset import Dataset, are_fractional
from thinwire.data.moments import Moments
from thinwire.data.scaling import largest_magnitudes
from thinwire.errors import InputError

if TYPE_CHECKING:
    from thinwire.data.tables import Table

Part: TypeAlias = "Dataset | Table"
Summary: TypeAlias = dict[str, Any]

MOST_INFERRED_CLASSES = 20
LEAST_DISCLOSED = 5
"""A site that has its own file keeps quiet about a category with fewer rows."""


def summarise(part: Part, model: str | None, *, private: bool) -> Summary:
    summary = {"rows": len(part), "labels": _labels(part.labels, model, private)}
    if not isinstance(part, Dataset):
        columns = _columns(part, LEAST_DISCLOSED if private else 1)
        return summary | {"columns": columns, "decimal_commas": part.decimal_commas}
    summary |= {"first_index": part.first_index, "width": part.width}
    if not part.is_sparse:
        return summary | {"moments": [own.tolist() for own in Moments.of(part.features)]}
    largest = largest_magnitudes(part)
    used = np.flatnonzero(largest)
    return summary | {"used": used.tolist(), "largest": largest[used].tolist()}


def _labels(labels: Array, model: str | None, private: bool) -> Summary:
    """The values are named only where they may be classes."""
    values, text = np.unique(labels), labels.dtype.kind == "U"
    fractional = are_fractional(values)
    few = len(values) <= (2 if fractional else MOST_INFERRED_CLASSES)
    named = model != "least-squares" and (text or few or bool(model) or not private)
    if (
        private
        and named
        and len(values) > max(MOST_INFERRED_CLASSES, len(labels) / LEAST_DISCLOSED)
    ):
        raise InputError(
            f"The {len(labels):,} rows have {len(values):,} labels: too many for classes."
        )
    said: Summary = {
        "text": text,
        "fractional": fractional,
        "values": values.tolist() if named else None,
    }
    if not text and (model == "least-squares" or (fractional and model is None)):
        said["moments"] = [own.tolist() for own in Moments.of(labels.astype(float)[:, None])]
    return said


def _columns(table: "Table", least: int) -> Summary:
    columns: Summary = {}
    for name, column in table.features.items():
        cells = column.to_numpy()
        if cells.dtype.kind == "f":
            columns[str(name)] = {"moments": [own.tolist() for own in Moments.of(cells[:, None])]}
            continue
        counts = column.value_counts()
        named = (counts >= least) | (counts.index == "")
        columns[str(name)] = {
            "categories": sorted(counts.index[named]),
            "undisclosed": int((~named).sum()),
            "filled": int((cells != "").sum()),
        }
    return columns
