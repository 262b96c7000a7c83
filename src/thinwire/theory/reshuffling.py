"""Sadiev et al. 2024: Q-RR, DIANA-RR and the NASTYA family, for strongly convex problems.

Each result is E‖x − x*‖² ≤ r^epochs·Ψ0 + floor. docs/theory.md says where the formulas depart
from the printed ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thinwire.theory.constants import Bound, Constants, NotProved, Theorem, geometric

CONVEX = ("every row's loss is convex and smooth", "f is strongly convex")
_EACH_STRONGLY = (*CONVEX, "every batch's loss is strongly convex")


def by_distance(c: Constants, psi: float, shrink: float, floor: float, period: int = 1) -> Bound:
    """A bound on E‖x − x*‖², as one on f − f*. `shrink` is for one round."""
    terms = {"Psi0": psi, "r": (1 - shrink) ** period, "distance_floor": floor}
    return geometric(c.L / 2 * psi, shrink, c.L / 2 * floor, terms, period)


@dataclass(frozen=True)
class Epoch:
    """Each client's rows in B batches. A batch's loss is B/n times the sum over its rows."""

    c: Constants
    B: int
    omega: float
    alpha: float = 1.0

    @cached_property
    def Lmax(self) -> float:
        return float(np.max(self._smoothness))

    @cached_property
    def L_mean(self) -> float:
        return self.c.mean(self._smoothness)

    @cached_property
    def mu_batch(self) -> float:
        return float(np.min(self.c.mu_row * self.B * (self.c.sizes // self.B) / self.c.sizes))

    @cached_property
    def zeta2(self) -> float:
        return self.c.mean(self.c.heterogeneity)

    @cached_property
    def sigma2(self) -> float:
        """The variance of a batch's gradient at x*, over the two sizes that batches have."""
        c, n, total = self.c, self.c.sizes, 0.0
        for b, count in [(n // self.B, self.B - n % self.B), (n // self.B + 1, n % self.B)]:
            spread = (self.B / n) ** 2 * b * (n - b) / np.maximum(n - 1, 1) * c.variance
            total += c.mean(count * (spread + (self.B * b / n - 1) ** 2 * c.heterogeneity))
        return total / self.B

    @cached_property
    def shuffling(self) -> float:
        """The variance by which an epoch strays from x*.

        Clients shuffle independently, so that part averages out. But their larger batches fall on
        fixed turns, which sets each ahead or behind by up to a row, and that part does not.
        """
        c, n = self.c, self.c.sizes
        tilt = c.mean((n % self.B > 0) * self.B / n * np.sqrt(c.heterogeneity))
        return c.W * self.sigma2 + 2 * tilt**2 / self.B

    @property
    def _smoothness(self) -> np.ndarray:
        return self.c.Lmax * self.B * -(-self.c.sizes // self.B) / self.c.sizes

    def shuffling_floor(self, step: float) -> float:
        return step**2 * self.Lmax * self.B * self.shuffling / (2 * self.mu_batch)

    def drift(self, local_step: float) -> float:
        spread = (self.B + 1) * self.zeta2 + self.sigma2
        return 4.5 * local_step**2 * self.B * self.Lmax * spread / self.c.mu

    def per_round(self, shrink: float) -> float:
        """The shrinking of one round, given that of an epoch."""
        return float(-np.expm1(np.log1p(-shrink) / self.B))


def _theorem(
    name: str,
    at: Callable[[float, float], Bound],
    *limits: float,
    assumptions: tuple[str, ...] = CONVEX,
    local_step: float | None = None,
) -> Theorem:
    name = f"Sadiev et al. 2024, Theorem {name}"
    return Theorem(name, "convex", assumptions, float(np.min(limits)), at, local_step)


def _need_strong_batches(e: Epoch) -> None:
    if not e.mu_batch:
        raise NotProved("every batch must have rows, and be strongly convex as under an L2 penalty")


def q_rr(e: Epoch) -> Theorem:
    _need_strong_batches(e)
    c, noise = e.c, e.omega * e.c.W

    def at(step: float, _: float) -> Bound:
        floor = e.shuffling_floor(step) + 2 * step * noise * (e.zeta2 + e.sigma2) / e.mu_batch
        return by_distance(c, c.start_distance, step * e.mu_batch, floor, e.B)

    return _theorem("2.1", at, 1 / (e.L_mean + 2 * noise * e.Lmax), assumptions=_EACH_STRONGLY)


def q_rr_weakly_convex_batches(e: Epoch) -> Theorem:
    c, noise, Y = e.c, e.omega * e.c.W, e.zeta2 + e.sigma2

    def at(step: float, _: float) -> Bound:
        shuffling = 18 * step**2 * e.B * e.L_mean * (noise * Y + e.shuffling)
        floor = (shuffling + 8 * step * noise * Y) / c.mu
        return by_distance(c, c.start_distance, e.per_round(e.B * step * c.mu / 2), floor, e.B)

    return _theorem("C.2", at, 1 / (16 * (e.B * e.L_mean + noise * e.Lmax)))


def diana_rr(e: Epoch, *, shuffled_once: bool = True) -> Theorem:
    """The other case keeps each batch's rows, but takes the batches in a fresh order."""
    _need_strong_batches(e)
    c, noise = e.c, e.omega * e.c.W

    def at(step: float, _: float) -> Bound:
        psi = c.start_distance + 4 * noise * e.B * step**2 * (e.zeta2 + e.sigma2) / e.alpha
        return by_distance(c, psi, step * e.mu_batch, e.shuffling_floor(step), e.B)

    learning = e.alpha / ((2 if shuffled_once else 4) * e.B * e.mu_batch)
    stable = 1 / (e.L_mean + 6 * noise * e.Lmax)
    return _theorem("2.2", at, learning, stable, assumptions=_EACH_STRONGLY)


def diana_rr_weakly_convex_batches(e: Epoch) -> Theorem:
    """For fixed batches that are taken in a fresh order every epoch."""
    c, noise = e.c, e.omega * e.c.W

    def at(step: float, _: float) -> Bound:
        psi = c.start_distance + 10 * noise * e.B * step**2 * (e.zeta2 + e.sigma2) / e.alpha
        floor = 20 * step**2 * e.B * e.L_mean * e.shuffling / c.mu
        return by_distance(c, psi, e.per_round(e.B * step * c.mu / 2), floor, e.B)

    stable = 1 / (12 * (e.B * e.L_mean + 11 * noise * e.Lmax))
    return _theorem("D.2", at, e.alpha / (e.B * c.mu), stable)


def q_nastya(e: Epoch, cohort: int | None = None) -> Theorem:
    c = e.c
    noise, absence = (e.omega / cohort, _absence(c, cohort)) if cohort else (e.omega * c.W, 0)

    def at(step: float, local_step: float) -> Bound:
        floor = e.drift(local_step) + 8 * step * (noise + absence) * e.zeta2 / c.mu
        return by_distance(c, c.start_distance, step * c.mu / 2, floor)

    stable = 1 / (16 * e.Lmax * (1 + noise))
    return _theorem("J.1" if cohort else "2.3", at, stable, local_step=1 / (5 * e.B * e.Lmax))


def diana_nastya(e: Epoch) -> Theorem:
    c, noise = e.c, e.omega * e.c.W

    def at(step: float, local_step: float) -> Bound:
        psi = c.start_distance + 8 * noise * step**2 * e.zeta2 / e.alpha
        return by_distance(c, psi, step * c.mu / 2, e.drift(local_step))

    limits = e.alpha / (2 * c.mu), 1 / (16 * e.Lmax * (1 + 9 * noise))
    return _theorem("2.4", at, *limits, local_step=1 / (16 * e.B * e.Lmax))


def diana_nastya_pp(e: Epoch, cohort: int) -> Theorem:
    c, absence = e.c, _absence(e.c, cohort)

    def at(step: float, local_step: float) -> Bound:
        shifts = 4 * e.omega * c.clients * step**2 * e.zeta2 / (e.alpha * cohort**2)
        floor = e.drift(local_step) + 4 * step * absence * e.zeta2 / c.mu
        return by_distance(c, c.start_distance + shifts, step * c.mu / 2, floor)

    limits = e.alpha * cohort / (c.mu * c.clients), 1 / (80 * e.Lmax * (1 + e.omega / cohort))
    return _theorem("J.2", at, *limits, local_step=1 / (5 * e.B * e.Lmax))


def fedrr(e: Epoch) -> Theorem:
    _need_strong_batches(e)

    def at(step: float, _: float) -> Bound:
        spread = step**2 * (e.B**2 * e.zeta2 + e.B * e.sigma2 / 2)
        shrink = 1 - (1 - step * e.mu_batch) ** e.B
        return by_distance(e.c, e.c.start_distance, shrink, e.Lmax * spread / e.mu_batch)

    return Theorem("Mishchenko et al. 2021, for FedRR", "convex", _EACH_STRONGLY, 1 / e.Lmax, at)


def averaging(theorem: Theorem, B: int) -> Theorem:
    """A NASTYA theorem for η = γB, whose one step is γ."""
    assert theorem.local_step is not None
    step = min(theorem.local_step, theorem.step / B)
    return replace(theorem, step=step, local_step=None, at=lambda s, _: theorem.at(B * s, s))


def _absence(c: Constants, cohort: int) -> float:
    if not np.allclose(c.weights, c.W, rtol=1e-12, atol=0):
        raise NotProved("partial participation is analysed only for uniform weights")
    return (c.clients - cohort) / (cohort * max(c.clients - 1, 1))
