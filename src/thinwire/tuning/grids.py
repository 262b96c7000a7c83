"""Grids of values, as users write them."""

import re
from collections.abc import Iterable
from itertools import product
from numbers import Real
from typing import TypeAlias

from thinwire.errors import InputError
from thinwire.methods.lanes import Setting

Grid: TypeAlias = float | str | Iterable[float | str]

_POWER = r"2\^([+-]?[0-9]{1,3})"


def number(given: object, what: str) -> float:
    """A number, also from text such as `0.5`, `1/8` or `2^-3`."""
    if isinstance(given, Real):
        return float(given)
    text = str(given).strip()
    if power := re.fullmatch(_POWER, text):
        return 2.0 ** int(power[1])
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        raise InputError(
            f"{what} must be a number such as 0.5, 1/8 or 2^-3, not {text!r}."
        ) from None


def grid(given: Grid, what: str) -> list[float]:
    """The values of a comma list, a range of powers of two, or a sequence.

    >>> grid("2^-2..2^1, 3", "step")
    [0.25, 0.5, 1.0, 2.0, 3.0]
    """
    if isinstance(given, str):
        items: Iterable[float | str] = given.split(",")
    else:
        items = given if isinstance(given, Iterable) else [given]
    values = [value for item in items for value in _expand(item, what)]
    if not values:
        raise InputError(f"{what} has no values.")
    return list(dict.fromkeys(values))


def combinations(**grids: Grid | None) -> list[Setting]:
    """A setting for every combination of the grids that are given."""
    values = {name: grid(given, name) for name, given in grids.items() if given is not None}
    return [Setting(**dict(zip(values, row, strict=True))) for row in product(*values.values())]


def _expand(item: float | str, what: str) -> list[float]:
    if not isinstance(item, str) or ".." not in item:
        return [number(item, what)]
    ends = re.fullmatch(rf"\s*{_POWER}\.\.{_POWER}\s*", item)
    if not ends:
        raise InputError(f"{what} takes ranges of powers of two, such as 2^-12..2^3, not {item!r}.")
    low, high = sorted(map(int, ends.groups()))
    return [2.0**exponent for exponent in range(low, high + 1)]
