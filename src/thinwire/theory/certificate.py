"""Certificates: which theorems cover a combination of parts, and what they prove on a problem."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import InputError, positive_number, unknown
from thinwire.methods.catalogue import as_method
from thinwire.methods.estimators import Full, Local, Reshuffled, Sampled
from thinwire.methods.exchange import Direct
from thinwire.methods.method import Method
from thinwire.methods.optimizers import Constant, Decreasing, Descent
from thinwire.methods.shifts import Diana, DianaMirrored, DianaPerBatch, Ef21, Marina
from thinwire.problems.base import Shape, as_problem
from thinwire.theory import baselines, reshuffling, unified
from thinwire.theory.constants import (
    Bound,
    Constants,
    NotProved,
    Theorem,
    batch_rows,
    largest,
    measure,
    variance_share,
)

MODES = ("convex", "pl", "nonconvex")
_ALWAYS = ("the compressor has its declared mean and variance", "rounding is negligible")
_SLACK = 1 + 1e-9
_PENALISE = "`penalise_intercept=True` makes the objective strongly convex"


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """True if certified. Errors are expectations of `metric`; what is not known is None."""

    method: str
    certified: bool = False
    reason: str | None = None
    """Why not."""
    note: str | None = None
    """What would allow a stronger theorem."""
    theorem: str | None = None
    assumptions: tuple[str, ...] = ()
    metric: str | None = None
    """`gap`, or `grad_norm` at a randomly drawn iterate."""
    step: float | None = None
    """The one that was given, or else the largest that reaches the target."""
    local_step: float | None = None
    largest_step: float | None = None
    """The largest that the theorem covers, whatever the floor."""
    alpha: float | None = None
    omega: float
    floor: float | None = None
    target: float | None = None
    rounds: int | None = None
    """To the target; None too if the floor lies above it. Bytes are per client."""
    bytes_up: float | None = None
    bytes_down: float | None = None
    terms: Mapping[str, float | None] = field(default_factory=dict)
    rule_of_thumb: Mapping[str, float] | None = None
    """Published settings that come with no proof."""
    constants: Constants = field(repr=False)
    proved: Bound | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.certified

    def bound(self, rounds: Any) -> Array:
        """The bound on the error after so many rounds."""
        if self.proved is None:
            raise InputError(f"{self.method} is not certified: {self.reason}.")
        return self.proved.after(np.asarray(rounds))[()]

    def summary(self) -> dict[str, Any]:
        """Ready for JSON."""
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        return own | {"constants": self.constants.summary()}


@dataclass(frozen=True)
class Case:
    """A method on a problem. A subclass of a part is never taken for that part."""

    c: Constants
    method: Method
    momentum: float | None = None
    given_alpha: float | None = None

    @cached_property
    def omega(self) -> float:
        return self.method.compressor.variance(self.c.dimension)

    @property
    def alpha(self) -> float:
        return self.given_alpha or 1 / (1 + self.omega)

    @property
    def cohort(self) -> int | None:
        return self.method.cohort_size(self.c.clients)

    @property
    def composition(self) -> unified.Composition:
        exchange = type(self.method.exchange)
        if exchange not in (Direct, Diana, DianaMirrored):
            raise NotProved(f"no theorem here covers the {self.method.exchange} exchange")
        if exchange is not Direct and self.alpha >= 2 / (1 + self.omega):
            raise NotProved(f"alpha must be below 2/(1 + ω) = {2 / (1 + self.omega):.4g}")
        alpha = None if exchange is Direct else self.alpha
        return unified.Composition(self.c, self.method.estimator, self.omega, alpha)

    def theorems(self) -> list[Theorem]:
        """At least one, or else `NotProved`."""
        self._check_the_other_parts()
        estimator, exchange = self.method.estimator, self.method.exchange
        if type(estimator) is Local:
            return self._local(estimator)
        if self.cohort:
            raise NotProved("partial participation is analysed only for the NASTYA methods")
        if type(estimator) is Reshuffled:
            return self._reshuffled(estimator)
        if type(exchange) is Ef21 or type(exchange) is Marina:
            return self._tracking(exchange)
        return self._unbiased()

    def rule_of_thumb(self) -> dict[str, float] | None:
        try:
            return self._rule_of_thumb()
        except NotProved:
            return None

    def _rule_of_thumb(self) -> dict[str, float] | None:
        c, estimator, exchange = self.c, self.method.estimator, type(self.method.exchange)
        if "Lmax" in c.unknown:
            return None
        if type(estimator) is Sampled and exchange in (Direct, Diana):
            rule = baselines.qsgd_rule if exchange is Direct else baselines.diana_rule
            return rule(c, batch_rows(estimator, c), self.omega)
        if type(estimator) is Local and type(estimator.inner) is Sampled and exchange is Direct:
            steps = estimator.batches(c.sizes) * estimator.local_epochs
            if not estimator.tied:
                return baselines.fedcom_rule(c, steps, self.omega)
            return baselines.fedpaq_rule(c, steps, self.omega) if c.mu else None
        return None

    def _check_the_other_parts(self) -> None:
        method = self.method
        momentum = getattr(method.server, "momentum", 0) if self.momentum is None else self.momentum
        faults = {
            "the problem's smoothness L is not known": not self.c.L > 0,
            f"the {method.server} server step is not analysed": type(method.server) is not Descent,
            "momentum is not analysed": momentum > 0,
            "weight decay is not analysed; use the L2 penalty": method.weight_decay > 0,
            "a compressed downlink is not analysed": not method.downlink.compressor.lossless,
            f"{method.compressor} is only nearly unbiased, and its variance is not proved": (
                not method.compressor.proven
            ),
            f"the {method.schedule} schedule is not analysed": (
                not isinstance(method.schedule, Constant | Decreasing)
            ),
        }
        if any(faults.values()):
            raise NotProved("; ".join(fault for fault, found in faults.items() if found))

    def _unbiased(self) -> list[Theorem]:
        c, parts, estimator = self.c, self.composition, self.method.estimator
        if isinstance(self.method.schedule, Decreasing):
            if not c.mu:
                raise NotProved("the decreasing schedule needs a PL constant mu")
            return [unified.pl_decreasing(parts)]
        theorems = [unified.nonconvex(parts), *([unified.pl(parts)] if c.mu else [])]
        if c.convex and c.mu and type(estimator) is Sampled and not estimator.needs_rows:
            if parts.alpha is None:
                theorems.append(baselines.qsgd(c, batch_rows(estimator, c), self.omega))
            elif self._alpha_is_small:
                theorems.append(
                    baselines.diana(c, batch_rows(estimator, c), self.omega, self.alpha)
                )
        return theorems

    def _tracking(self, exchange: Ef21 | Marina) -> list[Theorem]:
        self._need_constant_step()
        c, estimator = self.c, self.method.estimator
        delta = 1 - self.method.compressor.contractive.variance(c.dimension)
        if type(estimator) is Full and isinstance(exchange, Marina):
            return baselines.marina(c, self.omega, exchange.chance(self.omega))
        if type(estimator) is Full:
            return baselines.ef21(c, delta)
        if type(estimator) is not Sampled or isinstance(exchange, Marina):
            raise NotProved(f"{exchange} is not analysed with the {estimator} estimator")
        if "variance_bound" in c.unknown:
            raise NotProved("EF21 with batches needs a variance that is bounded at every point")
        return baselines.ef21(c, delta, variance_share(estimator, c) * c.variance_bound)

    def _reshuffled(self, estimator: Reshuffled) -> list[Theorem]:
        exchange = self.method.exchange
        if type(exchange) not in (Direct, DianaPerBatch):
            raise NotProved(f"reshuffling is not analysed under {exchange}, which has one shift")
        epoch = self._epoch()
        if type(exchange) is DianaPerBatch:
            return [reshuffling.diana_rr(epoch)]
        weak = [] if estimator.once else [reshuffling.q_rr_weakly_convex_batches(epoch)]
        return _with_if_proved(weak, partial(reshuffling.q_rr, epoch))

    def _local(self, estimator: Local) -> list[Theorem]:
        exchange, inner = type(self.method.exchange), estimator.inner
        if type(inner) is Sampled and exchange is Direct:
            raise NotProved("its published analysis assumes alike clients or a bounded variance")
        if type(inner) is not Reshuffled or inner.once or estimator.local_epochs > 1:
            raise NotProved("local steps are analysed only for one reshuffled epoch")
        epoch = self._epoch()
        if exchange is Direct:
            theorem = reshuffling.q_nastya(epoch, self.cohort)
        elif exchange is DianaMirrored and self.cohort:
            theorem = reshuffling.diana_nastya_pp(epoch, self.cohort)
        elif exchange in (Diana, DianaMirrored) and not self.cohort:
            theorem = reshuffling.diana_nastya(epoch)
        elif exchange is Diana:
            raise NotProved("with partial participation only diana-nastya-pp is analysed")
        else:
            raise NotProved(f"local steps are not analysed under {self.method.exchange}")
        if not estimator.tied:
            return [theorem]
        theorems = [reshuffling.averaging(theorem, epoch.B)]
        if self.omega or self.cohort:
            return theorems
        return _with_if_proved(theorems, partial(reshuffling.fedrr, epoch))

    def _epoch(self) -> reshuffling.Epoch:
        self._need_constant_step()
        if not (self.c.convex and self.c.mu):
            raise NotProved("reshuffling is analysed only for strongly convex problems")
        if self.method.exchange.uses_alpha and not self._alpha_is_small:
            raise NotProved(f"alpha must be at most 1/(1 + ω) = {1 / (1 + self.omega):.4g}")
        batches = self.method.estimator.batches(self.c.sizes)
        return reshuffling.Epoch(self.c, batches, self.omega, self.alpha)

    @property
    def _alpha_is_small(self) -> bool:
        return self.alpha * (1 + self.omega) <= 1 + 1e-12

    def _need_constant_step(self) -> None:
        if isinstance(self.method.schedule, Decreasing):
            raise NotProved("the decreasing schedule is analysed only for Li & Richtárik's methods")


def _with_if_proved(theorems: list[Theorem], another: Callable[[], Theorem]) -> list[Theorem]:
    try:
        return [*theorems, another()]
    except NotProved:
        if theorems:
            return theorems
        raise


def certify(
    problem: Shape | Constants,
    method: Method | str | None = None,
    *,
    target: float | None = None,
    mode: str | None = None,
    step: float | None = None,
    local_step: float | None = None,
    momentum: float | None = None,
    alpha: float | None = None,
) -> Certificate:
    """The largest certified step and its bound, or the reason that there is none.

    >>> constants = Constants(clients=1, dimension=5, L=2, start_gap=1)
    >>> certificate = certify(constants, "gd", target=0.1)
    >>> certificate.step, certificate.rounds, certificate.metric
    (0.5, 1600, 'grad_norm')

    Args:
        problem: A problem, or just its constants.
        method: A name from the catalogue, or what `method` returns.
        target: The error to reach: f − f*, or in the nonconvex mode the gradient norm.
        mode: `convex`, `pl` or `nonconvex`. By default a bound on f − f* is preferred, and among
            those the one with the fewest rounds or, with no target, the largest step.
        step: Certify this step, instead of finding one; likewise `local_step`.
        momentum: As in `run`; likewise `alpha`.
    """
    c = problem if isinstance(problem, Constants) else measure(as_problem(problem))
    numbers = {"step": step, "local_step": local_step, "momentum": momentum, "alpha": alpha}
    given = {name: value for name, value in numbers.items() if value is not None}
    method = as_method(method)
    method = method.server.fitted(method, given)
    method.check(given)
    if mode not in (None, *MODES):
        raise unknown("mode", mode, MODES)
    if target is not None:
        target = min(positive_number("The target", target), 1e150)  # It gets squared.
    case = Case(c, method, momentum, alpha)
    blank = Certificate(
        method=method.name,
        alpha=case.alpha if method.exchange.uses_alpha else None,
        omega=case.omega,
        target=target,
        rule_of_thumb=case.rule_of_thumb(),
        constants=c,
    )
    try:
        theorems = _choices(case, mode, step, local_step)
    except NotProved as reason:
        needs_mu = c.free_intercept and re.search("convex|PL|no pl", str(reason))
        return replace(blank, reason=f"{reason}; {_PENALISE}" if needs_mu else str(reason))
    if c.free_intercept and theorems[0].mode == "nonconvex" != mode:
        blank = replace(blank, note=f"for a bound on f − f*, {_PENALISE}")
    found = [_apply(theorem, case, blank, step, local_step) for theorem in theorems]
    return min(found, key=lambda f: (f.rounds is None, f.rounds, -(f.largest_step or 0)))


def _choices(
    case: Case, mode: str | None, step: float | None, local_step: float | None
) -> list[Theorem]:
    theorems = case.theorems()
    if not (theorems := [t for t in theorems if mode in (None, t.mode)]):
        raise NotProved(f"no {mode} theorem covers this method on this problem")
    if not (theorems := [t for t in theorems if t.step > 0]):
        missing = [name for name in case.c.unknown if name.startswith("L")]
        raise NotProved(f"it needs {', '.join(missing) or 'constants that allow a step'}")
    widest = max(theorems, key=lambda theorem: theorem.step)
    if (local_step or 0) > (widest.local_step or 0) * _SLACK:
        raise NotProved(f"the local step is above the certified {widest.local_step:.6g}")
    if not (theorems := [t for t in theorems if (step or 0) <= t.step * _SLACK]):
        raise NotProved(f"the step is above the certified {widest.step:.6g}")
    return [t for t in theorems if t.mode != "nonconvex"] or theorems


def _apply(
    theorem: Theorem, case: Case, blank: Certificate, step: float | None, local: float | None
) -> Certificate:
    target, limit = blank.target, theorem.local_step or 0.0
    batches = case.method.estimator.batches(case.c.sizes) if limit else 1

    def rounds(step: float, local: float) -> float:
        return theorem.at(step, local).rounds_to(target) if target else math.nan

    def local_for(step: float) -> float:
        fits = rounds(step, limit) != math.inf
        return local or (limit if fits and step >= theorem.step else min(limit, step / batches))

    if step is None:
        reaching = largest(lambda step: rounds(step, local_for(step)) != math.inf, theorem.step)
        step = reaching or theorem.step
    local = local_for(step) if target else local or limit
    bound, needed = theorem.at(step, local), rounds(step, local)
    up, down = _bytes_a_round(case)
    return replace(
        blank,
        certified=True,
        theorem=theorem.name,
        assumptions=(*theorem.assumptions, *_ALWAYS),
        metric="grad_norm" if theorem.mode == "nonconvex" else "gap",
        step=step,
        local_step=local or None,
        largest_step=theorem.step,
        floor=_known(bound.floor),
        rounds=int(needed) if math.isfinite(needed) else None,
        bytes_up=_known(up * needed),
        bytes_down=_known(down * needed),
        terms={name: _known(value) for name, value in bound.terms.items()},
        proved=bound,
    )


def _bytes_a_round(case: Case) -> tuple[float, float]:
    method, d = case.method, case.c.dimension
    up: float = method.compressor.nbytes(d)
    if isinstance(method.exchange, Marina) and not method.compressor.lossless:
        up += method.exchange.chance(case.omega) * (4 * d - up)
    share = (case.cohort or case.c.clients) / case.c.clients
    return share * up, share * method.downlink.compressor.nbytes(d)


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
