"""Keeping a run in its folder: checkpoints on the way, and everything else at the end."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.engines.driver import Driver
from thinwire.errors import InputError, positive_number
from thinwire.methods.lanes import Setting
from thinwire.methods.schedules import ByEpoch
from thinwire.results import folder, storage
from thinwire.results.report import write_report
from thinwire.results.result import Result, Trial
from thinwire.tuning.job import Job
from thinwire.tuning.outcome import with_bound
from thinwire.tuning.search import Choice

_PATIENCE = 20
"""Checkpoints lie at least so many times their own duration apart."""
_HISTORY = "history."


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived, and the checkpoint is written."""

    signal = signal.SIGTERM


def settings_of(job: Job, asked: Mapping[str, object]) -> dict[str, Any]:
    """All that must be the same for a run to be resumed. The budget may grow."""
    method = job.method
    parts = {name: part for name, part in vars(method).items() if name not in ("given", "usual")}
    given = (
        {"method": parts.pop("name")}
        | parts
        | method.options()
        | {"seed": job.seed, "ranks": job.ranks.size if job.ranks.size > 1 else None, **asked}
    )
    if method.schedule.needs_budget or asked.get("iterate") == "drawn":
        given["budget in rounds"] = job.last_round
    if isinstance(method.schedule, ByEpoch):
        given["schedule"] = [f"{method.schedule.factor(epoch):.6g}" for epoch in (0, 1)]
    plain = {name: _plain(value) for name, value in given.items() if value is not None}
    return job.problem.identity() | plain


class Keeper:
    """With several ranks, only rank 0 touches the folder."""

    def __init__(
        self,
        out: folder.Folder,
        job: Job,
        settings: dict[str, Any],
        every: float,
        *,
        resume: bool,
        overwrite: bool,
    ) -> None:
        if resume and overwrite:
            raise InputError("Give --resume or --overwrite, not both.")
        self.path, self.ranks, self.settings = Path(out), job.ranks, settings
        self.every = positive_number("The seconds between checkpoints", every, or_zero=True)
        self._saved: dict[str, Array] = {}
        self._stale = overwrite
        self._due = 0.0
        self._signal = 0
        self.choice: Choice | None = None
        """That of the run which is being resumed."""
        if record := self.ranks.on_leader(lambda: self._open(resume)):
            trials = tuple(Trial(*trial) for trial in record["trials"])
            self.choice = Choice(
                Setting(**record["setting"]), record["step_rule"], record["bytes_tuning"], trials
            )

    @contextmanager
    def guarding(self, driver: Driver, choice: Choice) -> Iterator[Callable[[], None]]:
        """Take up where the checkpoint ends. Yields what the driver calls between rounds."""

        def between_rounds() -> None:
            due = self.ranks.leads and time.monotonic() >= self._due
            signalled, due = self.ranks.total(np.array([self._signal, due]))
            if signalled or due:
                self._save(driver, choice)
            if signalled:
                stop = KeyboardInterrupt if self._signal == signal.SIGINT else Terminated
                raise stop(f"Saved after round {driver.engine.rounds:,}. Continue with --resume.")

        if self.choice:
            self._restore(driver)
        with self._noting_signals():
            yield between_rounds
            self._save(driver, choice)

    def finish(self, result: Result, job: Job) -> Result:
        def write() -> None:
            folder.save_run(self.path, result, job.problem, self.settings | vars(job.budget))
            write_report(self.path, {result.method: [result]}, printable=False)

        result = with_bound(result, job)
        self.ranks.on_leader(write)
        return result

    def _open(self, resume: bool) -> dict[str, Any] | None:
        folder.claim(self.path, overwrite=resume or self._stale, hint="--resume or ")
        if not (resume and any((self.path / name).exists() for name in folder.FILES)):
            return None
        self._saved, record = folder.read_checkpoint(self.path, self.settings)
        return record

    def _restore(self, driver: Driver) -> None:
        shares: list[dict[str, Array]] = [{} for _ in range(self.ranks.size)]
        for name, array in self._saved.items():
            rank, _, key = name.partition(".")
            shares[int(rank)][key] = array
        saved, self._saved = self.ranks.deal(shares), {}
        driver.engine.restore(saved)
        if driver.engine.rounds > driver.last_round:
            done = f"{driver.engine.rounds:,} rounds, more than the budget of {driver.last_round:,}"
            raise InputError(f"The run in {self.path} has already made {done}.")
        order = saved["columns"].tobytes().decode().split()
        driver.recorder.restore({name: saved[_HISTORY + name] for name in order})

    def _save(self, driver: Driver, choice: Choice) -> None:
        def write() -> None:
            arrays = {f"{r}.{name}": own[name] for r, own in enumerate(each) for name in own}
            record = vars(choice) | {"setting": vars(choice.setting), "settings": self.settings}
            storage.write_arrays(self.path / folder.CHECKPOINT, arrays, record)
            for name in set(folder.FILES) - {folder.CHECKPOINT} if self._stale else ():
                (self.path / name).unlink(missing_ok=True)

        started = time.monotonic()
        history = driver.recorder.traces(driver.running)
        state = driver.engine.snapshot() | {_HISTORY + n: own[:, 0] for n, own in history.items()}
        each = self.ranks.collect(
            state | {"columns": np.frombuffer(" ".join(history).encode(), np.uint8)}
        )
        self.ranks.on_leader(write)
        self._stale, took = False, time.monotonic() - started
        self._due = started + took + (self.every and max(self.every, _PATIENCE * took))

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        """A round is never cut in half, unless a second signal insists."""

        def note(number: int, _: object) -> None:
            if self._signal == signal.SIGINT == number:
                raise KeyboardInterrupt
            self._signal = number

        on_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
        earlier = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _plain(value: object) -> object:
    if isinstance(value, bool | int | float | str):
        return value
    return getattr(value, "__qualname__", None) or str(value)
