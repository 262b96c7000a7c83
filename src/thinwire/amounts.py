"""Amounts as users give and read them: a count (`32`), a share (`10%`), a size (`9.8 kB`)."""

import re
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import InputError

POWER_OF_TWO = r"2\^([+-]?[0-9]{1,3})"


@dataclass(frozen=True)
class Amount:
    """A count, or an exact share of some total.

    >>> Amount.parse("2%", "k").of(112), Amount.parse(5, "k").of(112)
    (2, 5)
    """

    numerator: int
    denominator: int | None = None
    """None for a count."""

    @classmethod
    def parse(cls, given: "int | str | Amount", what: str) -> "Amount":
        if isinstance(given, Amount):
            return given
        text = str(given).strip()
        if re.fullmatch(r"[0-9]{1,15}", text) and int(text) > 0:
            return cls(int(text))
        share = re.fullmatch(r"([0-9]*\.?[0-9]+) ?%", text)
        if share and 0 < Fraction(share[1]) <= 100:
            return cls(*(Fraction(share[1]) / 100).as_integer_ratio())
        raise InputError(
            f"{what} must be a count such as 32, or a share up to 100% such as 10%, not {text!r}."
        )

    def of(self, total: int) -> int:
        """The count itself, or the share of `total` rounded down to no less than 1."""
        if self.denominator is None:
            return self.numerator
        return max(1, total * self.numerator // self.denominator)

    def of_each(self, totals: Array) -> Array:
        return np.array([self.of(total) for total in totals.tolist()])

    def pieces_in(self, total: int) -> int:
        """How many pieces of this size cover `total`."""
        return -(-(self.denominator or total) // self.numerator)

    def __str__(self) -> str:
        if self.denominator is None:
            return str(self.numerator)
        return f"{100 * self.numerator / self.denominator:.12f}".rstrip("0").rstrip(".") + "%"


def number(given: object, what: str) -> float:
    """A number, also from text such as `0.5`, `1/8` or `2^-3`."""
    if isinstance(given, Real):
        return float(given)
    text = str(given).strip()
    if power := re.fullmatch(POWER_OF_TWO, text):
        return 2.0 ** int(power[1])
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        raise InputError(
            f"{what} must be a number such as 0.5, 1/8 or 2^-3, not {text!r}."
        ) from None


def count(amount: float, noun: str) -> str:
    return f"{round(amount, 2):,.15g} {noun}{'' if amount == 1 else 's'}"


def size(nbytes: float) -> str:
    """
    >>> size(18), size(9_800), size(999_999), size(157e6)
    ('18 B', '9.8 kB', '1 MB', '157 MB')
    """
    for power, unit in enumerate(["B", "kB", "MB", "GB"]):
        if nbytes < 999.5 * 1000**power:
            return f"{nbytes / 1000**power:.3g} {unit}"
    return f"{nbytes / 1e12:,.1f} TB"
