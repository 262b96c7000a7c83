"""Where data comes from: a LibSVM file, a bundled data set, or arrays. Tables are told by name."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from scipy import sparse

from thinwire.arrays import Array
from thinwire.data.dataset import MAX_FEATURES, Data, Dataset, Matrix, as_dataset, first_bad_row
from thinwire.errors import InputError

Source: TypeAlias = str | PathLike[str] | Data

BUNDLED = ("breast-cancer", "diabetes", "digits", "iris", "wine")
"""The real data sets that ship inside scikit-learn."""


def load(source: Source) -> Dataset:
    """Load a LibSVM file (also .gz, .bz2, .xz), a bundled data set, or `(features, labels)`.

    >>> load("breast-cancer")
    <Dataset: 569 rows, 30 dense features>
    """
    return load_all([source])[0]


def load_all(sources: Sequence[Source]) -> list[Dataset]:
    """Load the pieces of one problem: a training and a test file, or one file a client.

    A LibSVM file states neither its width nor whether it counts features from 0 or from 1.
    Files loaded together agree on both.
    """
    if isinstance(sources, str | PathLike):
        raise InputError("load_all takes a list of sources; load takes one.")
    found = [_find(source) for source in sources]
    paths = [source for source in found if isinstance(source, Path)]
    files = iter(read_libsvm(paths) if paths else [])
    return [next(files) if isinstance(source, Path) else source for source in found]


def _find(source: Source) -> Path | Dataset:
    if is_table(source):
        raise InputError("A table needs a label and encoding: use prepare(table, label=...).")
    if not isinstance(source, str | PathLike):
        return as_dataset(source)
    path, name = Path(source), str(source).lower().replace("_", "-")
    if name in BUNDLED and not path.is_file():
        return _bundled(name)
    if path.exists():
        return path
    nearest = get_close_matches(name, BUNDLED, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Bundled data: {', '.join(BUNDLED)}."
    raise InputError(f"There is no file or data set named {str(source)!r}. {hint}")


def _bundled(name: str) -> Dataset:
    from sklearn import datasets

    bunch = getattr(datasets, "load_" + name.replace("-", "_"))()
    names = bunch.get("target_names")
    return Dataset(bunch.data, bunch.target if names is None else np.asarray(names)[bunch.target])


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


_TOO_WIDE = f"a feature index is past the limit of {MAX_FEATURES:,}"


def read_libsvm(paths: Sequence[Path]) -> list[Dataset]:
    """Read files of one problem. They share a width, and count from 1 unless any has index 0."""
    parsed = [_parse(path) for path in paths]
    used = [matrix.indices for matrix, _ in parsed if matrix.nnz]
    if not used:
        raise InputError(f"{paths[0]} has labels but no features: is it a LibSVM file?")
    base = min(1, *(int(columns.min()) for columns in used))
    width = max(int(columns.max()) for columns in used) + 1 - base
    datasets = []
    for a, labels in parsed:
        matrix = sparse.csr_array((a.data, a.indices - base, a.indptr), shape=(len(labels), width))
        datasets.append(Dataset(matrix, labels, first_index=base))
    return datasets


class _Lines(io.RawIOBase):
    """A file whose lines are counted as scikit-learn iterates over them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = 0
        self.text = ""

    def __iter__(self) -> Iterator[bytes]:
        with open_text(self.path, errors="replace") as file:
            for self.number, self.text in enumerate(file, start=1):
                yield self.text.encode()

    def go_to_row(self, row: int) -> None:
        rows = (line for line in self if line.partition(b"#")[0].strip())
        next(islice(rows, row, None))

    def error(self, cause: str) -> InputError:
        text = self.text.strip()
        excerpt = text if len(text) <= 60 else text[:60] + "…"
        return InputError(f"{self.path}, line {self.number}: {cause}: {excerpt!r}")


def _parse(path: Path) -> tuple[Matrix, Array]:
    from sklearn.datasets import load_svmlight_file

    lines = _Lines(path)
    try:
        matrix, labels = load_svmlight_file(lines, zero_based=True)
    except OverflowError:
        raise lines.error(_TOO_WIDE) from None
    except ValueError:
        raise lines.error("expected 'label index:value …' with ascending indices") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"the archive is damaged or cut short ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from None
    if not len(labels):
        raise InputError(f"{path} has no rows.")

    for values in (labels[:, None], matrix):
        if (row := first_bad_row(values)) is not None:
            lines.go_to_row(row)
            raise lines.error("a value is NaN or infinite")
    if matrix.shape[1] > MAX_FEATURES:
        lines.go_to_row(int(np.searchsorted(matrix.indptr, matrix.indices.argmax(), "right")) - 1)
        raise lines.error(_TOO_WIDE)
    return matrix, labels
