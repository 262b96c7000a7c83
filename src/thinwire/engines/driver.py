"""The driver: runs any engine epoch by epoch, measures each lane, and ends it when it is done."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.engines.engine import Engine, Metrics
from thinwire.errors import InputError, positive_number, whole_number
from thinwire.problems.base import as_evaluator
from thinwire.problems.evidence import Examiner
from thinwire.results.history import CLOCKS, Reading, Recorder, is_milestone
from thinwire.results.result import NUMBERS, About, Result

EPOCH_CAP = 10_000
"""Ends a run that was given neither epochs nor rounds."""

_READ_TOGETHER = 8
_BY_EVIDENCE = ("converged", "no-optimum", "stalled")
_EASIER = "Scale the features, centre the target, drop nearly collinear columns, or raise `l2`"
_REMEDIES = {
    "stalled": f"the loss has stopped falling, and nothing shows that it is the least. {_EASIER}",
    "budget": f"{EPOCH_CAP:,} epochs were not enough. {_EASIER}; or give more `epochs`",
}

Watcher = Callable[[Reading], None]
Referee = Callable[[Reading, Array, Array], Array]
"""Given a reading, its lanes and which of them have converged, it says which to drop."""


@dataclass(frozen=True)
class Budget:
    """How long a run may go on. With no length and no target, it goes on until it converges."""

    epochs: int | None = None
    rounds: int | None = None
    target: float | None = None
    """End early once f − f* is at most this."""
    drawn: int | None = None
    """End after this round, which was drawn from the budget."""
    at_most: bool = False
    """Whether a run of a given length may end early, if that takes no further measuring."""

    def __post_init__(self) -> None:
        if self.epochs is not None and self.rounds is not None:
            raise InputError("Give epochs or rounds, not both.")
        for name in ("epochs", "rounds"):
            if getattr(self, name) is not None:
                whole_number(f"The number of {name}", getattr(self, name))
        if self.target is not None:
            positive_number("The target", self.target)

    @property
    def is_fixed(self) -> bool:
        return self.epochs is not None or self.rounds is not None

    @property
    def until_converged(self) -> bool:
        return not self.is_fixed and self.target is None

    def last_round(self, rounds_per_epoch: int) -> int:
        if self.drawn is not None:
            return self.drawn
        return self.rounds or (self.epochs or EPOCH_CAP) * rounds_per_epoch


class Driver:
    """The one loop, stopping rule and source of results. Its measurements cost no bytes."""

    def __init__(self, engine: Engine, budget: Budget, *, gap: bool = False) -> None:
        self.engine, self.budget = engine, budget
        self.optimizer = engine.method.server
        self.last_round = budget.last_round(engine.plan.rounds_per_epoch)
        self.best_loss = None
        if gap or budget.target is not None:
            self.best_loss = as_evaluator(engine.problem, "optimum").optimum.loss
        self.running = np.arange(len(engine.plan.lanes))
        """Which of the original lanes the engine still holds."""
        self.recorder = Recorder()
        self.started = time.perf_counter()
        self._backlog: list[tuple[Reading, Array]] = []
        self._results: dict[int, Result] = {}
        self._remedies: dict[int, str | None] = {}

    def run(
        self,
        watch: Watcher | None = None,
        referee: Referee | None = None,
        between_rounds: Callable[[], None] | None = None,
        late_losses: Callable[[Array], Array] | None = None,
    ) -> list[Result]:
        """Run every lane to its end, and return the results in the lanes' order.

        `late_losses` gives f at several points. With it, readings of a lone lane may wait.
        """
        engine, epoch = self.engine, self.engine.plan.rounds_per_epoch
        # A diverging lane overflows until the next reading finds it.
        with np.errstate(all="ignore"):
            engine.set_up()
            while True:
                if engine.rounds % epoch == 0 or engine.rounds == self.last_round:
                    for reading in self._readings(late_losses):
                        self.recorder.add(reading, self.running)
                        if watch is not None:
                            watch(reading)
                        if reading.rounds == engine.rounds and self._end_finished(reading, referee):
                            return [self._results[lane] for lane in sorted(self._results)]
                if between_rounds is not None:
                    between_rounds()
                engine.run_round()

    def _readings(self, late_losses: Callable[[Array], Array] | None) -> list[Reading]:
        """The losses of eight points cost little more than that of one."""
        known = self.engine.on_server(self.optimizer.standing).get("loss")
        if late_losses is None or known is not None:
            return [self._read(known)]
        now = self._clocks({})
        if waits := now.rounds < self.last_round and not is_milestone(now.epochs):
            self._backlog.append((now, self.engine.model()[0].copy()))
            if len(self._backlog) < _READ_TOGETHER:
                return []
        readings = [reading for reading, _ in self._backlog]
        if readings:
            losses = late_losses(np.array([point for _, point in self._backlog]))
            for reading, loss in zip(readings, losses[:, None], strict=True):
                reading.metrics.update(self._with_gap({"loss": loss}))
            self._backlog = []
        return readings if waits else [*readings, self._read(None)]

    def _read(self, known_loss: Array | None) -> Reading:
        """Gradient norm and scores cost more than an epoch, so they wait for a milestone."""
        engine = self.engine
        epochs = engine.rounds / engine.plan.rounds_per_epoch
        growths = engine.problem.read_at.items()
        wanted = {name for name, growth in growths if is_milestone(epochs, growth)}
        if self.budget.until_converged and is_milestone(epochs):
            wanted.update(self.optimizer.judged_by)
        if known_loss is None or self.best_loss is not None:
            metrics = engine.measure(wanted, last=False)
        else:
            metrics = engine.measure(wanted, last=False) if wanted else {}
            metrics["loss"] = known_loss.copy()
        if not engine.rounds and not np.isfinite(metrics["loss"]).all():
            raise InputError("The loss is not finite at the starting point.")
        return self._clocks(self._with_gap(metrics))

    def _clocks(self, metrics: Metrics, more_bytes: int = 0) -> Reading:
        rounds, plan, traffic = self.engine.rounds, self.engine.plan, self.engine.traffic
        up = traffic.up / len(plan.weights) + more_bytes
        down = traffic.down / len(plan.weights) + more_bytes
        spent = rounds / max(self.last_round, 1)
        return Reading(rounds, rounds / plan.rounds_per_epoch, up, down, metrics, spent)

    def _with_gap(self, metrics: Metrics) -> Metrics:
        if self.best_loss is None:
            return metrics
        return {"loss": metrics["loss"], "gap": metrics["loss"] - self.best_loss} | metrics

    @cached_property
    def _first(self) -> dict[str, float]:
        return self.recorder.first.row()

    def _endings(self, reading: Reading) -> Metrics:
        """For each status, the lanes that have it. The first status of a lane counts."""
        budget, first = self.budget, self._first
        # Whatever else an engine reads for its history, all engines judge by the same figures.
        judges = budget.until_converged and is_milestone(reading.epochs)
        now = reading.metrics if judges else {"loss": reading.loss}
        found = self.engine.on_server(lambda state: self.optimizer.endings(state, now, first))
        endings = {"diverged": found.pop("diverged", ~np.isfinite(reading.loss))}
        if budget.target is not None:
            endings["converged"] = reading.metrics["gap"] <= budget.target
            endings["stalled"] = found.get("stalled", endings["diverged"])
        elif budget.until_converged or budget.at_most:
            endings |= self._examined(found, reading.rounds == self.last_round)
        if reading.rounds == self.last_round:
            endings["budget"] = np.ones(len(self.running), bool)
        return endings

    def _examined(self, claims: Metrics, is_last: bool) -> Metrics:
        """An optimizer's claims, of which `converged` stands only on evidence."""
        found = {status: np.zeros(len(self.running), bool) for status in _BY_EVIDENCE}
        claimed = claims.pop("converged", found["converged"].copy())
        ending = claims.get("stalled", found["stalled"]) | (is_last and self.budget.until_converged)
        lanes = np.flatnonzero(claimed | ending)
        for lane, x in zip(lanes, self.engine.model()[lanes] if len(lanes) else (), strict=True):
            finding = self.engine.answering(partial(self._examiner.examine, x, last=ending[lane]))
            if finding.status and (claimed[lane] or finding.status != "stalled"):
                found[finding.status][lane] = True
                self._remedies[self.running[lane]] = finding.remedy
        found["stalled"] |= claims.pop("stalled", False)
        return found | claims

    @cached_property
    def _examiner(self) -> Examiner:
        return Examiner(self.engine.problem, self._first["loss"])

    def _remedy(self, lane: int, status: str) -> str | None:
        if status == "budget" and self.budget.is_fixed:
            return None
        return self._remedies.get(self.running[lane], _REMEDIES.get(status))

    def _end_finished(self, reading: Reading, referee: Referee | None) -> bool:
        """Whether that was the last lane."""
        endings = self._endings(reading)
        if referee is not None:
            converged = endings.get("converged", np.zeros(len(self.running), bool))
            endings["dropped"] = referee(reading, self.running, converged)
        ended = reduce(np.logical_or, endings.values())
        if not ended.any():
            return False
        engine = self.engine
        metrics = self._with_gap(engine.measure({"grad_norm", "scores"}, last=True))
        final = self._clocks(metrics, engine.problem.closing_bytes)
        traces, x = self.recorder.traces(self.running, final), engine.model()
        figures = engine.on_server(self.optimizer.standing) | final.metrics
        for i in np.flatnonzero(ended).tolist():
            status = next(status for status, lanes in endings.items() if lanes[i])
            self._results[self.running[i]] = self._result(
                i,
                final,
                status=status,
                remedy=self._remedy(i, status),
                x=x[i].copy(),
                trace={name: column[:, i].copy() for name, column in traces.items()},
                **{name: _finite(values[i]) for name, values in figures.items()},
            )
        if not ended.all():
            self.running = self.running[~ended]
            engine.keep(np.flatnonzero(~ended))
        return bool(ended.all())

    def _result(self, lane: int, final: Reading, **found: Any) -> Result:
        engine, plan, method = self.engine, self.engine.plan, self.engine.method
        setting = plan.lanes.settings[lane]
        spec = method.spec(setting)
        names = ("method", "compressor", "downlink", "server", "schedule", "hyperparameters")
        options = method.notable({n: own for n, own in setting.items() if n not in NUMBERS})
        found = {name: setting.get(name) for name in NUMBERS} | found
        vectors = 2 * engine.traffic.replies / len(plan.weights)
        return Result(
            **{name: spec[name] for name in names},
            **found,
            options=options,
            about=About({"Method": method.describe(options)}),
            seed=plan.seed,
            **{name: getattr(final, name) for name in CLOCKS},
            bytes_float32=4 * plan.dimension * vectors + 2 * engine.problem.closing_bytes,
            seconds=time.perf_counter() - self.started,
            notes=list(method.notes),
        )


def _finite(value: Array) -> float | None:
    return float(value) if math.isfinite(value) else None
