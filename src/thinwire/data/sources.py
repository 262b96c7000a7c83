"""Where data comes from: a file, a bundled data set, or arrays."""

from collections.abc import Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from thinwire.data.dataset import Data, Dataset, as_dataset
from thinwire.data.files import is_table
from thinwire.data.libsvm import read_libsvm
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
