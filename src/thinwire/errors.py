"""The kinds of error, and the checks that many parts share.

A message names an option as its Python keyword in backticks, such as `resume=True`. The command
turns those into its flags.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral, Real
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Data or settings that thinwire cannot use. The message names the cause."""


class StorageError(InputError, OSError):
    """A file cannot be written, as on a full disk."""


class LinkError(ConnectionError):
    """Another party of the run has died, or fallen silent."""


class SitesLost(LinkError, InputError):
    """Too few sites of a federation answer."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Say which file or column an error inside the block is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = list(known)
    nearest = get_close_matches(str(name).lower(), names, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return InputError(f"Unknown {kind} {name!r}. {hint}Choose from: {', '.join(names)}.")


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]


def whole_number(what: str, value: object, least: int = 1, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise InputError(f"{what} must be at most {most:,}, not {int(value):,}.")
    return int(value)


def positive_number(what: str, value: object, *, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) else math.nan
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        kind = "zero or a positive number" if or_zero else "a positive number"
        raise InputError(f"{what} must be {kind}, not {value!r}.")
    return number


def chance(what: str, value: object) -> float:
    if (number := positive_number(what, value)) > 1:
        raise InputError(f"{what} must be at most 1, not {value}.")
    return number


def need_torch() -> None:
    if find_spec("torch") is None:
        raise InputError("This needs PyTorch: pip install 'thinwire[torch]'.")
