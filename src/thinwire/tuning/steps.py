"""Turning what the user asked for into settings: numbers, and multiples of the theory's steps."""

import math
from collections.abc import Iterable
from functools import cache, cached_property, partial
from itertools import product

import numpy as np

from thinwire.errors import InputError
from thinwire.methods.lanes import Setting
from thinwire.methods.local import Local
from thinwire.randomness import Draws
from thinwire.theory.certificate import Certificate, certify
from thinwire.theory.constants import Constants, measure
from thinwire.tuning.grids import TimesTheory, Value
from thinwire.tuning.job import Job


class Steps:
    def __init__(self, job: Job, mode: str | None = None) -> None:
        self.job = job
        self.mode = mode
        """The kind of theorem, if not the best that applies."""
        self.rule = "given"
        """Where the steps came from."""
        self._certificate = cache(self._certify)

    def settings(self, **grids: Iterable[Value | None]) -> list[Setting]:
        """A setting for every combination of `step`, `local_step`, `momentum` and `alpha`."""
        rows = product(*grids.values())
        return [self.setting(**dict(zip(grids, row, strict=True))) for row in rows]

    def setting(
        self,
        step: Value | None = None,
        local_step: Value | None = None,
        momentum: Value | None = None,
        alpha: Value | None = None,
    ) -> Setting:
        if isinstance(momentum, TimesTheory) or isinstance(alpha, TimesTheory):
            raise InputError("Only the step and the local step can come from the theory.")
        if isinstance(step, TimesTheory) and self.job.method.takes_local_step:
            local_step = local_step or TimesTheory(1.0)
        asked = {"step": step, "local step": local_step}
        if isinstance(step, TimesTheory):
            step = step.factor * self._from_theory("step", momentum, alpha)
        if isinstance(local_step, TimesTheory):
            self.job.method.check(Setting(local_step=1.0))
            local_step = local_step.factor * self._from_theory("local_step", momentum, alpha)
        given = [name for name, value in asked.items() if isinstance(value, float)]
        if given and any(isinstance(value, TimesTheory) for value in asked.values()):
            self.rule += f", {given[0]} given"
        return Setting(step, local_step, momentum, alpha)

    def draw_round(self, setting: Setting) -> int:
        """The k of Theorem 1's iterate: below the budget, with a chance ∝ (1 + L·η²·Â)^−k."""
        job = self.job
        if not job.budget.is_fixed or job.budget.target is not None:
            raise InputError(
                "The iterate is drawn from a budget: give epochs or rounds, no target."
            )
        found = certify(self._constants, job.method, mode="nonconvex", **vars(setting))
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
