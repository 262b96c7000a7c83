"""Li & Richtárik 2020: one pair of inequalities, composed from the parts, and three theorems.

    E‖g‖²    ≤ 2·A1·(f − f*) + B1·‖∇f‖² + D1·Z + C1
    E Z_next ≤ (1 − ρ)·Z + 2·A2·(f − f*) + B2·‖∇f‖² + C2

docs/theory.md says where the formulas depart from the printed ones.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thinwire.methods.estimators import Estimator
from thinwire.theory.constants import (
    Bound,
    Constants,
    Theorem,
    averaged,
    estimator_constants,
    geometric,
    halvings,
    largest,
    times,
)

_ASSUMPTIONS = ("every loss is smooth and bounded below", "the estimator is unbiased")
_PL = (*_ASSUMPTIONS, "f satisfies the PL condition")


class Unified(NamedTuple):
    A1: float
    B1: float
    C1: float
    D1: float
    rho: float
    A2: float
    B2: float
    C2: float


@dataclass(frozen=True)
class Composition:
    """An estimator under direct compression or, given `alpha`, under DIANA.

    Z = theta·mean Z_m + shift_weight·mean ‖∇f_m − h_m‖².
    """

    c: Constants
    estimator: Estimator
    omega: float
    alpha: float | None = None

    @property
    def shift_weight(self) -> float:
        return 0.0 if self.alpha is None else self.omega / (1 + self.omega)

    @cached_property
    def theta(self) -> float:
        return 1.0 if self._local_rate is None else max(1, 2 * self._shifts[2] / self._local_rate)

    @property
    def memoryless(self) -> bool:
        return self._local_rate is None and not self.shift_weight

    @cached_property
    def _local_rate(self) -> float | None:
        rho = estimator_constants(self.estimator, self.c, 0.0).rho
        return None if rho is None else float(np.min(rho))

    @cached_property
    def _shifts(self) -> tuple[float, float, float]:
        """How fast the shifts learn, how much a step upsets them, and how much noise does."""
        if not (self.shift_weight and (alpha := self.alpha)):
            return 1.0, 0.0, 0.0
        left = 1 - 2 * alpha + alpha**2 * (1 + self.omega)
        beta = 2 * left / (1 - left)
        upset = self.shift_weight * (1 + beta) * self.c.mean(self.c.L_client**2)
        return (1 - left) / 2, upset, alpha**2 * self.omega * (1 + 1 / beta)

    def at(self, step: float) -> Unified:
        c, omega, theta = self.c, self.omega, self.theta
        local = estimator_constants(self.estimator, c, step)
        rho, upset, nu = self._shifts
        excess = np.maximum(local.B - (1 if self.shift_weight else 1 / (1 + omega)), 0)
        A = float(np.max(local.A + times(excess, c.L_client)))
        C = c.mean(local.C) + float(times(2 * A, c.client_gap))
        D1 = (1 + omega) * c.W
        P = upset * step**2 + theta * c.mean(local.V)
        tau = nu + D1 * P
        if local.rho is not None:
            rho = min(rho, float(np.min(local.rho)) - nu / theta)
        B2 = theta * c.mean(local.U) + P
        return Unified(D1 * A, 1.0, D1 * C, D1, rho - D1 * P, tau * A, B2, float(times(tau, C)))


class _Folded(NamedTuple):
    """The two inequalities folded into one."""

    A: float
    B: float
    C: float
    start: float
    unified: Unified

    @property
    def terms(self) -> dict[str, float]:
        folded = {"A_hat": self.A, "B_hat": self.B, "C_hat": self.C, "Delta": self.start}
        return self.unified._asdict() | folded


def _fold(parts: Composition, step: float, u: int) -> _Folded:
    c, k = parts.c, parts.at(step)
    weight = u * k.D1 / k.rho if k.rho > 0 else math.nan
    Z0 = float(times(parts.shift_weight, c.mean(c.start_gradient)))
    start = c.start_gap + weight / 2 * c.L * step**2 * Z0
    return _Folded(k.A1 + weight * k.A2, k.B1 + weight * k.B2, k.C1 + weight * k.C2, start, k)


def nonconvex(parts: Composition) -> Theorem:
    L = parts.c.L

    def at(step: float, _: float) -> Bound:
        k = _fold(parts, step, 1)
        wander = float(times(k.A, k.start))

        def rounds_to(target: float) -> float:
            if L * step * max(12 * wander, 2 * k.C) > target**2:
                return math.inf
            return math.nan if math.isnan(k.C) else float(np.ceil(8 * k.start / (step * target**2)))

        floor = L * step * (2 * wander + k.C)
        return Bound(math.sqrt(floor), averaged(2 * k.start / step, floor), rounds_to, k.terms)

    step = largest(lambda step: L * step * _fold(parts, step, 1).B <= 1 + 1e-15, 1 / L)
    return Theorem("Li & Richtárik 2020, Theorem 1", "nonconvex", _ASSUMPTIONS, step, at)


def pl(parts: Composition) -> Theorem:
    L, mu = parts.c.L, parts.c.mu

    def at(step: float, _: float) -> Bound:
        k = _fold(parts, step, 2)
        bound = geometric(k.start, mu * step, L * step * k.C / (2 * mu), k.terms)

        def rounds_to(target: float) -> float:
            rounds = float(np.ceil(halvings(k.start, target) / (mu * step)))
            return float(np.maximum(rounds, bound.rounds_to(target)))

        return bound._replace(rounds_to=rounds_to)

    return _under_pl("Theorem 5", parts, at)


def pl_decreasing(parts: Composition) -> Theorem:
    """Its bound holds only at the end of the budget that the schedule was laid out for."""
    L, mu = parts.c.L, parts.c.mu

    def at(step: float, _: float) -> Bound:
        k = _fold(parts, step, 2)
        noise, constant = 5 * L * k.C / mu**2, geometric(k.start, mu * step, 0, {}).after

        def rounds_to(target: float) -> float:
            half = np.maximum(halvings(k.start, target) / (mu * step), noise / target)
            return 2 * float(np.ceil(half))

        return Bound(0.0, lambda K: constant(K // 2) + noise / np.maximum(K, 1), rounds_to, k.terms)

    return _under_pl("Theorem 2", parts, at)


def _under_pl(name: str, parts: Composition, at: Callable[[float, float], Bound]) -> Theorem:
    L, mu = parts.c.L, parts.c.mu

    def holds(step: float) -> bool:
        k = _fold(parts, step, 2)
        memory_keeps_up = parts.memoryless or mu * step <= k.unified.rho / 2
        return L * step * (k.B + k.A / mu) <= 1 + 1e-15 and memory_keeps_up

    return Theorem(f"Li & Richtárik 2020, {name}", "pl", _PL, largest(holds, 1 / L), at)
