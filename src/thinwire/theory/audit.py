"""Measuring, along a run, whether the parts keep the inequalities that they declare."""

import math
from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from thinwire.arrays import Array, State
from thinwire.compressors.quantisers import Floats
from thinwire.errors import InputError, whole_number
from thinwire.methods.catalogue import as_method
from thinwire.methods.cohort import Cohort, Roster
from thinwire.methods.estimators import Estimator, LSvrg, Noisy, Saga
from thinwire.methods.exchange import Downlink
from thinwire.methods.method import Method
from thinwire.methods.optimizers import Constant, Descent
from thinwire.methods.plan import Round
from thinwire.methods.round import LocalClients, Server, run_round, shared_state
from thinwire.problems.base import Problem, as_problem
from thinwire.theory.certificate import Case
from thinwire.theory.constants import NotProved, estimator_constants, measure, times, variance_share
from thinwire.theory.unified import Composition, nonconvex

_ERRORS = 5
"""Standard errors by which a mean must pass its bound to count as a fault."""
_ROUNDING = 1e-5
_POINTS = 8


class Finding(NamedTuple):
    inequality: str
    round: int
    measured: float
    bound: float
    fails: bool
    allowance: float = 0.0
    """What noise and rounding may add to the measurement."""

    @property
    def margin(self) -> float:
        """The share of the bound and its allowance that is unused."""
        return 1 - self.measured / (self.bound + self.allowance)


@dataclass(frozen=True)
class Audit:
    """True if every inequality held. Print it for each one's smallest margin."""

    method: str
    step: float
    findings: list[Finding]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.fails]

    def __bool__(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        lines = [f"{self.method} {'passes' if self else 'fails'} at the step {self.step:.4g}:"]
        for name in dict.fromkeys(finding.inequality for finding in self.findings):
            own = [finding for finding in self.findings if finding.inequality == name]
            worst = min(own, key=lambda finding: (not finding.fails, finding.margin))
            verdict = "FAILS" if worst.fails else f"least margin {worst.margin:.1%}"
            figures = f"{worst.measured:.4g} against {worst.bound:.4g}"
            lines.append(f"{name}: {verdict} in round {worst.round:,} ({figures})")
        return "\n  ".join(lines)


def audit(
    problem: Problem,
    method: Method | str,
    *,
    step: float | None = None,
    alpha: float | None = None,
    rounds: int = 100,
    trials: int = 200,
    seed: int = 0,
) -> Audit:
    """Run a method, stop at a few rounds, and repeat each `trials` times with fresh draws.

    It covers unbiased estimators under direct compression and DIANA, with plain descent and an
    exact downlink. The step is by default the largest that the declared constants certify.
    """
    method = replace(
        as_method(method), server=Descent(), schedule=Constant(), downlink=Downlink(Floats(64))
    )
    constants = measure(as_problem(problem), solve=False)
    try:
        if problem.streaming or math.isnan(constants.L) or math.isnan(problem.lower_bound):
            raise NotProved("it needs stored rows, their smoothness and a lower bound of the loss")
        parts = Case(constants, replace(method, participation=None), None, alpha).composition
        step = nonconvex(parts).step if step is None else step
    except NotProved as reason:
        raise InputError(f"{method.name} cannot be audited: {reason}.") from None
    # With no f* at hand, the lower bound stands in for it on both sides.
    parts = replace(parts, c=replace(constants, client_gap=0.0))
    method = replace(method, estimator=_tracked(method.estimator), participation=None)
    setting = {"step": step} if alpha is None else {"step": step, "alpha": alpha}
    plan, start = method.plan(problem, [setting], seed, rounds), problem.start()[None, None]
    clients, server = LocalClients(method, plan, problem), Server(method, plan, start.copy())
    round = Round(plan, 0, plan.everyone, shared_state(method, plan, start))
    clients.start(round)
    stops = np.geomspace(1, whole_number("The number of rounds", rounds), _POINTS).astype(int) - 1
    findings: list[Finding] = []
    for stop in np.unique(stops):
        while round.number < stop:
            run_round(clients, server, round)
            round = Round(plan, round.number + 1, plan.everyone, round.shared)
        probe = _Probe(clients, server, round, parts)
        findings += probe.findings(whole_number("trials", trials, least=10))
    return Audit(method.name, step, findings)


@dataclass(frozen=True)
class _TrackedSaga(Saga):
    """SAGA's memory term is in the points behind its table, which SAGA itself does not keep."""

    def row_state(self, problem: Problem) -> dict[str, int]:
        return super().row_state(problem) | {"points": problem.dimension}

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:
        super().start(state, cohort, x, round)
        state["points"][...] = x.mT

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:
        super().commit(state, cohort, x, g, round)
        state["points"][..., self.draw(cohort, round).selection.rows] = x.mT


def _tracked(estimator: Estimator) -> Estimator:
    if type(estimator) is Noisy:
        return replace(estimator, inner=_tracked(estimator.inner))
    return (
        _TrackedSaga(estimator.batch, estimator.sampling) if type(estimator) is Saga else estimator
    )


class _Probe:
    """One round of a run, repeated on copies of its state."""

    def __init__(
        self, clients: LocalClients, server: Server, round: Round, parts: Composition
    ) -> None:
        self.clients, self.server, self.round, self.parts = clients, server, round, parts
        self.step = round.lanes.step.item()
        self.cohort = Cohort(Roster(clients.problem), round.clients)
        self.slopes = self._client_gradients(server.x)

    def findings(self, trials: int) -> Iterator[Finding]:
        c, problem = self.parts.c, self.clients.problem
        k, own = self.parts.at(self.step), estimator_constants(self.parts.estimator, c, self.step)
        x, slope = self.server.x, c.weights @ self.slopes
        F, square = float(problem.loss(x[0, 0])) - problem.lower_bound, float(slope @ slope)
        Z_m, Z = self._memory(self.clients.state, x)
        samples = zip(*(self._trial(trial) for trial in range(trials)), strict=True)
        g, g_m, errors, next_Z_m, next_Z = map(np.array, samples)
        g2, g_m2 = (g**2).sum(axis=1), (g_m**2).sum(axis=2)

        yield self._judge("E‖g‖²", g2, 2 * k.A1 * F + k.B1 * square + k.D1 * Z + k.C1)
        if not self.parts.memoryless:
            yield self._judge("E Z", next_Z, (1 - k.rho) * Z + 2 * k.A2 * F + k.B2 * square + k.C2)
        # The unified constants are loose enough to hide a fault, so each part is measured too.
        yield self._judge("compressor's variance", errors, self.parts.omega, slack=1e-12)
        lengths = c.mean(own.B * (self.slopes**2).sum(axis=1) + Z_m + own.C)
        bound = float(times(2 * np.max(own.A), F)) + lengths
        yield self._judge("estimator's E‖g_m‖²", g_m2 @ c.weights, bound)
        if own.rho is not None and not self.round.number:
            yield self._judge(
                "estimator's first Z_m", np.array([c.mean(Z_m)]), 0.0, _ROUNDING * square
            )
        if own.rho is not None:
            bound = c.mean((1 - own.rho) * Z_m + own.U * square + own.V * g2.mean())
            yield self._judge("estimator's E Z_m", next_Z_m @ c.weights, bound)
        # The product of two independent errors is the squared bias on average.
        deviations = (g_m - self.slopes)[: trials // 2 * 2]
        products = (deviations[::2] * deviations[1::2]).sum(axis=2) @ c.weights
        yield self._judge("estimator's bias²", products, _ROUNDING * c.mean(g_m2.mean(axis=0)))

    def _trial(self, trial: int) -> tuple[Array, Array, float, Array, float]:
        clients, server = copy(self.clients), copy(self.server)
        clients.state, server.state = deepcopy((clients.state, server.state))
        plan = replace(self.round.plan, segment=1 + trial, sparsifier=None)
        round = Round(plan, self.round.number, self.round.clients, self.round.shared)
        message, g_m = clients.reply(self.cohort, round)
        assert g_m is not None
        server.collect(message, round)
        server.advance(g := server.aggregate(round), round)
        meant = g_m - self.clients.state["exchange"].get("shift", 0)
        error = ((message["exchange"].decode() - meant) ** 2).sum()
        relative = float(error / ((meant**2).sum() or 1))
        return g[0, 0], g_m[0], relative, *self._memory(clients.state, server.x)

    def _memory(self, state: dict[str, State], x: Array) -> tuple[Array, float]:
        c, problem, estimator = self.parts.c, self.clients.problem, self.clients.method.estimator
        estimator = estimator.inner if type(estimator) is Noisy else estimator
        Z_m = np.zeros(c.clients)
        if hasattr(estimator, "memory"):
            Z_m += estimator.memory({**state["estimator"], **state["rows"]}, self.cohort, x)[0]
        elif isinstance(estimator, LSvrg):
            distances = ((state["estimator"]["anchor"] - x)[0] ** 2).sum(axis=1)
            Z_m += variance_share(estimator, c) * c.L_rms**2 * distances
        elif isinstance(estimator, _TrackedSaga):
            distances = ((state["rows"]["points"] - x.mT)[0] ** 2).sum(axis=0)
            means = problem.client_means(problem.row_smoothness**2 * distances)
            Z_m += variance_share(estimator, c) * means
        Z = self.parts.theta * c.mean(Z_m)
        if self.parts.shift_weight:
            lag = self._client_gradients(x) - state["exchange"]["shift"][0]
            Z += self.parts.shift_weight * c.mean((lag**2).sum(axis=1))
        return Z_m, Z

    def _client_gradients(self, x: Array) -> Array:
        return self.cohort.everything(self.round).gradient(x)[0]

    def _judge(self, name: str, samples: Array, bound: float, slack: float = 1e-25) -> Finding:
        mean, noise = float(samples.mean()), samples.std() / math.sqrt(len(samples))
        allowance = bound * _ROUNDING + _ERRORS * noise + slack
        return Finding(
            name, self.round.number, mean, bound, not mean <= bound + allowance, allowance
        )
