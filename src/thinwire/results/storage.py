"""Files that are written whole or not at all, and arrays that know when they are damaged."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from thinwire.arrays import Array, checksum
from thinwire.errors import InputError, StorageError

FORMAT = 2


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, whose file takes the place of `path` once it is safely on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(
            f"Cannot write {path}: {cause}. What was saved before is intact."
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", errors="backslashreplace", newline="")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """CSV that is safe to open in a spreadsheet."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """An apostrophe keeps text from being run as a formula. +1 and −ve cannot do anything."""
    risky = isinstance(cell, str) and re.match(r"\s*[=@]|\s*[+-](?![\w.]*(?:e[+-]\d+)?$)", cell)
    return f"'{cell}" if risky else cell


def write_arrays(path: Path, arrays: Mapping[str, Array], record: Mapping[str, Any]) -> None:
    whole = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, **record})
    with replacing(path) as partial:
        save_file(whole, partial, {"thinwire": text, "checksum": _checksum(whole, text)})


def read_arrays(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    with reading(path), safe_open(path, "np") as file:
        text = file.metadata()["thinwire"]
        record = checked_format(json.loads(text), path)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if file.metadata()["checksum"] != _checksum(arrays, text):
            raise ValueError("its checksum is wrong")
    return arrays, record


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong in the block is put down to the file."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Nothing was changed.") from None


def checked_format(record: dict[str, Any], path: Path) -> dict[str, Any]:
    if record["format"] > FORMAT:
        raise InputError(
            f"{path} has the format version {record['format']}, which is newer than this "
            f"thinwire's {FORMAT}. Upgrade thinwire."
        )
    return record


def _checksum(arrays: Mapping[str, Array], text: str) -> str:
    names = sorted(arrays)
    return str(checksum(np.array([text, *names]), *(arrays[name] for name in names)))
