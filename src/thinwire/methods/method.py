"""A method: one choice of each part."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from thinwire.compressors.base import Compressor
from thinwire.compressors.floats import FLOAT32
from thinwire.errors import InputError, whole_number
from thinwire.methods.downlink import Downlink
from thinwire.methods.estimators import Estimator, Reshuffled
from thinwire.methods.exchange import DianaPerBatch, Exchange
from thinwire.methods.lanes import Lanes, Setting
from thinwire.methods.plan import Plan
from thinwire.methods.schedules import Constant, Schedule
from thinwire.methods.server_steps import Descent, ServerStep
from thinwire.problems.base import Problem


@dataclass(frozen=True)
class Method:
    """Build one with `thinwire.method`."""

    name: str
    estimator: Estimator
    exchange: Exchange
    compressor: Compressor = FLOAT32
    server: ServerStep = field(default_factory=Descent)
    schedule: Schedule = field(default_factory=Constant)
    downlink: Downlink = field(default_factory=lambda: Downlink(FLOAT32))

    def __post_init__(self) -> None:
        if self.exchange.needs_unbiased and not self.compressor.unbiased:
            raise InputError(
                f"{self.compressor} is biased, and the {self.exchange} exchange needs an unbiased "
                "compressor. Use it with EF21 (--method ef21), or on the downlink."
            )
        fixed_batches = isinstance(self.estimator, Reshuffled) and self.estimator.once
        if isinstance(self.exchange, DianaPerBatch) and not fixed_batches:
            raise InputError(
                "DIANA per batch needs batches that keep their rows, which the "
                f"{self.estimator} estimator does not have. Shuffle once, or use plain DIANA."
            )

    def plan(self, problem: Problem, settings: Sequence[Setting], seed: int, rounds: int) -> Plan:
        """Fit the method to a problem, with one lane for each of `settings`."""
        variance = self.compressor.variance(problem.dimension)
        self.downlink.compressor.variance(problem.dimension)  # Refuses one that does not fit.
        return Plan(
            dimension=problem.dimension,
            weights=problem.weights,
            compressor=self.compressor,
            lanes=Lanes([self._complete(setting, variance) for setting in settings]),
            seed=whole_number("The seed", seed, least=0),
            rounds_per_epoch=self.estimator.rounds_per_epoch(problem.sizes),
            rounds=rounds,
        )

    def _complete(self, setting: Setting, variance: float) -> Setting:
        if setting.momentum is None:
            setting = replace(setting, momentum=self.server.momentum)
        if self.exchange.uses_alpha:
            return replace(setting, alpha=setting.alpha or 1 / (1 + variance))
        if setting.alpha is not None:
            raise InputError(f"{self.name} learns no shifts at a rate, so it takes no alpha.")
        return setting
