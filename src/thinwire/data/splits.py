"""Dealing a data set's rows to clients. Every row lands on exactly one, and none is left empty."""

import numpy as np

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.data.dataset import Data, Dataset, are_fractional, as_dataset
from thinwire.errors import InputError, positive_number, unknown, whole_number
from thinwire.randomness import Draws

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
