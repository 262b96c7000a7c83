"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """An apostrophe keeps text from being run as a formula. +1 and −ve cannot do anything."""
    risky = isinstance(cell, str) and re.match(r"\s*[=@]|\s*[+-](?![\w.]*(?:e[+-]\d+)?$)", cell)
    return f"'{cell}" if risky else cell
