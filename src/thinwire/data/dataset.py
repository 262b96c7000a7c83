"""Rows with their labels, checked once so that they can be trusted, and dealing them to clients."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.errors import InputError, positive_number, unknown, whole_number
from thinwire.randomness import Draws

Matrix: TypeAlias = Any
"""A float64 NumPy matrix or SciPy CSR array."""

MAX_FEATURES = 2**27


class Dataset:
    """A matrix of features, dense or sparse, and one label a row.

    >>> Dataset([[1, 0], [0, 2], [3, 3]], ["no", "yes", "no"])
    <Dataset: 3 rows, 2 dense features>
    """

    def __init__(self, features: Any, labels: Any, *, first_index: int | None = None) -> None:
        self.first_index = first_index
        """The index that the first column has in LibSVM files, if it came from one."""
        self.features: Matrix = as_matrix(features)
        self.labels = _as_labels(labels)
        if self.features.shape[0] != len(self.labels):
            raise InputError(
                f"There are {self.features.shape[0]:,} rows but {len(self.labels):,} labels."
            )

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        kind = "sparse" if self.is_sparse else "dense"
        return f"<Dataset: {len(self):,} rows, {self.width:,} {kind} features>"

    @property
    def width(self) -> int:
        return int(self.features.shape[1])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.features))

    def take(self, rows: Array) -> "Dataset":
        return Dataset(self.features[rows], self.labels[rows], first_index=self.first_index)

    def window(self, first_index: int, width: int) -> "Dataset":
        """These LibSVM indices as the columns. Others are dropped, and new ones are zero."""
        assert self.first_index is not None
        a = self.features
        if (first_index, width) != (self.first_index, self.width):
            shape = (len(self), max(self.first_index + self.width, first_index + width))
            a = sparse.csr_array((a.data, a.indices + self.first_index, a.indptr), shape=shape)
            a = a[:, first_index : first_index + width]
        return Dataset(a, self.labels, first_index=first_index)


Data: TypeAlias = Dataset | tuple[Any, Any]
"""A data set, or a pair of features and labels."""


def as_dataset(data: Data) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError(
            f"Expected a Dataset or a pair (features, labels), not a {type(data).__name__}."
        )
    return Dataset(*data)


def as_clients(clients: Sequence[Data]) -> list[Dataset]:
    """The clients as data sets that fit together."""
    if not isinstance(clients, Sequence) or any(hasattr(client, "shape") for client in clients):
        raise InputError("Expected one data set a client: use split(data, clients), or [data].")
    parts = [as_dataset(client) for client in clients]
    if not parts:
        raise InputError("There are no clients.")
    for number, part in enumerate(parts):
        if not len(part):
            raise InputError(f"Client {number} has no rows.")
        check_alike(part, parts[0], f"Client {number}", "client 0")
    return parts


def check_alike(data: Dataset, other: Dataset, name: str, other_name: str) -> None:
    if data.width != other.width:
        raise InputError(
            f"{name} has {data.width:,} features but {other_name} has {other.width:,}."
        )
    if (data.labels.dtype.kind == "U") != (other.labels.dtype.kind == "U"):
        raise InputError(f"{name} and {other_name} mix text labels with numeric ones.")


def stack(parts: Sequence[Dataset]) -> Dataset:
    """All rows in one data set, sparse if any part is."""
    matrices = [part.features for part in parts]
    if any(part.is_sparse for part in parts):
        features = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    else:
        features = np.concatenate(matrices)
    labels = np.concatenate([part.labels for part in parts])
    return Dataset(features, labels, first_index=parts[0].first_index)


def as_matrix(features: Any) -> Matrix:
    try:
        if np.iscomplexobj(features):
            raise TypeError("they are complex")
        if np.ma.is_masked(features):
            raise TypeError("some are masked")
        if sparse.issparse(features):
            matrix = sparse.csr_array(features, dtype=np.float64)
        else:
            matrix = np.ascontiguousarray(features, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Features must be a matrix of real numbers: {error}.") from None
    if matrix.ndim != 2:
        raise InputError(f"Features must have one row a sample, but their shape is {matrix.shape}.")
    if not 0 < matrix.shape[1] <= MAX_FEATURES:
        raise InputError(
            f"There must be 1 to {MAX_FEATURES:,} features, but there are {matrix.shape[1]:,}."
        )
    if sparse.issparse(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if (row := first_bad_row(matrix)) is not None:
        raise InputError(f"Row {row} of the features holds a NaN or an infinity.")
    return matrix


def first_bad_row(matrix: Matrix) -> int | None:
    """The first row with a value that is not finite."""
    finite = np.isfinite(matrix.data if sparse.issparse(matrix) else matrix)
    if finite.all():
        return None
    if sparse.issparse(matrix):
        return int(np.searchsorted(matrix.indptr, finite.argmin(), side="right")) - 1
    return int(finite.all(axis=1).argmin())


def label_text(label: object) -> str:
    """A label as users write it: 1, not 1.0."""
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def are_fractional(labels: Array) -> bool:
    return labels.dtype.kind == "f" and bool((labels % 1).any())


def _as_labels(given: Any) -> Array:
    # NumPy would turn a list's missing labels into text if the others are text.
    labels = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"There must be one label a row, but their shape is {labels.shape}.")
    if labels.dtype.kind in "OTS":
        labels = _from_objects(labels)
    if labels.dtype.kind not in "biufU":
        raise InputError(f"Labels must be numbers or text, not {labels.dtype}.")
    if labels.dtype.kind == "f" and not (finite := np.isfinite(labels)).all():
        raise InputError(f"The label of row {finite.argmin()} is {labels[finite.argmin()]}.")
    return labels


def _from_objects(labels: Array) -> Array:
    values = [value.decode() if isinstance(value, bytes) else value for value in labels.tolist()]
    kind = str if any(isinstance(value, str) for value in values) else (int, float, np.generic)
    for row, value in enumerate(values):
        if not isinstance(value, kind):
            raise InputError(f"The label of row {row} is {value!r}, unlike the others.")
    return np.array(values)


_MAX_LABEL_GROUPS = 1000
_TARGET_BINS = 10


def split(
    data: Data, clients: int = 10, how: str = "iid", *, seed: int = 0, regression: bool = False
) -> list[Dataset]:
    """Split `data` among clients.

    `iid` deals shuffled rows evenly. `sorted` cuts the rows in label order, the hardest case.
    `dirichlet:A` deals each label in shares drawn from Dirichlet(A): the smaller A, the more
    the clients differ. It deals each tenth of the labels instead if they are fractions, or if
    `regression` says that they are quantities.

    >>> data = (np.eye(5), [1, 0, 1, 0, 0])
    >>> [client.labels.tolist() for client in split(data, 2, "sorted")]
    [[0, 0, 0], [1, 1]]
    """
    dataset = as_dataset(data)
    return list(map(dataset.take, split_rows(dataset.labels, clients, how, seed, regression)))


def split_rows(labels: Array, clients: int, how: str, seed: int, regression: bool) -> list[Array]:
    if whole_number("The number of clients", clients) > len(labels):
        raise InputError(f"There are more clients ({clients:,}) than rows ({len(labels):,}).")
    rng = _generator(seed, "split")
    match str(how).partition(":"):
        case ("iid", "", ""):
            return np.array_split(rng.permutation(len(labels)), clients)
        case ("sorted", "", ""):
            return np.array_split(np.argsort(labels, kind="stable"), clients)
        case ("dirichlet", _, argument):
            groups = _label_groups(labels, regression)
            return _dirichlet(groups, clients, _concentration(argument or "0.3"), rng)
        case ("column", _, _):
            raise InputError("Only a table can be split by a column: give one to prepare.")
    raise unknown("split", how, ["iid", "sorted", "dirichlet:0.3", "column:NAME"])


def hold_out(data: Data, amount: int | str = "20%", *, seed: int = 0) -> tuple[Dataset, Dataset]:
    """Set random rows aside, in proportion to the labels. Returns (training, test)."""
    dataset = as_dataset(data)
    kept, held = held_rows([dataset.labels], amount, seed)
    return dataset.take(kept), dataset.take(held)


def held_rows(keys: list[Array], amount: int | str, seed: int) -> tuple[Array, Array]:
    """The rows to keep and to hold out, in proportion to the last key first."""
    rows = len(keys[0])
    count = Amount.parse(amount, "The holdout").of(rows)
    if count >= rows:
        raise InputError(f"Holding out {amount} of {rows:,} rows leaves none to train on.")
    rng = _generator(seed, "holdout")
    shuffled = rng.permutation(rows)
    in_order = shuffled[np.lexsort([key[shuffled] for key in keys])]
    held = np.zeros(rows, bool)
    strata = np.arange(count + 1) * rows // count
    held[in_order[rng.integers(strata[:-1], strata[1:])]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def _generator(seed: int, purpose: str) -> np.random.Generator:
    return Draws(whole_number("The seed", seed, least=0), purpose).generators()[0]


def _concentration(text: str) -> float:
    try:
        return min(positive_number("A", float(text)), 1e12)  # The shares are equal by then.
    except ValueError:
        raise InputError(f"dirichlet:A needs a positive number A, not {text!r}.") from None


def _dirichlet(
    groups: list[Array], clients: int, concentration: float, rng: np.random.Generator
) -> list[Array]:
    owner = np.empty(sum(map(len, groups)), np.int64)
    for rows in groups:
        shares = rng.dirichlet(np.full(clients, concentration))
        owner[rows] = rng.choice(clients, len(rows), p=shares)

    # Each empty client gets a random row from a client that has others.
    shuffled = rng.permutation(len(owner))
    served, first_rows = np.unique(owner[shuffled], return_index=True)
    empty = np.setdiff1d(np.arange(clients), served)
    owner[np.delete(shuffled, first_rows)[: len(empty)]] = empty
    return rows_by_value(owner)


def _label_groups(labels: Array, regression: bool) -> list[Array]:
    """The rows of each class, or of each tenth of a regression target."""
    groups = rows_by_value(labels)
    if regression or are_fractional(labels) or len(groups) > _MAX_LABEL_GROUPS:
        return np.array_split(np.concatenate(groups), _TARGET_BINS)
    return groups


def rows_by_value(values: Array) -> list[Array]:
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(values[order][1:] != values[order][:-1]) + 1)
