"""Putting a method together from a name and options."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from thinwire.amounts import Amount
from thinwire.compressors import specs
from thinwire.compressors.base import Compressor
from thinwire.errors import InputError, look_up
from thinwire.methods import schedules
from thinwire.methods.catalogue import CATALOGUE, ESTIMATORS, EXCHANGES, SERVER_STEPS
from thinwire.methods.downlink import Downlink
from thinwire.methods.estimators import Estimator, Noisy, Wrapper
from thinwire.methods.exchange import Exchange
from thinwire.methods.local import Local
from thinwire.methods.method import Method, options_of
from thinwire.methods.server_steps import ServerStep

Part = TypeVar("Part")


def method(
    name: str | None = None,
    *,
    estimator: str | Estimator | None = None,
    exchange: str | Exchange | None = None,
    compressor: str | Compressor | None = None,
    downlink: str | Compressor | None = None,
    server: str | ServerStep | None = None,
    schedule: str | Callable[[int], float] | None = None,
    batch: int | str | None = None,
    sampling: str | None = None,
    noise: float | None = None,
    probability: float | None = None,
    local_epochs: int | None = None,
    participation: int | str | None = None,
) -> Method:
    """A method from the catalogue, with any of its parts changed.

    With no name it is the default or, given an estimator or an exchange rule, `diana-gd`.

    >>> print(method("diana-rr", compressor="rand-k:2%", batch="10%").exchange)
    diana-per-batch
    >>> method(estimator="saga", exchange="ef21", compressor="top-k:5%").name
    'saga × ef21'
    """
    mixed = estimator is not None or exchange is not None
    name = str(name or ("diana-gd" if mixed else "default")).lower()
    recipe = look_up("method", name, CATALOGUE)
    estimator = _part("estimator", estimator or recipe.estimator, ESTIMATORS, Estimator)
    exchange = _part("exchange rule", exchange or recipe.exchange, EXCHANGES, Exchange)
    if mixed:
        name = f"{estimator} × {exchange}"

    if batch is not None:  # One batch can be given to many methods; a full gradient ignores it.
        estimator = _with(estimator, "batch", Amount.parse(batch, "The batch"))
    options = {"sampling": sampling, "probability": probability, "local_epochs": local_epochs}
    for option, value in options.items():
        if value is None:
            continue
        if not (has_option(estimator, option) or has_option(exchange, option)):
            raise InputError(f"{name} has no part that takes {option.replace('_', ' ')}.")
        estimator, exchange = _with(estimator, option, value), _with(exchange, option, value)
    if noise:
        estimator = _with_noise(estimator, noise)

    uplink = specs.compressor(compressor or recipe.compressor)
    return Method(
        name,
        estimator,
        exchange,
        uplink,
        _part("server step", server or recipe.server, SERVER_STEPS, ServerStep),
        schedules.schedule(schedule or "constant"),
        Downlink(specs.compressor(downlink or (uplink if uplink.lossless else recipe.downlink))),
        None if participation is None else Amount.parse(participation, "The participation"),
    )


def as_method(given: Method | str | None) -> Method:
    return given if isinstance(given, Method) else method(given)


def has_option(part: object, option: str) -> bool:
    return option in options_of(part)


def _part(kind: str, given: object, known: Mapping[str, Part], base: type) -> Part:
    if isinstance(given, str):
        return look_up(kind, given.lower(), known)
    part: Any = given() if isinstance(given, type) and issubclass(given, base) else given
    if not isinstance(part, base):
        raise InputError(f"The {kind} must be a name or a {base.__name__}, not {given!r}.")
    return part  # type: ignore[return-value]


def _with(part: Any, option: str, value: object) -> Any:
    if isinstance(part, Wrapper) and has_option(part.inner, option):
        return replace(part, inner=_with(part.inner, option, value))
    return replace(part, **{option: value}) if has_option(part, option) else part


def _with_noise(estimator: Estimator, noise: float) -> Estimator:
    if isinstance(estimator, Local):
        return replace(estimator, inner=Noisy(estimator.inner, noise))
    return Noisy(estimator, noise)
