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
from thinwire.results.history import Reading, Recorder
from thinwire.results.result import Result, Status

BLOW_UP = 1e6
"""A lane has diverged once its loss is this many times its first loss (or 1), or not finite."""

_DETAIL_GROWTH = 1.1
"""Gradient norm and accuracy cost more than an epoch, so they are read at growing intervals."""

Watcher = Callable[[Reading], None]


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
        self._results: dict[int, Result] = {}
        self._recorder = Recorder()
        self._next_detail = 0.0
        self._started = time.perf_counter()

    def run(self, watch: Watcher | None = None) -> list[Result]:
        """Run every lane to its end, and return the results in the lanes' order."""
        engine, epoch = self.engine, self.engine.plan.rounds_per_epoch
        # A diverging lane overflows until the next reading finds it.
        with np.errstate(all="ignore"):
            first = reading = self._read()
            if not np.isfinite(first.metrics["loss"]).all():
                raise InputError("The loss is not finite at the starting point.")
            while True:
                self._recorder.add(reading, self.running)
                if watch is not None:
                    watch(reading)
                self._end_finished(reading, first)
                if not len(self.running):
                    return [self._results[lane] for lane in sorted(self._results)]
                for _ in range(min(epoch, self.last_round - engine.rounds)):
                    engine.run_round()
                reading = self._read()

    def _read(self, *, in_detail: bool = False) -> Reading:
        engine, problem = self.engine, self.engine.problem
        metrics = {"loss": problem.loss(engine.x)}
        if self.best_loss is not None:
            metrics["gap"] = metrics["loss"] - self.best_loss
        if engine.rounds >= self._next_detail or engine.rounds == self.last_round:
            in_detail, self._next_detail = True, _DETAIL_GROWTH * engine.rounds
        if in_detail or self.budget.until_stationary:
            metrics["grad_norm"] = np.linalg.norm(problem.gradient(engine.x), axis=1)
        if in_detail:
            metrics |= problem.scores(engine.x)
        clients = len(problem.sizes)
        return Reading(
            rounds=engine.rounds,
            epochs=engine.rounds / engine.plan.rounds_per_epoch,
            bytes_up=engine.traffic.up / clients,
            bytes_down=engine.traffic.down / clients,
            spent=engine.rounds / max(self.last_round, 1),
            metrics=metrics,
            in_detail=in_detail,
        )

    def _end_finished(self, reading: Reading, first: Reading) -> None:
        metrics = reading.metrics
        healthy = metrics["loss"] <= BLOW_UP * max(abs(first.metrics["loss"][0]), 1.0)
        if self.budget.target is not None:
            converged = metrics["gap"] <= self.budget.target
        elif self.budget.until_stationary:
            converged = metrics["grad_norm"] <= TOLERANCE * first.metrics["grad_norm"][0]
        else:
            converged = np.zeros(len(healthy), bool)
        going = healthy & ~converged
        if reading.rounds == self.last_round:
            going[:] = False
        if going.all():
            return
        final = reading if reading.in_detail else self._read(in_detail=True)
        traces = self._recorder.traces(final, self.running)
        for i in np.flatnonzero(~going).tolist():
            status: Status = "converged" if converged[i] else "budget"
            trace = {name: column[:, i].copy() for name, column in traces.items()}
            result = self._result(i, status if healthy[i] else "diverged", final, trace)
            self._results[self.running[i]] = result
        self.running = self.running[going]
        self.engine.keep(np.flatnonzero(going))

    def _result(self, i: int, status: Status, final: Reading, trace: dict[str, Array]) -> Result:
        engine, plan = self.engine, self.engine.plan
        measured: dict[str, Any] = {
            name: _finite(values[i]) for name, values in final.metrics.items()
        }
        return Result(
            status=status,
            method=engine.method.name,
            compressor=str(engine.method.compressor),
            downlink=str(engine.method.downlink),
            server=str(engine.method.server),
            schedule=str(engine.method.schedule),
            seed=plan.seed,
            **vars(plan.lanes.settings[i]),
            rounds=final.rounds,
            epochs=final.epochs,
            bytes_up=final.bytes_up,
            bytes_down=final.bytes_down,
            bytes_float32=2 * 4 * plan.dimension * engine.traffic.replies / len(plan.weights),
            seconds=time.perf_counter() - self._started,
            x=engine.x[i].copy(),
            trace=trace,
            **measured,
        )


def _finite(value: Array) -> float | None:
    return float(value) if math.isfinite(value) else None
