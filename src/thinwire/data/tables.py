"""Reading a table: from its file to cells, and from cells to columns of numbers or categories."""

import csv
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from thinwire.amounts import count
from thinwire.arrays import Array
from thinwire.data.sources import open_text, table_suffix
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
                raise InputError(f"say which column to predict with `label`: {', '.join(names)}.")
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
            advice = "Mend it or, if they are two classes, give the column to `category`"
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


_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
"""How many lines may stand above the header."""


def key(name: object) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(str(name).split()).casefold()


def read_cells(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """The header is the first line that has one of the `expected` names.

    The index holds the line numbers, and `attrs` the separator.
    """
    try:
        if table_suffix(path) == ".parquet":
            return _read_parquet(path)
        with open_text(path, errors="strict") as file:
            skipped, separator = _find_header(list(islice(file, _TITLE_LINES + 1)), expected)
        with open_text(path, errors="strict") as file:
            return _read_rows(islice(file, skipped, None), skipped, separator)
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"it cannot be read, or is cut short ({error}).") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except ValueError as error:
        raise InputError(f"it is not a whole Parquet file ({error}).") from None


def _find_header(lines: list[str], expected: Collection[str]) -> tuple[int, str]:
    keys, widest = set(map(key, expected)), list[str]()
    for least in (2, 1):  # A title can be the very name of a column.
        for number, line in enumerate(lines):
            for separator in _SEPARATORS:
                cells = next(
                    csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
                )
                names = [cell.strip() for cell in cells if cell.strip()]
                if len(names) >= least and keys & set(map(key, names)):
                    return number, separator
                widest = max(widest, names, key=len)
    if not widest:
        raise InputError("it is empty.")
    if "\0" in lines[0]:
        raise InputError("it is not UTF-8 text. Save it as CSV UTF-8.")
    if not expected:
        raise InputError(f"say which column to predict with `label`: {', '.join(widest[:50])}.")
    raise unknown("column", next(iter(expected)), widest[:50])


def _read_rows(lines: Iterator[str], skipped: int, separator: str) -> pd.DataFrame:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, numbers = [], []
    try:
        header = next(reader)
        named = max(place for place, name in enumerate(header) if name.strip()) + 1
        start = skipped + reader.line_num + 1
        for row in reader:
            if "".join(row).strip() or len(row) == len(header) == 1:
                if len(row) < named or "".join(row[len(header) :]).strip():
                    raise InputError(
                        f"line {start} has {len(row)} cells, but the header has {len(header)}. "
                        "Is it cut short, or is a quote missing?"
                    )
                if row[-1].endswith("\n") and reader.line_num + skipped > start:
                    raise InputError(f"line {start} opens a quote that is never closed.")
                rows.append(row[: len(header)] + [""] * (len(header) - len(row)))
                numbers.append(start)
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {skipped + reader.line_num} is damaged: {error}.") from None
    cells = pd.DataFrame(rows, pd.Index(numbers, name="line"), header, dtype=object)
    cells.attrs["separator"] = separator
    return cells


MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
_NO_NUMBER = MISSING | {"none", "-", "–", "—", "."}

_NUMBER = (
    r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+)(?:[{1}]\d*)?|[{1}]\d+)(?:[eE][+-]?\d+)?"
)
_PATTERNS = {
    ".": re.compile(_NUMBER.format(",", "."), re.ASCII),
    ",": re.compile(_NUMBER.format(".", ","), re.ASCII),
}
_QUANTITY = re.compile(
    r"""['"=(<>≤≥~+\-$€£¥ ]*(?:[A-Z]{3} )?[.,]?\d[\d.,' ]*(?:[eE][+-]?\d+)?"""
    r"(?:[%$€£¥)\"*-]| [^\d ]{1,8}|(?!st|nd|rd|th)[^\d _-]{1,5})?|[+-]?inf(?:inity)?"
)
"""A number, perhaps with a unit or a bound."""
_PLAIN_SPACES = str.maketrans("\u2212\u00a0\u202f\u2009’", "-   '")


def holds_numbers(cells: pd.Series) -> bool:
    """Whether most of the filled cells, or of their many values, are numbers or nearly so."""
    counts = cells.value_counts()
    filled = [(str(cell), n) for cell, n in counts.items() if str(cell).lower() not in _NO_NUMBER]
    votes = [n if _QUANTITY.fullmatch(c.translate(_PLAIN_SPACES)) else -n for c, n in filled]
    return sum(votes) >= 0 or sum(np.sign(votes)) >= 3


def as_numbers(
    columns: Mapping[str, pd.Series], decimal: str | None, *, wary: bool
) -> tuple[dict[str, pd.Series], bool]:
    """The numbers, and whether any column had decimal commas.

    1,234 and 1.234 are read as the column's other cells, or else the table's, show. With nothing to
    go by, a point is a decimal point unless there is reason to be `wary`.
    """
    distinct = {}
    for name, column in columns.items():
        cells = [cell for cell in column.unique() if cell.lower() not in _NO_NUMBER]
        distinct[name] = {cell: cell.translate(_PLAIN_SPACES) for cell in cells}
    possible = {name: _marks(columns[name], own, decimal) for name, own in distinct.items()}
    shown = {marks for marks in possible.values() if len(marks) == 1}
    numbers = {}
    for name, own in distinct.items():
        marks = next(iter(shown)) if len(possible[name]) > 1 and len(shown) == 1 else possible[name]
        doubtful = ",." if wary or shown else ","
        unclear = (cell for cell in own if any(mark in cell for mark in doubtful))
        if len(marks) > 1 and (cell := next(unclear, None)):
            raise _fault(columns[name], cell, "could have thousands or decimals. Give `decimal`")
        plain = str.maketrans(marks[0], ".", " '" + ",."[marks[0] == ","])
        values = {cell: float(text.translate(plain)) for cell, text in own.items()}
        numbers[name] = columns[name].map(values).astype(np.float64)
    return numbers, "," in shown


def _marks(column: pd.Series, cells: Mapping[str, str], decimal: str | None) -> str:
    """The decimal marks under which every cell is a number."""
    marks = decimal or ".,"
    for cell, text in cells.items():
        if not (marks := "".join(mark for mark in marks if _PATTERNS[mark].fullmatch(text))):
            advice = "Mend or empty the cell, or give the column to `category` or `drop`"
            raise _fault(column, cell, f"is not a plain number like the others. {advice}")
    return marks


def place(column: pd.Series, where: "pd.Series[bool]") -> str:
    return f"{column.index.name or 'row'} {where.idxmax()}, column {column.name!r}"


def _fault(column: pd.Series, cell: str, cause: str) -> InputError:
    return InputError(f"{place(column, column == cell)}: {cell[:60]!r} {cause}.")
