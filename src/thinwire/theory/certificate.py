"""Certificates: what is proved of one method on one problem."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import InputError, positive_number, unknown
from thinwire.methods.assembly import as_method
from thinwire.methods.lanes import Setting
from thinwire.methods.method import Method
from thinwire.methods.tracking import Marina
from thinwire.problems.base import Problem, as_problem
from thinwire.theory.constants import Constants, measure
from thinwire.theory.coverage import Case
from thinwire.theory.theorem import Bound, NotProved, Theorem, largest

MODES = ("convex", "pl", "nonconvex")
_ALWAYS = ("the compressor has its declared mean and variance", "rounding is negligible")
_SLACK = 1 + 1e-9


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """True if certified. Errors are expectations of `metric`; what is not known is None."""

    method: str
    certified: bool = False
    reason: str | None = None
    """Why not."""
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


def certify(
    problem: Problem | Constants,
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
    method = as_method(method).settled_for(numbers_given=(step, momentum) != (None, None))
    method.check(Setting(step, local_step, momentum, alpha))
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
        return replace(blank, reason=str(reason))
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
