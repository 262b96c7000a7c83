"""What a column of text cells holds: numbers, in either decimal convention, or categories."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from thinwire.errors import InputError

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
    distinct = {
        name: {
            cell: cell.translate(_PLAIN_SPACES)
            for cell in column.unique()
            if cell.lower() not in _NO_NUMBER
        }
        for name, column in columns.items()
    }
    possible = {name: _marks(columns[name], own, decimal) for name, own in distinct.items()}
    shown = {marks for marks in possible.values() if len(marks) == 1}
    numbers = {}
    for name, own in distinct.items():
        marks = next(iter(shown)) if len(possible[name]) > 1 and len(shown) == 1 else possible[name]
        doubtful = ",." if wary or shown else ","
        if len(marks) > 1:
            for cell in (cell for cell in own if any(mark in cell for mark in doubtful)):
                raise _fault(
                    columns[name], cell, "could have thousands or decimals. Give --decimal"
                )
        plain = str.maketrans(marks[0], ".", " '" + ",."[marks[0] == ","])
        values = {cell: float(text.translate(plain)) for cell, text in own.items()}
        numbers[name] = columns[name].map(values).astype(np.float64)
    return numbers, "," in shown


def _marks(column: pd.Series, cells: Mapping[str, str], decimal: str | None) -> str:
    """The decimal marks under which every cell is a number."""
    marks = decimal or ".,"
    for cell, text in cells.items():
        if not (marks := "".join(mark for mark in marks if _PATTERNS[mark].fullmatch(text))):
            advice = "Mend or empty the cell, or give the column to --category or --drop"
            raise _fault(column, cell, f"is not a plain number like the others. {advice}")
    return marks


def place(column: pd.Series, where: "pd.Series[bool]") -> str:
    return f"{column.index.name or 'row'} {where.idxmax()}, column {column.name!r}"


def _fault(column: pd.Series, cell: str, cause: str) -> InputError:
    return InputError(f"{place(column, column == cell)}: {cell[:60]!r} {cause}.")
