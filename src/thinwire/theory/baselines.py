"""Results for the papers' baselines, and the rules of thumb that come with no proof."""

import math
from collections.abc import Callable

import numpy as np

from thinwire.arrays import Array
from thinwire.theory.constants import Bound, Constants, Theorem, averaged, geometric
from thinwire.theory.reshuffling import CONVEX, by_distance

_SMOOTH = ("every client's loss is smooth", "f is bounded below")
_AFTER_GORBUNOV = "after Gorbunov, Hanzely & Richtárik 2020"


def _expected_smoothness(c: Constants, batch: Array) -> float:
    return float(np.max(c.Lmax / batch + (1 - 1 / batch) * c.L_client))


def qsgd(c: Constants, batch: Array, omega: float) -> Theorem:
    noise = omega * c.mean(c.heterogeneity) + (1 + omega) * c.mean(c.variance / batch)

    def at(step: float, _: float) -> Bound:
        return by_distance(c, c.start_distance, step * c.mu, 2 * step * c.W * noise / c.mu)

    step = 1 / (c.L + 2 * (1 + omega) * c.W * _expected_smoothness(c, batch))
    return Theorem(f"QSGD, {_AFTER_GORBUNOV}", "convex", CONVEX, step, at)


def diana(c: Constants, batch: Array, omega: float, alpha: float) -> Theorem:
    spread = 2 * (1 + 6 * omega) * c.W

    def at(step: float, _: float) -> Bound:
        psi = c.start_distance + 4 * omega * c.W * step**2 * c.mean(c.heterogeneity) / alpha
        return by_distance(c, psi, step * c.mu, step * spread * c.mean(c.variance / batch) / c.mu)

    step = np.minimum(alpha / (2 * c.mu), 1 / (c.L + spread * _expected_smoothness(c, batch)))
    return Theorem(f"DIANA, {_AFTER_GORBUNOV}", "convex", CONVEX, float(step), at)


def ef21(c: Constants, delta: float, variance: Array | None = None) -> list[Theorem]:
    """`variance` bounds that of each client's batch gradient, at every point."""
    mean_L = c.mean(c.L_client)
    kept = math.sqrt(1 - (delta if variance is None else delta / 2))
    shares = mean_L / np.maximum(c.L_client, np.finfo(float).tiny)
    G0, chi = c.mean(shares * c.start_gradient), mean_L * kept / (1 - kept)
    name = "EF21, after Richtárik, Gasanov & Burlachenko 2024"
    if variance is None:
        return _tracking(name, c, 1 - kept, chi, G0)
    floor = 2 * c.mean(shares * variance) / (delta * (1 - kept))
    return [_tracking_nonconvex(name + ", with batches", c, 1 - kept, chi, G0, floor)]


def marina(c: Constants, omega: float, p: float) -> list[Theorem]:
    chi = math.sqrt(c.mean(c.L_client**2) * (1 - p) * omega * c.W / p)
    return _tracking("MARINA, Gorbunov et al. 2021", c, p, chi, G0=0.0)


def _tracking(name: str, c: Constants, t: float, chi: float, G0: float) -> list[Theorem]:
    """For a server's estimate whose error starts at G0, and shrinks by the share t a round."""

    def at(step: float, _: float) -> Bound:
        return geometric(c.start_gap + step * G0 / t, step * c.mu, 0.0, {"t": t, "chi": chi})

    theorems = [_tracking_nonconvex(name, c, t, chi, G0)]
    if c.mu:
        step = float(np.minimum(1 / (c.L + math.sqrt(2) * chi), t / (2 * c.mu)))
        theorems.append(Theorem(name, "pl", (*_SMOOTH, "f satisfies the PL condition"), step, at))
    return theorems


def _tracking_nonconvex(
    name: str, c: Constants, t: float, chi: float, G0: float, floor: float = 0.0
) -> Theorem:
    def at(step: float, _: float) -> Bound:
        first = 2 * c.start_gap / step + G0 / t
        terms = {"t": t, "chi": chi}
        return Bound(math.sqrt(floor), averaged(first, floor), _rounds(first, floor), terms)

    return Theorem(name, "nonconvex", _SMOOTH, 1 / (c.L + chi), at)


def _rounds(first: float, floor: float) -> Callable[[float], float]:
    return lambda goal: math.inf if floor >= goal**2 else float(np.ceil(first / (goal**2 - floor)))


# The steps of the scripts behind Sadiev et al. 2024.


def qsgd_rule(c: Constants, batch: Array, omega: float) -> dict[str, float]:
    return {"step": c.clients / (2 * (1 + omega) * _expected_smoothness(c, batch))}


def diana_rule(c: Constants, batch: Array, omega: float) -> dict[str, float]:
    expected, worst = _expected_smoothness(c, batch), float(c.L_client.max())
    noise = (1 + omega) * expected + (omega - 1) * worst + 4.0004 * omega * (expected + worst)
    return {"step": 1 / max(c.L + noise / c.clients, c.mu), "alpha": 1 / (2 * (1 + omega))}


def fedcom_rule(c: Constants, steps: int, omega: float) -> dict[str, float]:
    local_step = 1 / (2 * float(c.L_client.max()) * (c.clients + omega) * steps)
    return {"step": c.clients * steps * local_step, "local_step": local_step}


def fedpaq_rule(c: Constants, steps: int, omega: float) -> dict[str, float]:
    ratio = float(c.L_client.max()) / c.mu
    drift = 4 * (2 * ratio**2 * omega / c.clients + 1)
    k0 = max(ratio, drift, 1 / steps, 4 * c.clients / (steps * c.mu**2))
    return {"step": 4 / (c.mu * (k0 * steps + 1))}
