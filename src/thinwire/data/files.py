"""What a file's name says about it."""

import bz2
import gzip
import lzma
import sys
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import IO

from thinwire.errors import InputError

_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_text(path: Path, errors: str) -> IO[str]:
    opener = _OPENERS.get(path.suffix.lower(), open)
    return opener(path, "rt", encoding="utf-8-sig", errors=errors)


def table_suffix(path: Path) -> str | None:
    suffix = (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet. Save it as CSV UTF-8.")
    return suffix if suffix in (".csv", ".tsv", ".parquet") else None


def is_table(source: object) -> bool:
    if isinstance(source, str | PathLike):
        return table_suffix(Path(source)) is not None
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)
