"""LibSVM files, read by scikit-learn, with errors that name the file and the line."""

import io
import lzma
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import sparse

from thinwire.arrays import Array
from thinwire.data.dataset import MAX_FEATURES, Dataset, Matrix, first_bad_row
from thinwire.data.files import open_text
from thinwire.errors import InputError

_TOO_WIDE = f"a feature index is past the limit of {MAX_FEATURES:,}"


def read_libsvm(paths: Sequence[Path]) -> list[Dataset]:
    """Read files of one problem. They share a width, and count from 1 unless any has index 0."""
    parsed = [_parse(path) for path in paths]
    used = [matrix.indices for matrix, _ in parsed if matrix.nnz]
    if not used:
        raise InputError(f"{paths[0]} has labels but no features: is it a LibSVM file?")
    base = min(1, *(int(columns.min()) for columns in used))
    width = max(int(columns.max()) for columns in used) + 1 - base
    return [
        Dataset(
            sparse.csr_array((a.data, a.indices - base, a.indptr), shape=(len(labels), width)),
            labels,
            first_index=base,
        )
        for a, labels in parsed
    ]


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
