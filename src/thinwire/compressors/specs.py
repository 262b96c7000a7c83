"""Compressors by name."""

from collections.abc import Callable

from thinwire.amounts import Amount
from thinwire.compressors.base import Compressor
from thinwire.compressors.floats import FLOAT32, Floats
from thinwire.compressors.sparsifiers import RandK
from thinwire.errors import InputError, unknown

_PLAIN: dict[str, Compressor] = {"none": FLOAT32, "float64": Floats(64)}

_WITH_ARGUMENT: dict[str, tuple[Callable[[str], Compressor], str]] = {
    "rand-k": (lambda k: RandK(Amount.parse(k, "The K of rand-k:K")), "5%"),
}
"""How to build each, and its default argument."""


def compressor(spec: str | Compressor) -> Compressor:
    """The compressor that a name such as `rand-k:2%` stands for.

    >>> compressor("rand-k:2%").variance(100)
    49.0
    """
    if isinstance(spec, Compressor):
        return spec
    name, colon, argument = str(spec).strip().lower().partition(":")
    if name in _WITH_ARGUMENT:
        build, default = _WITH_ARGUMENT[name]
        return build(argument if colon else default)
    if name not in _PLAIN:
        raise unknown("compressor", name, [*_PLAIN, *_WITH_ARGUMENT])
    if colon:
        raise InputError(f"The compressor {name} takes no argument, but got {spec!r}.")
    return _PLAIN[name]
