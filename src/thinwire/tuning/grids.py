"""Numbers and grids of them, as users write them."""

import re
from collections.abc import Iterable
from numbers import Real
from typing import NamedTuple, TypeAlias

from thinwire.errors import InputError


class TimesTheory(NamedTuple):
    """A multiple of the step that the theory gives."""

    factor: float


Value: TypeAlias = float | TimesTheory
Grid: TypeAlias = float | str | Iterable[float | str]

_POWER = r"2\^([+-]?[0-9]{1,3})"
_THEORY = r"(?:(.+)\*)?\s*theory"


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


def value(given: float | str | None, what: str) -> Value | None:
    """One number or multiple of the theory's; None for `auto`."""
    values = grid(given, what)
    if len(values) > 1:
        raise InputError(f"{what} takes one value here, not {given!r}. A sweep takes several.")
    return values[0]


def grid(given: Grid | None, what: str) -> list[Value | None]:
    """The values of a comma list, a range of powers of two, or a sequence.

    >>> grid("2^-2..2^1, 3", "step")
    [0.25, 0.5, 1.0, 2.0, 3.0]
    >>> grid("2^0..2^1*theory", "step")
    [TimesTheory(factor=1.0), TimesTheory(factor=2.0)]
    """
    if given is None or str(given) == "auto":
        return [None]
    if isinstance(given, str):
        items: Iterable[float | str] = given.split(",")
    else:
        items = given if isinstance(given, Iterable) else [given]
    values = [value for item in items for value in _expand(item, what)]
    if not values:
        raise InputError(f"{what} has no values.")
    return list(dict.fromkeys(values))


def number_grid(given: str, what: str) -> list[float]:
    return [own for item in given.split(",") for own in _numbers(item, what)]


def _expand(item: float | str, what: str) -> Iterable[Value]:
    if isinstance(item, str) and (multiple := re.fullmatch(_THEORY, item.strip().lower())):
        return map(TimesTheory, _numbers(multiple[1] or 1, what))
    return _numbers(item, what)


def _numbers(item: float | str, what: str) -> list[float]:
    if not isinstance(item, str) or ".." not in item:
        return [number(item, what)]
    ends = re.fullmatch(rf"\s*{_POWER}\.\.{_POWER}\s*", item)
    if not ends:
        raise InputError(f"{what} takes ranges of powers of two, such as 2^-12..2^3, not {item!r}.")
    low, high = sorted(map(int, ends.groups()))
    return [2.0**exponent for exponent in range(low, high + 1)]
