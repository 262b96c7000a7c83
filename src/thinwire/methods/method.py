"""A method: one choice of each part."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from thinwire.amounts import Amount
from thinwire.arrays import Array
from thinwire.compressors.base import Compressor
from thinwire.compressors.quantisers import FLOAT32
from thinwire.compressors.sparsifiers import RandK
from thinwire.errors import InputError, whole_number
from thinwire.methods.estimators import Estimator, Local
from thinwire.methods.exchange import Downlink, Exchange, Sender
from thinwire.methods.optimizers import Constant, Descent, Optimizer, Schedule
from thinwire.methods.part import Hyperparameter, Part, plain
from thinwire.methods.plan import SETUP, Hyperparameters, Lanes, Plan, Round
from thinwire.methods.preconditioners import Preconditioner
from thinwire.problems.base import Shape

ROLES = ("estimator", "exchange", "server", "schedule")
"""Those parts whose options users can set."""


@dataclass(frozen=True)
class Method:
    """The parts of a method, and all that follows from them. Build one with `thinwire.method`."""

    name: str
    estimator: Estimator
    exchange: Exchange
    compressor: Compressor = FLOAT32
    server: Optimizer = field(default_factory=Descent)
    schedule: Schedule = field(default_factory=Constant)
    downlink: Downlink = field(default_factory=Downlink)
    participation: Amount | None = None
    weight_decay: float = 0.0
    """The server adds this times x to g."""
    preconditioner: Preconditioner = field(default_factory=Preconditioner)
    notes: tuple[str, ...] = ()
    """Where it departs from what was asked for."""
    given: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The arguments of `thinwire.method` that made it."""

    def __post_init__(self) -> None:
        exchange, estimator = self.exchange, self.estimator
        if exchange.needs_unbiased and not self.compressor.unbiased:
            raise InputError(
                f"{self.compressor} is biased, and the {exchange} exchange needs an unbiased "
                "compressor. Use it with the exchange rule ef21, or on a downlink."
            )
        if need := exchange.lacking_in(estimator):
            raise InputError(f"The {exchange} exchange cannot take {estimator}: it needs {need}.")
        self._check_absence(exchange, "exchange")

    @cached_property
    def parts(self) -> dict[str, Any]:
        """Every part, by its role. That of a report is its name."""
        roles = (*ROLES, "downlink", "preconditioner")
        return {role: getattr(self, role) for role in roles} | self._senders

    def senders(self, round: Round) -> Mapping[str, Any]:
        """The parts whose payloads go up in this round."""
        return {"preconditioner": self.preconditioner} if round.number == SETUP else self._senders

    def announcers(self, round: Round) -> Mapping[str, Part]:
        """The parts whose payloads come down."""
        if round.number == SETUP:
            return self.senders(round)
        return self._announcers if round.is_last_turn else {}

    @cached_property
    def hyperparameters(self) -> dict[str, Hyperparameter]:
        """The numbers that the parts read from the lanes."""
        found: dict[str, Hyperparameter] = {}
        for part in self.parts.values():
            for name, own in part.hyperparameters().items():
                declared = own if isinstance(own, Hyperparameter) else Hyperparameter(own)
                if found.setdefault(name, declared) != declared:
                    raise InputError(f"{part} and another part both have {name}. Rename one.")
        return found

    def options(self) -> dict[str, Any]:
        """The parts' fields, and the method's own. A name that two have is `ROLE.NAME`."""
        found = {key: part.options()[name] for key, part, name in self._part_options()}
        return found | {"participation": self.participation, "weight_decay": self.weight_decay}

    def spec(self, lane: Hyperparameters | None = None) -> dict[str, Any]:
        """All that tells it from another method, as JSON, with the numbers of a lane if given."""
        values = self.options()
        for role, own in [("compressor", self.compressor), ("downlink", self.downlink.compressor)]:
            values |= {f"{role}.{name}": value for name, value in own.options().items()}
        defaults = {name: own.default for name, own in self.hyperparameters.items()}
        values |= {name: own for name, own in defaults.items() if not callable(own)}
        values.update(lane or {})
        roles = (*ROLES, "compressor", "downlink")
        return {
            "method": self.name,
            **{role: str(getattr(self, role)) for role in roles},
            "hyperparameters": {n: plain(own) for n, own in values.items() if own is not None},
        }

    def runs_as(self, other: "Method") -> bool:
        """Given that their specs are equal: whether their code is the same too."""

        def code(method: Method) -> list[object]:
            values = [*method.options().values(), *method.compressor.options().values()]
            values += method.downlink.compressor.options().values()
            values.append(getattr(method.schedule, "factor", None))
            parts = [*method.parts.values(), getattr(method.estimator, "inner", None)]
            return [*map(type, parts), *filter(callable, values)]

        return code(self) == code(other)

    def notable(self, lane: Hyperparameters) -> str:
        """The options that a summary mentions, with some numbers of a lane."""
        names = {key for key, part, name in self._part_options() if part.is_notable(name)}
        names |= {name for name in ("participation", "weight_decay") if getattr(self, name)}
        values = {name: own for name, own in self.options().items() if name in names}
        pairs = {**values, **lane}.items()
        return ", ".join(f"{name.replace('_', ' ')} {plain(value)}" for name, value in pairs)

    def describe(self, options: str) -> str:
        words: list[object] = [self.name, f"{self.compressor} up", f"{self.downlink} down"]
        words += [options, self.server, self.schedule]
        return ", ".join(own for own in map(str, words) if own not in ("", "descent", "constant"))

    def fitted(self, shape: Shape, given: Collection[str]) -> "Method":
        """The method as it runs on this problem, with the hyperparameters that are `given`."""
        method = self.server.fitted(self, given)
        if shape.streaming and method.estimator.needs_rows:
            raise InputError(
                f"{self.name} comes back to the same rows, and a stream has none. Use a method "
                "that samples with replacement, such as diana or fedavg."
            )
        for report in method._senders.values():
            method._check_absence(report, "report")
        return replace(method, preconditioner=method.server.preconditioner(shape))

    def check(self, setting: Hyperparameters) -> None:
        """Refuse a number that is out of range, or that this method has no use for."""
        for name, value in setting.items():
            words = name.replace("_", " ")
            if name in self.hyperparameters:
                self.hyperparameters[name].check(f"The {words}", value)
            elif name == "local_step":
                tied = isinstance(self.estimator, Local)
                why = "its one step is the local step" if tied else "it takes no local steps"
                raise InputError(f"{self.name} has no separate local step: {why}.")
            else:
                known = ", ".join(self.hyperparameters) or "none"
                raise InputError(f"{self.name} takes no {words}. Its hyperparameters: {known}.")

    def plan(
        self,
        shape: Shape,
        settings: Sequence[Hyperparameters],
        seed: int,
        rounds: int,
        sizes: Array | None = None,
    ) -> Plan:
        """One lane for each of `settings`. A client that sees only itself gives others' `sizes`."""
        sizes = shape.sizes if sizes is None else sizes
        down = self.downlink.compressor
        for compressor in (self.compressor, down):
            compressor.variance(shape.dimension)  # Refuses one that does not fit.
        return Plan(
            shape.dimension,
            shape.weights,
            self.compressor,
            Lanes([self._completed(setting, shape) for setting in settings], shape.kind),
            shape.kind,
            whole_number("The seed", seed, least=0),
            batches=self.estimator.batches(sizes),
            rounds_per_epoch=self.rounds_per_epoch(sizes),
            turns=self._turns(len(shape.sizes)),
            rounds=rounds,
            schedule=self.schedule.fitted(shape),
            participation=self.cohort_size(len(shape.sizes)),
            floats=down if down.lossless else FLOAT32,
            linear=shape.linear,
            sparsifier=self._sparsifier(shape.dimension),
        )

    def rounds_per_epoch(self, sizes: Array) -> int:
        return self.estimator.rounds_per_epoch(sizes) * self._turns(len(sizes))

    def cohort_size(self, clients: int) -> int | None:
        """How many take part in a round, if not all."""
        size = clients if self.participation is None else self.participation.of(clients)
        if size > clients:
            raise InputError(f"{size:,} clients cannot take part: there are only {clients:,}.")
        return size if size < clients else None

    def _turns(self, clients: int) -> int:
        size = self.cohort_size(clients) if self.exchange.takes_turns else None
        return -(-clients // size) if size else 1

    def _check_absence(self, sender: Sender, kind: str) -> None:
        if self.participation and not (sender.allows_absence or self.exchange.takes_turns):
            raise InputError(
                f"The {sender} {kind} needs every client in every round, so it takes no "
                "participation. DIANA and EF21 do."
            )

    @cached_property
    def _senders(self) -> dict[str, Any]:
        reports = (report for role in ROLES for report in getattr(self, role).reports)
        return {str(report): report for report in reports} | {"exchange": self.exchange}

    @cached_property
    def _announcers(self) -> dict[str, Part]:
        parts = {role: part for role, part in self.parts.items() if role != "preconditioner"}
        return {role: part for role, part in parts.items() if part.announces}

    def _part_options(self) -> Iterator[tuple[str, Part, str]]:
        found = [(role, name) for role in ROLES for name in getattr(self, role).options()]
        taken = Counter([*(name for _, name in found), "participation", "weight_decay"])
        for role, name in found:
            part = getattr(self, role)
            is_others = name in self.hyperparameters and name not in part.hyperparameters()
            yield (f"{role}.{name}" if taken[name] > 1 or is_others else name), part, name

    def _sparsifier(self, dimension: int) -> RandK | None:
        """It pays only for a batch that is kept, and for few places."""
        parts, compressor = (self.estimator, self.exchange, self.preconditioner), self.compressor
        if type(compressor) is not RandK or 16 * compressor.count(dimension) > dimension:
            return None
        is_plain = all(part.is_coordinatewise for part in parts) and not self.participation
        keeps_rows = self.estimator.fixed_batches or self.estimator.is_exact
        return compressor if is_plain and keeps_rows else None

    def _completed(self, setting: Hyperparameters, shape: Shape) -> Hyperparameters:
        self.check(setting)
        lane = {}
        for name, own in self.hyperparameters.items():
            value = setting.get(name, own.default)
            # Until a search has found it, a number's place is enough to work out the memory.
            lane[name] = value(self, shape) if callable(value) else value or 0.0
        return lane
