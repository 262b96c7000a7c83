"""From what users write to settings: numbers, grids, and multiples of the theory's steps."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from thinwire.amounts import POWER_OF_TWO, number
from thinwire.errors import InputError
from thinwire.methods.estimators import Local
from thinwire.methods.plan import Hyperparameters
from thinwire.randomness import Draws
from thinwire.results.result import NUMBERS
from thinwire.theory.certificate import Certificate, certify
from thinwire.theory.constants import Constants, measure
from thinwire.training.job import Job


@dataclass(frozen=True)
class TimesTheory:
    """A multiple of the step that the theory gives."""

    factor: float


Value: TypeAlias = float | TimesTheory
Grid: TypeAlias = float | str | Iterable[float | str]

_THEORY = r"(?:(.+)\*)?\s*theory"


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


def option_grid(given: Any, what: str) -> list[Any]:
    """The values of any other option, which need not be numbers.

    >>> option_grid("10%, 2^4..2^5", "batch")
    ['10%', 16, 32]
    """
    if not isinstance(given, str):
        values = list(given) if isinstance(given, Iterable) else [given]
    else:
        items = [item.strip() for item in given.split(",")]
        values = [
            own for item in items for own in (_numbers(item, what) if "^" in item else [item])
        ]
        values = [int(own) if isinstance(own, float) and own >= 1 else own for own in values]
    if not values:
        raise InputError(f"{what} has no values.")
    return values


def _expand(item: float | str, what: str) -> Iterable[Value]:
    if isinstance(item, str) and (multiple := re.fullmatch(_THEORY, item.strip().lower())):
        return map(TimesTheory, _numbers(multiple[1] or 1, what))
    return _numbers(item, what)


def _numbers(item: float | str, what: str) -> list[float]:
    if not isinstance(item, str) or ".." not in item:
        return [number(item, what)]
    ends = re.fullmatch(rf"\s*{POWER_OF_TWO}\.\.{POWER_OF_TWO}\s*", item)
    if not ends:
        raise InputError(f"{what} takes ranges of powers of two, such as 2^-12..2^3, not {item!r}.")
    low, high = sorted(map(int, ends.groups()))
    return [2.0**exponent for exponent in range(low, high + 1)]


class Steps:
    """Works out the settings of a job, and remembers where its steps came from."""

    def __init__(self, job: Job, mode: str | None = None) -> None:
        self.job = job
        self.mode = mode
        """The kind of theorem, if not the best that applies."""
        self.rule = "given"
        self._certificate = cache(self._certify)

    def settings(self, grids: Mapping[str, Iterable[Value | None]]) -> list[Hyperparameters]:
        """A setting for every combination of the grids."""
        return [
            self.setting(dict(zip(grids, row, strict=True))) for row in product(*grids.values())
        ]

    def setting(self, asked: Mapping[str, Value | None]) -> Hyperparameters:
        setting = {name: own for name, own in asked.items() if isinstance(own, float)}
        multiples = {name: own for name, own in asked.items() if isinstance(own, TimesTheory)}
        if not multiples.keys() <= {"step", "local_step"}:
            raise InputError("Only the step and the local step can come from the theory.")
        self.job.method.check(setting | dict.fromkeys(multiples, 1.0))
        given = [name for name in ("step", "local_step") if name in setting]
        if "step" in multiples and "local_step" in self.job.method.hyperparameters and not given:
            multiples.setdefault("local_step", TimesTheory(1.0))
        for name, multiple in multiples.items():
            step = self._from_theory(name, setting.get("momentum"), setting.get("alpha"))
            setting[name] = multiple.factor * step
        if given and multiples:
            self.rule += f", {given[0].replace('_', ' ')} given"
        return setting

    def draw_round(self, setting: Hyperparameters) -> int:
        """The k of Theorem 1's iterate: below the budget, with a chance ∝ (1 + L·η²·Â)^−k."""
        job = self.job
        if not job.budget.is_fixed or job.budget.target is not None:
            raise InputError(
                "The iterate is drawn from a budget: give epochs or rounds, no target."
            )
        numbers = {name: setting.get(name) for name in NUMBERS}
        found = certify(self._constants, job.method, mode="nonconvex", **numbers)
        if not found or found.step is None:
            raise InputError(f"No theorem says how to draw the iterate: {found.reason}.")
        decay = math.log1p(found.constants.L * found.step**2 * (found.terms.get("A_hat") or 0))
        chance, rounds = Draws(job.seed, "iterate").generators()[0].random(), job.last_round
        if not decay:
            return int(chance * rounds)
        return min(int(-np.log1p(chance * np.expm1(-decay * rounds)) / decay), rounds - 1)

    @cached_property
    def _constants(self) -> Constants:
        return measure(self.job.problem, solve=self.job.budget.target is not None)

    def _certify(self, momentum: float | None, alpha: float | None) -> Certificate:
        method, target = self.job.method, self.job.budget.target
        check = partial(certify, self._constants, method, momentum=momentum, alpha=alpha)
        found = check(mode=self.mode)
        # A run's target is a gap, and says nothing of the gradient.
        return check(mode=self.mode, target=target) if found.metric == "gap" else found

    def _from_theory(self, name: str, momentum: float | None, alpha: float | None) -> float:
        found = self._certificate(momentum, alpha)
        if found:
            self.rule = "theory"
            return float(getattr(found, name))
        if found.rule_of_thumb is None or not isinstance(self.job.method.estimator, Local):
            raise InputError(f"{found.method} has no certified step: {found.reason}.")
        self.rule = "uncertified rule of thumb"
        return found.rule_of_thumb[name]
