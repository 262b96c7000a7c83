"""Tables: named columns of numbers or categories, from files and DataFrames."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from thinwire.amounts import count
from thinwire.arrays import Array
from thinwire.data.cells import MISSING, as_numbers, holds_numbers, place
from thinwire.data.table_files import key, read_cells
from thinwire.errors import InputError, naming, unknown

_TRUTHS = {"true": "True", "false": "False"}


@dataclass(frozen=True)
class Table:
    features: pd.DataFrame
    """Floats, with NaN where a cell is empty; or text, with "" there."""
    labels: Array
    sites: Array | None = None
    """The values of the column that splits the rows."""
    notes: Sequence[str] = ()
    decimal_commas: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Table":
        sites = None if self.sites is None else self.sites[rows]
        return replace(
            self, features=self.features.iloc[rows], labels=self.labels[rows], sites=sites
        )


@dataclass(frozen=True)
class TableReader:
    """How to read a table. A column that is not named here is a feature of the kind it looks."""

    label: str | None = None
    site: str | None = None
    drop: Collection[str] = ()
    categories: Collection[str] = ()
    numbers: Collection[str] = ()
    decimal: str | None = None
    wary: bool = False
    """Whether 1.234 may well be over a thousand, as in a file with semicolons."""
    only_named: bool = False
    """Whether to ignore all other columns, and a missing site."""

    def read(self, source: Any) -> Table:
        if self.decimal not in (None, ".", ","):
            raise unknown("decimal mark", self.decimal, ".,")
        if isinstance(source, pd.DataFrame):
            return self._interpret(source)
        expected = [self.label] if self.label else [*self.numbers, *self.categories]
        with naming(source):
            return self._interpret(read_cells(Path(source), expected))

    def _interpret(self, frame: pd.DataFrame) -> Table:
        if not len(frame):
            raise InputError("there are no rows.")
        wary, notes = self.wary or frame.attrs.get("separator") == ";", list[str]()
        frame = self._features_and_label(frame, notes)
        sites = None
        if self.site and self.site in frame:
            sites = _as_text(frame.pop(self.site))
            if (sites == "").any():
                raise InputError(
                    f"{place(sites, sites == '')}: it is empty, so the row has no site."
                )
        typed, commas = self._typed(frame, wary)
        features = pd.DataFrame(typed, index=frame.index)
        for name in features.select_dtypes(exclude="number"):
            features[name] = features[name].mask(features[name].str.lower().isin(MISSING), "")
        labels = features.pop(self.label) if self.label else pd.Series(0.0, frame.index)
        if not types.is_float_dtype(labels) and self.label not in self.categories:
            _check_spelling(labels)
        values = labels.to_numpy(float if types.is_float_dtype(labels) else str)
        table = Table(
            features, values, None if sites is None else sites.to_numpy(str), notes, commas
        )
        labelled = np.flatnonzero(labels.notna() & (labels != ""))
        if not len(labelled):
            raise InputError(f"the column {self.label!r} is empty.")
        if len(labelled) < len(table):
            notes.append(f"left out {count(len(table) - len(labelled), 'row')} with no label")
        return table.take(labelled)

    def _features_and_label(self, frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
        """The columns in use, spelt as they were asked for."""
        names = [" ".join(str(name).split()) for name in frame.columns]
        asked = [*filter(None, [self.label]), *self.categories, *self.numbers]
        if not self.only_named:
            if self.label is None:
                raise InputError(f"say which column to predict with --label: {', '.join(names)}.")
            asked += self.drop
        for name in [*asked, *filter(None, [None if self.only_named else self.site])]:
            if key(name) not in map(key, names):
                raise unknown("column", name, names[:50])
        unused = set(map(key, self.drop)) - {key(self.site)}
        if key(self.label) in unused or (self.site and key(self.label) == key(self.site)):
            raise InputError(f"the label {self.label!r} cannot also be dropped or split by.")
        spelling = {key(name): name for name in [*asked, *filter(None, [self.site])]}
        if "" in names and not self.only_named:
            notes.append(f"left out {count(names.count(''), 'column')} with no name")
        used = [
            (i, spelling.get(key(name), name))
            for i, name in enumerate(names)
            if name and key(name) not in unused and (key(name) in spelling or not self.only_named)
        ]
        for name, times in Counter(key(name) for _, name in used).most_common(1):
            if times > 1:
                raise InputError(f"{times} columns are named {name!r}.")
        return frame.iloc[:, [i for i, _ in used]].set_axis([name for _, name in used], axis=1)

    def _typed(self, frame: pd.DataFrame, wary: bool) -> tuple[dict[str, pd.Series], bool]:
        typed, written = {}, {}
        for name in map(str, frame.columns):
            column = frame[name]
            numeric = types.is_any_real_numeric_dtype(column.dtype)
            if numeric and name not in self.categories:
                typed[name] = column.astype(np.float64)
                continue
            typed[name] = _as_text(column)
            if name in self.numbers or (name not in self.categories and holds_numbers(typed[name])):
                written[name] = typed[name]
        numbers, commas = as_numbers(written, self.decimal, wary=wary)
        for column in (typed := typed | numbers).values():
            if types.is_float_dtype(column) and (infinite := column.abs() == np.inf).any():
                raise InputError(f"{place(column, infinite)}: the value is infinite.")
        return typed, commas


def _check_spelling(labels: pd.Series) -> None:
    spellings: dict[str, str] = {}
    for label in labels.value_counts().index:
        if (usual := spellings.setdefault(label.casefold(), label)) != label and len(label) > 1:
            advice = "Mend it or, if they are two classes, give the column to --category"
            raise InputError(
                f"{place(labels, labels == label)}: {label!r} is {usual!r} elsewhere. {advice}."
            )


def _as_text(column: pd.Series) -> pd.Series:
    def text(cell: object) -> str:
        plain = " ".join(str(cell).split())
        return _TRUTHS.get(
            plain.lower(), plain.removesuffix(".0") if plain[:-2].isdigit() else plain
        )

    try:
        codes, cells = pd.factorize(column)
    except TypeError:
        raise InputError(f"the column {column.name!r} holds lists or records. Drop it.") from None
    texts = np.array([*map(text, cells), ""], object)  # An empty cell has the code −1.
    return pd.Series(texts[codes], column.index, object, column.name)
