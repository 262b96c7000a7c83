"""Agreeing on one schema: what each client says of its rows, in plain JSON, and what follows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from thinwire.amounts import count
from thinwire.arrays import Array
from thinwire.data.dataset import Dataset, are_fractional
from thinwire.data.scaling import Moments, Scaling, largest_magnitudes
from thinwire.data.schema import Column, Part, Schema
from thinwire.errors import InputError

if TYPE_CHECKING:
    from thinwire.data.tables import Table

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
    return {"text": text, "fractional": fractional, "values": values.tolist() if named else None}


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


_NEARLY_UNIQUE = 0.8
"""A text column is left out if its distinct values are more than this share of its cells."""


def agree(
    summaries: Sequence[Summary], model: str | None, label: str | None, **options: bool
) -> Schema:
    """`options` are `scale` and `intercept`."""
    schema = _agree_on_features(summaries, model, label, **options)
    return replace(schema, decimal_commas=any(own.get("decimal_commas") for own in summaries))


def _agree_on_features(
    summaries: Sequence[Summary],
    model: str | None = None,
    label: str | None = None,
    **options: bool,
) -> Schema:
    task, classes = _agree_on_labels([summary["labels"] for summary in summaries], model)
    kinds = {("columns" in own, "used" in own, own.get("first_index") is None) for own in summaries}
    if len(kinds) > 1:
        raise InputError("The clients' data must be of one kind: tables, LibSVM files or arrays.")
    rows = sum(summary["rows"] for summary in summaries)
    if "columns" in summaries[0]:
        columns, moments, notes = _agree_on_columns([own["columns"] for own in summaries], rows)
        numbers = Scaling.standard(moments, rows, **options)
        extra = (0, sum(len(column.categories or ()) for column in columns))
        padded = np.pad(numbers.centre, extra), np.pad(numbers.scale, extra, constant_values=1)
        return Schema(
            task, classes, Scaling(*padded, numbers.intercept), None, columns, label, notes=notes
        )
    if summaries[0]["first_index"] is None and len({own["width"] for own in summaries}) > 1:
        raise InputError("The clients have different numbers of features.")
    if "moments" in summaries[0]:
        moments = Moments.merge([own["moments"] for own in summaries])
        return Schema(task, classes, Scaling.standard(moments, rows, **options))
    first, largest = _agree_on_indices(summaries)
    return Schema(task, classes, Scaling.by_magnitude(largest, **options), first)


def _agree_on_labels(labels: Sequence[Summary], model: str | None) -> tuple[str, list[Any] | None]:
    if len({own["text"] for own in labels}) > 1:
        raise InputError("The clients mix text labels with numeric ones.")
    if model == "least-squares":
        return model, None
    named = all(own["values"] is not None for own in labels)
    values = sorted({value for own in labels for value in own["values"] or ()})
    if model or (named and len(values) <= 2):
        return model or "logistic", values
    if any(own["fractional"] for own in labels):
        return "least-squares", None
    if named and (labels[0]["text"] or len(values) <= MOST_INFERRED_CLASSES):
        return "softmax", values
    raise InputError(
        f"The labels are {len(values) if named else 'many'} different whole numbers, which could "
        'be classes or quantities. Say which with `model="softmax"` or `model="least-squares"`.'
    )


def _agree_on_indices(summaries: Sequence[Summary]) -> tuple[int | None, Array]:
    starts = [own["first_index"] or 0 for own in summaries]
    first = min(starts)
    largest = np.zeros(
        max(s + own["width"] for s, own in zip(starts, summaries, strict=True)) - first
    )
    for start, own in zip(starts, summaries, strict=True):
        np.maximum.at(largest, np.array(own["used"], int) + start - first, own["largest"])
    return None if summaries[0]["first_index"] is None else first, largest


def _agree_on_columns(
    tables: Sequence[Summary], rows: int
) -> tuple[list[Column], Moments, list[str]]:
    from thinwire.data.tables import key

    keyed = [{key(name): column for name, column in table.items()} for table in tables]
    for number, own in enumerate(keyed):
        if odd := own.keys() ^ keyed[0].keys():
            raise InputError(f"Only one of clients 0 and {number} has the column {min(odd)!r}.")
    numbers, texts, moments, notes, empty = [], [], [], [], 0
    for name in tables[0]:
        said = [own[key(name)] for own in keyed]
        measured = [own["moments"] for own in said if "moments" in own]
        merged = Moments.merge(measured or [Moments.of(np.full((1, 1), np.nan))])
        worded = [own for own in said if own.get("filled")]
        if worded and merged.known[0]:
            raise InputError(
                f"The column {name!r} has numbers at some clients and text at others. Mend it, or "
                "give it to `category` or `drop`."
            )
        filled = int(merged.known[0]) + sum(own["filled"] for own in worded)
        categories = sorted({c for own in said for c in own.get("categories", [""])})
        distinct = len(set(categories) - {""}) + sum(own["undisclosed"] for own in worded)
        if not filled:
            notes.append(f"left out {name!r}, which is empty")
        elif not worded:
            numbers.append(Column(name, mean=float(merged.mean[0])))
            moments.append(merged)
            empty += rows - filled
        elif distinct <= _NEARLY_UNIQUE * filled and not any(categories):
            notes.append(f"left out {name!r}, as no client has 5 rows of any of its categories")
        elif distinct > _NEARLY_UNIQUE * filled:
            notes.append(f"left out {name!r}, which is nearly unique per row")
        else:
            texts.append(Column(name, categories))
    if not numbers + texts:
        raise InputError(
            f"No column is left to learn from: {'; '.join(notes) or 'only the label'}."
        )
    if empty:
        notes.append(f"filled {count(empty, 'empty number')} with the column's mean")
    if blank := sum("" in (column.categories or ()) for column in texts):
        notes.append(f"made empty cells a category in {count(blank, 'column')}")
    return numbers + texts, Moments(*np.array(moments).reshape(-1, 3).T), notes
