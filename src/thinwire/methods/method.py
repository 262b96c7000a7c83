"""A method: one choice of each part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from thinwire.amounts import Amount
from thinwire.compressors.base import Compressor
from thinwire.compressors.floats import FLOAT32
from thinwire.compressors.sparsifiers import RandK
from thinwire.errors import InputError, whole_number
from thinwire.methods.diana import Diana, DianaPerBatch
from thinwire.methods.downlink import Downlink
from thinwire.methods.estimators import Estimator, Full, Reshuffled, Wrapper
from thinwire.methods.exchange import Direct, Exchange
from thinwire.methods.frame import Frame
from thinwire.methods.lanes import Lanes, Setting
from thinwire.methods.local import Local
from thinwire.methods.plan import Plan
from thinwire.methods.schedules import Constant, Schedule
from thinwire.methods.self_tuning import SelfTuning
from thinwire.methods.server_steps import Descent, ServerStep
from thinwire.methods.tracking import Ef21
from thinwire.problems.base import Problem

_USUAL_OPTIONS = {
    "batch": None,
    "sampling": "with-replacement",
    "noise": None,
    "probability": None,
    "local_epochs": 1,
    "participation": None,
    "weight_decay": None,
}


def options_of(part: object) -> dict[str, Any]:
    """The fields of a part, and of those that it wraps."""
    own = dict(vars(part)) if is_dataclass(part) else {}
    return options_of(own.pop("inner")) | own if isinstance(part, Wrapper) else own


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
    participation: Amount | None = None
    weight_decay: float = 0.0
    """The server adds this times x to g."""
    usual: Setting = field(default_factory=Setting)
    """The recipe's own step and alpha, for a run that gives none."""
    given: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What was changed from the recipe."""

    def __post_init__(self) -> None:
        exchange, estimator = self.exchange, self.estimator
        if exchange.needs_unbiased and not self.compressor.unbiased:
            raise InputError(
                f"{self.compressor} is biased, and the {exchange} exchange needs an unbiased "
                "compressor. Use it with the exchange rule ef21, or on a downlink."
            )
        if need := exchange.objection(estimator):
            raise InputError(f"The {exchange} exchange cannot take {estimator}: it needs {need}.")
        if self.participation is not None and not exchange.allows_absence:
            raise InputError(
                f"The {exchange} exchange needs every client in every round, so it takes no "
                "participation. DIANA and EF21 do."
            )
        if isinstance(estimator, Local) and estimator.inner.remembers:
            raise InputError(f"Local steps cannot use {estimator.inner}, which has a memory.")

    @property
    def takes_local_step(self) -> bool:
        return isinstance(self.estimator, Local) and not self.estimator.tied

    @property
    def tunes_itself(self) -> bool:
        return isinstance(self.server, SelfTuning)

    def settled_for(self, *, numbers_given: bool) -> "Method":
        """This method, with a plain server step if a self-tuning one cannot or need not work."""
        server = self.server
        if not isinstance(server, SelfTuning):
            return self
        needs = {
            "no step and no momentum to be given": numbers_given,
            "full gradients": type(self.estimator) is not Full,
            "every client in every round": self.participation is not None,
            "no schedule": not isinstance(self.schedule, Constant),
            "no weight decay": self.weight_decay > 0,
            "--compressor none": server.needs_exact_gradients and not self.compressor.lossless,
        }
        if not any(needs.values()):
            return self
        if server.fallback is None:
            unmet = " and ".join(need for need, lacking in needs.items() if lacking)
            raise InputError(f"The {server} server step needs {unmet}.")
        return replace(self, server=server.fallback)

    def plan(self, problem: Problem, settings: Sequence[Setting], seed: int, rounds: int) -> Plan:
        """Fit the method to a problem, with one lane for each of `settings`."""
        if problem.streaming and self.estimator.needs_rows:
            raise InputError(
                f"{self.name} comes back to the same rows, and a stream has none. Use a method "
                "that samples with replacement, such as diana or fedavg."
            )
        variance = self.compressor.variance(problem.dimension)
        self.downlink.compressor.variance(problem.dimension)  # Refuses one that does not fit.
        frame = None
        if self.tunes_itself and problem.column_summaries is not None:
            frame = Frame.agree(problem.column_summaries, problem.weights, problem.ridge)
        return Plan(
            dimension=problem.dimension,
            weights=problem.weights,
            compressor=self.compressor,
            lanes=Lanes(
                [self._complete(setting, problem, variance) for setting in settings], problem.kind
            ),
            seed=whole_number("The seed", seed, least=0),
            batches=self.estimator.batches(problem.sizes),
            rounds_per_epoch=self.estimator.rounds_per_epoch(problem.sizes),
            rounds=rounds,
            schedule=self.schedule.fitted(problem),
            participation=self.cohort_size(len(problem.sizes)),
            reports_loss=self.tunes_itself,
            frame=frame,
            sparing=self._sparing(problem.dimension),
        )

    def options(self) -> dict[str, Any]:
        """Those of the parts, by the names that `thinwire.method` takes."""
        own = options_of(self.estimator) | options_of(self.exchange)
        return own | {
            "participation": self.participation,
            "weight_decay": self.weight_decay or None,
        }

    def names(self) -> dict[str, Any]:
        """As a result has them."""
        parts = ("compressor", "downlink", "server", "schedule")
        options = ", ".join(
            f"{name.replace('_', ' ')} {value}"
            for name, value in self.options().items()
            if name in _USUAL_OPTIONS and value not in (None, _USUAL_OPTIONS[name])
        )
        return {
            "method": self.name,
            **{part: str(getattr(self, part)) for part in parts},
            "options": options,
        }

    def describe(self) -> str:
        name, up, down, server, schedule, options = self.names().values()
        words = [name, f"{up} up", f"{down} down", options, server, schedule]
        return ", ".join(word for word in words if word not in ("", "descent", "constant"))

    def local_steps(self, problem: Problem) -> int:
        assert isinstance(self.estimator, Local)
        return self.estimator.batches(problem.sizes) * self.estimator.local_epochs

    def cohort_size(self, clients: int) -> int | None:
        """How many take part in a round, if not all."""
        size = clients if self.participation is None else self.participation.of(clients)
        if size > clients:
            raise InputError(f"{size:,} clients cannot take part: there are only {clients:,}.")
        return size if size < clients else None

    def check(self, setting: Setting) -> None:
        """Refuse a number that this method has no use for."""
        if setting.alpha is not None and not self.exchange.uses_alpha:
            raise InputError(f"{self.name} learns no shifts at a rate, so it takes no alpha.")
        if setting.local_step is not None and not self.takes_local_step:
            tied = isinstance(self.estimator, Local)
            why = "its one step is the local step" if tied else "it takes no local steps"
            raise InputError(f"{self.name} has no separate local step: {why}.")

    def _sparing(self, dimension: int) -> RandK | None:
        """Only these exact parts are known to treat each coordinate alone and keep their rows."""
        estimator, compressor = self.estimator, self.compressor
        keeps_rows = type(estimator) is Full or (type(estimator) is Reshuffled and estimator.once)
        plain = type(self.exchange) in (Direct, Diana, DianaPerBatch, Ef21)
        if (
            keeps_rows
            and plain
            and type(compressor) is RandK
            and not (self.tunes_itself or self.participation)
        ):
            return compressor if 16 * compressor.count(dimension) <= dimension else None
        return None

    def _complete(self, setting: Setting, problem: Problem, variance: float) -> Setting:
        self.check(setting)
        if setting.momentum is None:
            setting = replace(setting, momentum=self.server.momentum)
        if self.exchange.uses_alpha:
            setting = replace(
                setting, alpha=setting.alpha or min(self.usual.alpha or 1, 1 / (1 + variance))
            )
        if self.takes_local_step and setting.local_step is None:
            drifting_little = 1 / (16 * self.local_steps(problem) * problem.curvature)
            setting = replace(setting, local_step=drifting_little)
        return setting
