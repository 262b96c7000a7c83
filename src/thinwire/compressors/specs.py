"""Compressors by name."""

from collections.abc import Callable

from thinwire.amounts import Amount
from thinwire.compressors.base import Compressor
from thinwire.compressors.quantisers import (
    FLOAT32,
    BFloat16,
    Float16,
    Floats,
    Natural,
    Qsgd,
    Sign,
    TernGrad,
)
from thinwire.compressors.rotated import LLOYD_MAX, Rotated
from thinwire.compressors.sparsifiers import RandK, RandWindow, TopK
from thinwire.errors import InputError, unknown, whole_number


def _amount(text: str) -> Amount:
    return Amount.parse(text, "The K of a sparsifier")


def _up_to(most: int, what: str, text: str) -> int:
    return whole_number(what, int(text) if text.isdecimal() else text, most=most)


_PLAIN: dict[str, Compressor] = {
    "none": FLOAT32,
    "float32": FLOAT32,
    "float64": Floats(64),
    "float16": Float16(),
    "bfloat16": BFloat16(),
    "terngrad": TernGrad(),
    "natural": Natural(),
    "sign": Sign(),
}

_WITH_ARGUMENT: dict[str, tuple[Callable[[str], Compressor], str]] = {
    "rand-k": (lambda k: RandK(_amount(k)), "5%"),
    "rand-window": (lambda k: RandWindow(_amount(k)), "5%"),
    "top-k": (lambda k: TopK(_amount(k)), "5%"),
    "qsgd": (lambda s: Qsgd(_up_to(2**15 - 1, "The S of qsgd:S", s)), "7"),
    "rotated": (lambda b: Rotated(_up_to(max(LLOYD_MAX), "The BITS of rotated:BITS", b)), "1"),
}
"""How to build each, and its default argument."""


def compressor(spec: str | Compressor) -> Compressor:
    """The compressor that a name such as `rand-k:2%` stands for.

    >>> compressor("rand-k:2%").variance(100), compressor("rotated:1").nbytes(100)
    (49.0, 17)
    """
    if isinstance(spec, Compressor):
        return spec
    if not isinstance(spec, str):
        raise InputError(
            f"A compressor is a name or comes from custom_compressor, not a {type(spec).__name__}."
        )
    name, colon, argument = spec.strip().lower().partition(":")
    if name in _WITH_ARGUMENT:
        build, default = _WITH_ARGUMENT[name]
        return build(argument if colon else default)
    if name not in _PLAIN:
        raise unknown("compressor", name, [*_PLAIN, *_WITH_ARGUMENT])
    if colon:
        raise InputError(f"The compressor {name} takes no argument, but got {spec!r}.")
    return _PLAIN[name]
