"""The driver: runs an engine epoch by epoch, measures each lane, and ends it when it is done."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.engines.budget import TOLERANCE, Budget
from thinwire.engines.simulator import Simulator
from thinwire.errors import InputError
from thinwire.results.history import Reading, Recorder, is_milestone
from thinwire.results.result import Result, Status

BLOW_UP = 1e6
"""A lane has diverged once its loss is this many times its first loss (or 1), or not finite."""

_READ_TOGETHER = 8

Watcher = Callable[[Reading], None]
Referee = Callable[[Reading, Array, Array], Array]
"""Given a reading, its lanes and which of them have converged, it says which to drop."""


class Driver:
    """Measurements are the experimenter's, not the method's: they cost no bytes."""

    def __init__(self, engine: Simulator, budget: Budget, *, gap: bool = False) -> None:
        self.engine = engine
        self.budget = budget
        self.last_round = budget.last_round(engine.plan.rounds_per_epoch)
        wanted = gap or budget.target is not None
        self.best_loss = engine.problem.optimum.loss if wanted else None
        self.running = np.arange(len(engine.plan.lanes))
        """Which of the original lanes the engine still holds."""
        self.recorder = Recorder()
        self.started = time.perf_counter()
        self._backlog: list[tuple[Reading, Array]] = []
        self._results: dict[int, Result] = {}

    def run(
        self,
        watch: Watcher | None = None,
        referee: Referee | None = None,
        between_rounds: Callable[[], None] | None = None,
        *,
        patient: bool = False,
    ) -> list[Result]:
        """Run every lane to its end, and return the results in the lanes' order.

        If `patient`, nobody needs a reading as soon as its epoch has ended.
        """
        engine, epoch = self.engine, self.engine.plan.rounds_per_epoch
        undecided = self.budget.is_fixed and self.budget.target is None
        patient = (
            patient and undecided and engine.problem.lanes_are_cheap and len(self.running) == 1
        )
        # A diverging lane overflows until the next reading finds it.
        with np.errstate(all="ignore"):
            while True:
                if engine.rounds % epoch == 0 or engine.rounds == self.last_round:
                    for reading in self._readings(patient):
                        self.recorder.add(reading, self.running)
                        if watch is not None:
                            watch(reading)
                        if reading.rounds == engine.rounds and self._end_finished(reading, referee):
                            return [self._results[lane] for lane in sorted(self._results)]
                if between_rounds is not None:
                    between_rounds()
                engine.run_round()

    def _readings(self, patient: bool) -> list[Reading]:
        """The losses of eight points cost little more than that of one, so they may wait."""
        now, x = self._clocks({}), self.engine.x
        if waits := patient and now.rounds < self.last_round and not is_milestone(now.epochs):
            self._backlog.append((now, x[0].copy()))
            if len(self._backlog) < _READ_TOGETHER:
                return []
        readings = [reading for reading, _ in self._backlog]
        if readings:
            losses = self.engine.problem.loss(np.array([point for _, point in self._backlog]))
            for reading, loss in zip(readings, losses[:, None], strict=True):
                reading.metrics.update(self._errors(loss))
            self._backlog = []
        return readings if waits else [*readings, self._read(x)]

    def _read(self, x: Array, *, last: bool = False) -> Reading:
        engine = self.engine
        epochs = engine.rounds / engine.plan.rounds_per_epoch
        metrics = engine.measured(lambda: self._measure(x, epochs, last))
        if not engine.rounds and not np.isfinite(metrics["loss"]).all():
            raise InputError("The loss is not finite at the starting point.")
        return self._clocks(metrics, engine.problem.closing_bytes * last)

    def _clocks(self, metrics: dict[str, Array], more_bytes: int = 0) -> Reading:
        rounds, plan, traffic = self.engine.rounds, self.engine.plan, self.engine.traffic
        up, down = (sent / len(plan.weights) + more_bytes for sent in (traffic.up, traffic.down))
        return Reading(
            rounds,
            rounds / plan.rounds_per_epoch,
            up,
            down,
            metrics,
            rounds / max(self.last_round, 1),
        )

    def _errors(self, loss: Array) -> dict[str, Array]:
        return {"loss": loss} | ({} if self.best_loss is None else {"gap": loss - self.best_loss})

    def _measure(self, x: Array, epochs: float, last: bool) -> dict[str, Array]:
        """Gradient norm and accuracy cost more than an epoch, so they wait for a milestone."""
        problem = self.engine.problem
        # The gradient comes first: a problem may learn its loss on the way.
        gradient = problem.gradient(x) if last or self._wants_gradient(epochs) else None
        metrics = self._errors(problem.loss(x))
        if gradient is not None:
            metrics["grad_norm"] = np.linalg.norm(gradient, axis=1)
        return metrics | problem.scores(x) if last or is_milestone(epochs) else metrics

    def _wants_gradient(self, epochs: float) -> bool:
        problem, decides = self.engine.problem, not self.engine.method.tunes_itself
        if self.budget.until_stationary and decides and not problem.costly:
            return True
        return problem.gradient_growth is not None and is_milestone(epochs, problem.gradient_growth)

    def _converged(self, reading: Reading) -> Array:
        if self.budget.target is not None:
            return reading.metrics["gap"] <= self.budget.target
        if not self.budget.until_stationary:
            return np.zeros(len(self.running), bool)
        if self.engine.method.tunes_itself:
            return self.engine.tuned("settled") > 0
        norms = reading.metrics.get("grad_norm", np.full(len(self.running), np.inf))
        return norms <= TOLERANCE * self.recorder.first.metrics["grad_norm"][0]

    def _end_finished(self, reading: Reading, referee: Referee | None) -> bool:
        """Whether that was the last lane."""
        healthy = reading.loss <= BLOW_UP * max(abs(self.recorder.first.loss[0]), 1.0)
        if self.engine.method.tunes_itself:  # It finds its way back from any finite loss.
            healthy = np.isfinite(reading.loss)
        converged, spent = self._converged(reading), reading.rounds == self.last_round
        going = healthy & ~converged & (not spent)
        if referee is not None:
            going &= ~referee(reading, self.running, converged)
        if going.all():
            return False
        x = self.engine.final_x()
        final = self._read(x, last=True)
        traces = self.recorder.traces(self.running, final)
        for i in np.flatnonzero(~going).tolist():
            status: Status = "converged" if converged[i] else "budget" if spent else "dropped"
            trace = {name: column[:, i].copy() for name, column in traces.items()}
            result = self._result(i, status if healthy[i] else "diverged", final, x[i], trace)
            self._results[self.running[i]] = result
        if going.any():
            self.running = self.running[going]
            self.engine.keep(np.flatnonzero(going))
        return not going.any()

    def _result(
        self, i: int, status: Status, final: Reading, x: Array, trace: dict[str, Array]
    ) -> Result:
        engine, plan = self.engine, self.engine.plan
        measured: dict[str, Any] = {
            name: _finite(values[i]) for name, values in final.metrics.items()
        }
        numbers = dict(vars(plan.lanes.settings[i]))
        if engine.method.tunes_itself:
            numbers |= {name: _finite(engine.tuned(name)[i]) for name in ("step", "momentum")}
        return Result(
            status=status,
            **engine.method.names(),
            seed=plan.seed,
            **numbers,
            rounds=final.rounds,
            epochs=final.epochs,
            bytes_up=final.bytes_up,
            bytes_down=final.bytes_down,
            bytes_float32=2 * 4 * plan.dimension * engine.traffic.replies / len(plan.weights)
            + 2 * engine.problem.closing_bytes,
            seconds=time.perf_counter() - self.started,
            x=x.copy(),
            trace=trace,
            **measured,
        )


def _finite(value: Array) -> float | None:
    return float(value) if math.isfinite(value) else None
