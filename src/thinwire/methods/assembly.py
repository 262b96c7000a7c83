"""Putting a method together from a name and options."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from thinwire.amounts import Amount
from thinwire.compressors import specs
from thinwire.compressors.base import Compressor
from thinwire.errors import InputError, look_up, positive_number
from thinwire.methods import schedules
from thinwire.methods.catalogue import (
    CATALOGUE,
    ESTIMATORS,
    EXCHANGES,
    FOR_NETWORKS,
    SERVER_STEPS,
    Recipe,
)
from thinwire.methods.downlink import Downlink
from thinwire.methods.estimators import Estimator, Noisy, Wrapper
from thinwire.methods.exchange import Exchange
from thinwire.methods.local import Local
from thinwire.methods.method import Method, options_of
from thinwire.methods.server_steps import ServerStep
from thinwire.problems.base import Problem, as_problem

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
    weight_decay: float | None = None,
) -> Method:
    """A method from the catalogue, with any of its parts changed.

    With no name it is the default or, given an estimator or an exchange rule, `diana-gd`.

    >>> print(method("diana-rr", compressor="rand-k:2%", batch="10%").exchange)
    diana-per-batch
    >>> method(estimator="saga", exchange="ef21", compressor="top-k:5%").name
    'saga × ef21'
    """
    given = {option: value for option, value in locals().items() if value is not None}
    mixed = estimator is not None or exchange is not None
    name = str(given.pop("name", None) or ("diana-gd" if mixed else "default")).lower()
    return _assemble(name, look_up("method", name, CATALOGUE), given)


def as_method(given: Method | str | None) -> Method:
    return given if isinstance(given, Method) else method(given)


def fitted(given: Method | str | None, problem: Problem, *, numbers_given: bool) -> Method:
    """The method as it runs on this problem, with or without a step or a momentum."""
    found = as_method(given)
    if as_problem(problem).is_network and found.name == "default":
        found = _assemble(found.name, FOR_NETWORKS, found.given)
    if found.tunes_itself and problem.is_network:
        raise InputError(
            f"The {found.server} server step needs an exact loss, which a network lacks."
        )
    return found.settled_for(numbers_given=numbers_given)


def _assemble(name: str, recipe: Recipe, given: Mapping[str, Any]) -> Method:
    parts = {**recipe._asdict(), **given}
    estimator: Estimator = _part("estimator", parts["estimator"], ESTIMATORS, Estimator)
    exchange = _part("exchange rule", parts["exchange"], EXCHANGES, Exchange)
    if "estimator" in given or "exchange" in given:
        name = f"{estimator} × {exchange}"

    if "batch" in given:  # One batch can be given to many methods; a full gradient ignores it.
        estimator = _with(estimator, "batch", Amount.parse(given["batch"], "The batch"))
    for option in filter(given.__contains__, ("sampling", "probability", "local_epochs")):
        if not (has_option(estimator, option) or has_option(exchange, option)):
            raise InputError(f"{name} has no part that takes {option.replace('_', ' ')}.")
        estimator, exchange = (_with(part, option, given[option]) for part in (estimator, exchange))
    if given.get("noise"):
        estimator = _with_noise(estimator, given["noise"])

    uplink, cohort = specs.compressor(parts["compressor"]), given.get("participation")
    downlink = given.get("downlink", uplink if uplink.lossless else recipe.downlink)
    return Method(
        name,
        estimator,
        exchange,
        uplink,
        _part("server step", parts["server"], SERVER_STEPS, ServerStep),
        schedules.schedule(parts["schedule"]),
        Downlink(specs.compressor(downlink)),
        None if cohort is None else Amount.parse(cohort, "The participation"),
        positive_number("The weight decay", parts["weight_decay"], or_zero=True),
        recipe.usual if "server" not in given else replace(recipe.usual, step=None),
        given,
    )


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
