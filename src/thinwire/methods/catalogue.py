"""Published methods, each a recipe of parts, and putting one together with changes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from thinwire.amounts import Amount, number
from thinwire.compressors import specs
from thinwire.compressors.base import Compressor
from thinwire.errors import InputError, look_up, positive_number, unknown
from thinwire.methods.estimators import (
    Estimator,
    Full,
    Local,
    LSvrg,
    Noisy,
    Reshuffled,
    Saga,
    Sampled,
)
from thinwire.methods.exchange import Direct, Downlink, Exchange
from thinwire.methods.method import ROLES, Method
from thinwire.methods.optimizers import Adam, Clipped, Descent, Optimizer, schedule
from thinwire.methods.quasi_newton import QuasiNewton, for_rows
from thinwire.methods.self_tuning import Adaptive, Lbfgs
from thinwire.methods.shifts import Diana, DianaMirrored, DianaPerBatch, Ef21, Marina, Scaffold
from thinwire.problems.base import Shape

_LR = "Li & Richtárik 2020"
_S24 = "Sadiev et al. 2024"
_EF21 = "Richtárik, Sokolov & Fatkhullin 2021"
_RAND_K = "rand-k:5%"


class Recipe(NamedTuple):
    """The parts of a published method. All but its source can be changed by name."""

    estimator: Estimator
    exchange: Exchange
    compressor: str
    source: str
    downlink: str | Compressor = "none"
    server: Optimizer = Descent()
    schedule: str = "constant"
    weight_decay: float = 0.0
    participation: str | Amount | None = None
    noise: float = 0.0


CATALOGUE = {
    "default": Recipe(Full(), Diana(), "rotated:1", "thinwire", "rotated:1", QuasiNewton()),
    "gd": Recipe(Full(), Direct(), "none", _LR),
    "sgd": Recipe(Sampled(), Direct(), "none", _LR),
    "l-svrg": Recipe(LSvrg(), Direct(), "none", _LR),
    "saga": Recipe(Saga(), Direct(), "none", _LR),
    "dc-gd": Recipe(Full(), Direct(), _RAND_K, _LR),
    "dc-sgd": Recipe(Sampled(), Direct(), _RAND_K, _LR),
    "dc-lsvrg": Recipe(LSvrg(), Direct(), _RAND_K, _LR),
    "dc-saga": Recipe(Saga(), Direct(), _RAND_K, _LR),
    "diana-gd": Recipe(Full(), Diana(), _RAND_K, _LR),
    "diana-sgd": Recipe(Sampled(), Diana(), _RAND_K, _LR),
    "diana-lsvrg": Recipe(LSvrg(), Diana(), _RAND_K, _LR),
    "diana-saga": Recipe(Saga(), Diana(), _RAND_K, _LR),
    "qsgd": Recipe(Sampled(), Direct(), _RAND_K, "Alistarh et al. 2017; the same as dc-sgd"),
    "diana": Recipe(Sampled(), Diana(), _RAND_K, "Mishchenko et al. 2019; the same as diana-sgd"),
    "rr": Recipe(Reshuffled(), Direct(), "none", _S24),
    "q-rr": Recipe(Reshuffled(), Direct(), _RAND_K, _S24),
    "diana-rr": Recipe(Reshuffled(once=True), DianaPerBatch(), _RAND_K, _S24),
    "diana-rr-1s": Recipe(Reshuffled(), Diana(), _RAND_K, _S24),
    "q-nastya": Recipe(Local(Reshuffled()), Direct(), _RAND_K, _S24),
    "q-nastya-pp": Recipe(Local(Reshuffled()), Direct(), _RAND_K, _S24),
    "diana-nastya": Recipe(Local(Reshuffled()), Diana(), _RAND_K, _S24),
    "diana-nastya-pp": Recipe(Local(Reshuffled()), DianaMirrored(), _RAND_K, _S24),
    "nastya": Recipe(Local(Reshuffled()), Direct(), "none", "Malinovsky et al. 2022"),
    "fedrr": Recipe(Local(Reshuffled(), tied=True), Direct(), "none", "Mishchenko et al. 2021"),
    "fedavg": Recipe(Local(Sampled(), tied=True), Direct(), "none", "McMahan et al. 2017"),
    "fedpaq": Recipe(Local(Sampled(), tied=True), Direct(), _RAND_K, "Reisizadeh et al. 2020"),
    "fedcom": Recipe(Local(Sampled()), Direct(), _RAND_K, "Haddadpour et al. 2021"),
    "scaffold": Recipe(Local(Sampled()), Scaffold(), "none", "Karimireddy et al. 2020"),
    "ef21": Recipe(Full(), Ef21(), _RAND_K, _EF21),
    "ef21-sgd": Recipe(Sampled(), Ef21(), _RAND_K, _EF21),
    "marina": Recipe(Full(), Marina(), _RAND_K, "Gorbunov et al. 2021"),
}

RECIPES = CATALOGUE | {
    "l-bfgs": Recipe(Full(), Direct(), "none", "Liu & Nocedal 1989", server=Lbfgs())
}
"""With the reference that savings are stated against, which takes no step and no compressor."""

FOR_NETWORKS = Recipe(
    Reshuffled(),
    Diana(max_alpha=0.1),
    "rotated:2",
    "thinwire",
    downlink="rotated:2",
    server=Clipped(step=0.1),
    schedule="warm-cosine",
    weight_decay=5e-4,
)
"""What `default` means for a network."""

_PLAIN_ESTIMATORS = [Full(), Sampled(), Reshuffled()]
ESTIMATORS = {
    str(part): part
    for part in [
        *_PLAIN_ESTIMATORS,
        Reshuffled(once=True),
        LSvrg(),
        Saga(),
        *map(Local, _PLAIN_ESTIMATORS),
    ]
}
EXCHANGES = {str(recipe.exchange): recipe.exchange for recipe in CATALOGUE.values()}
OPTIMIZERS = {
    str(part): part for part in (Descent(), Clipped(), Adam(), Adaptive(), Lbfgs(), QuasiNewton())
}
KEYWORDS = [name for name in Recipe._fields if name != "source"]


def method(name: str | None = None, **changes: Any) -> Method:
    """A method from the catalogue, with any of its parts changed.

    With no name it is the default or, given an estimator or an exchange rule, `diana-gd`.

    >>> print(method("diana-rr", compressor="rand-k:2%", batch="10%").exchange)
    diana-per-batch
    >>> method(estimator="saga", exchange="ef21", compressor="top-k:5%").name
    'saga × ef21'

    Args:
        name: One that `thinwire methods` lists.
        changes: `estimator`, `exchange`, `compressor`, `downlink`, `server` or `schedule`, each a
            name or a part of your own; `participation`, `noise` or `weight_decay`; or a field of
            any part, such as `batch`, `sampling`, `probability`, `local_epochs` or `beta2`.
    """
    changes = {option: value for option, value in changes.items() if value is not None}
    if name is None:
        name = "diana-gd" if {"estimator", "exchange"} & set(changes) else "default"
    name = str(name).lower()
    return _assemble(name, look_up("method", name, RECIPES), changes)


def as_method(given: Method | str | None, **changes: Any) -> Method:
    """A method or its name, with further changes."""
    if not isinstance(given, Method):
        return method(given, **changes)
    changes = {option: value for option, value in changes.items() if value is not None}
    if not changes:
        return given
    roles = {role: getattr(given, role) for role in (*ROLES, "compressor", "weight_decay")}
    downlink, cohort = given.downlink.compressor, given.participation
    recipe = Recipe(**roles, source="", downlink=downlink, participation=cohort)
    # What was said of a part that is replaced now holds for its successor.
    earlier = {n: own for n, own in given.given.items() if n not in ("name", *KEYWORDS)}
    kept = earlier if changes.keys() & ROLES else {}
    if "downlink" in given.given or "compressor" not in changes:
        kept |= {"downlink": downlink}
    changed = _assemble(given.name, recipe, kept | changes)
    return replace(changed, given={**given.given, **changes})


def takes(given: Method, option: str) -> bool:
    """Whether one of its parts has this field, as NAME or ROLE.NAME."""
    return bool(_roles_with(given.parts, option))


def fitted(given: Method, shape: Shape, hyperparameters: Collection[str] = ()) -> Method:
    """The method as it runs on this problem, with the `hyperparameters` that are given."""
    found = for_problem(given, shape).fitted(shape, hyperparameters)
    return for_rows(found, shape.linear, int(shape.sizes.sum()))


def for_problem(given: Method, shape: Shape) -> Method:
    """What `default` means depends on the kind of problem."""
    changes = dict(given.given)
    if changes.pop("name", None) != "default":
        return given
    if shape.is_network:
        return _assemble("default", FOR_NETWORKS, changes)
    if shape.linear is None and "server" not in changes:
        return as_method(given, server=Adaptive())
    return given


def _assemble(name: str, recipe: Recipe, changes: Mapping[str, Any]) -> Method:
    given = {"name": name, **changes}
    recipe = recipe._replace(**{key: changes[key] for key in KEYWORDS if key in changes})
    parts = {
        "estimator": _part("estimator", recipe.estimator, ESTIMATORS, Estimator),
        "exchange": _part("exchange rule", recipe.exchange, EXCHANGES, Exchange),
        "server": _part("server step", recipe.server, OPTIMIZERS, Optimizer),
        "schedule": schedule(recipe.schedule),
    }
    if "estimator" in changes or "exchange" in changes:
        name = f"{parts['estimator']} × {parts['exchange']}"
    for option in changes.keys() - KEYWORDS:
        _set_option(name, parts, option, changes[option])
    if noise := number(recipe.noise, "The noise"):
        parts["estimator"] = _with_noise(parts["estimator"], noise)

    uplink, cohort = specs.compressor(recipe.compressor), recipe.participation
    downlink = uplink if uplink.lossless and "downlink" not in changes else recipe.downlink
    decay = number(recipe.weight_decay, "The weight decay")
    return Method(
        name,
        **parts,
        compressor=uplink,
        downlink=Downlink(specs.compressor(downlink)),
        participation=None if cohort is None else Amount.parse(str(cohort), "The participation"),
        weight_decay=positive_number("The weight decay", decay, or_zero=True),
        given=given,
    )


def _roles_with(parts: Mapping[str, Any], option: str) -> list[str]:
    wanted, _, name = option.rpartition(".")
    return [role for role in ROLES if name in parts[role].options() and wanted in ("", role)]


def _set_option(method_name: str, parts: dict[str, Any], option: str, value: object) -> None:
    """`option` is a field's name, or `ROLE.NAME`."""
    roles, name = _roles_with(parts, option), option.rpartition(".")[2]
    held = [parts[role].options()[name] for role in roles]
    # One batch can be given to many methods; a full gradient ignores it.
    if option in ("batch", "estimator.batch") and all(isinstance(own, Amount) for own in held):
        value = Amount.parse(str(value), "The batch")
    elif len(roles) > 1:
        raise InputError(f"Two parts have {name}. Say {roles[0]}.{name} or {roles[1]}.{name}.")
    elif any(name in part.hyperparameters() for part in parts.values()) and not roles:
        raise InputError(f"{name} is a hyperparameter: give it to run or to sweep.")
    elif not roles:
        known = [*KEYWORDS, *(own for part in parts.values() for own in part.options())]
        hint = str(unknown("option", option, known)).partition(". ")[2]
        raise InputError(f"{method_name} has no part that takes {name.replace('_', ' ')}. {hint}")
    for role in roles:
        parts[role] = parts[role].with_option(name, value)


def _part(kind: str, given: object, known: Mapping[str, object], base: type) -> Any:
    if isinstance(given, str):
        return look_up(kind, given.lower(), known)
    part = given() if isinstance(given, type) and issubclass(given, base) else given
    if not isinstance(part, base):
        raise InputError(f"The {kind} must be a name or a tw.{base.__name__}, not {given!r}.")
    return part


def _with_noise(estimator: Estimator, noise: float) -> Estimator:
    if isinstance(estimator, Noisy):
        return replace(estimator, noise=noise)
    if isinstance(estimator, Local):
        return replace(estimator, inner=_with_noise(estimator.inner, noise))
    return Noisy(estimator, noise)
