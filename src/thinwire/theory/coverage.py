"""Which theorems cover a combination of parts. A subclass of a part is never taken for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from thinwire.methods.diana import Diana, DianaMirrored, DianaPerBatch
from thinwire.methods.estimators import Full, Reshuffled, Sampled
from thinwire.methods.exchange import Direct
from thinwire.methods.local import Local
from thinwire.methods.method import Method
from thinwire.methods.schedules import Constant, Decreasing
from thinwire.methods.server_steps import Descent
from thinwire.methods.tracking import Ef21, Marina
from thinwire.theory import baselines, reshuffling, unified
from thinwire.theory.constants import Constants
from thinwire.theory.estimators import batch_rows, variance_share
from thinwire.theory.theorem import NotProved, Theorem


@dataclass(frozen=True)
class Case:
    """A method on a problem."""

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
        momentum = method.server.momentum if self.momentum is None else self.momentum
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
