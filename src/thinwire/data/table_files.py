"""Reading CSV, TSV and Parquet files into cells. What the cells mean is decided elsewhere."""

import csv
import lzma
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from thinwire.data.files import open_text, table_suffix
from thinwire.errors import InputError, unknown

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
        raise InputError(f"say which column to predict with --label: {', '.join(widest[:50])}.")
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
