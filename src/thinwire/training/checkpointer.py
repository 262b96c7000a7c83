"""Keeping a run in its folder: checkpoints on the way, and everything else at the end."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.engines.driver import Driver
from thinwire.errors import InputError, positive_number
from thinwire.ranks import ALONE, Ranks, differences
from thinwire.results import folder, storage
from thinwire.results.report import write_report
from thinwire.results.result import Result, Trial
from thinwire.training.job import Job
from thinwire.training.search import Choice

_SPACING = 20
"""Checkpoints lie at least so many times their own duration apart."""
_HISTORY = "history."
_UPGRADE = (
    " It is from a release that penalised the intercept, and whose default had the adaptive server "
    'step: resume it with `penalise_intercept=True` and, for the default, `server="adaptive"`. If '
    "its summary says that it centred the target, start again with `overwrite=True`."
)


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived, and the checkpoint is written."""

    signal = signal.SIGTERM


class Checkpointer:
    """Claims a folder, and reads its checkpoint under `resume`. Only rank 0 touches the folder."""

    def __init__(
        self,
        out: folder.Folder,
        every: float,
        *,
        resume: bool,
        overwrite: bool,
        ranks: Ranks = ALONE,
        signals: Sequence[int] = (signal.SIGINT, signal.SIGTERM),
    ) -> None:
        if resume and overwrite:
            raise InputError("Give `resume=True` or `overwrite=True`, not both.")
        self.path, self.ranks, self.signals = Path(out), ranks, signals
        self.every = positive_number("The seconds between checkpoints", every, or_zero=True)
        self.saved: dict[str, Array] = {}
        """On rank 0, the checkpoint's arrays, until they are restored."""
        self._stale, self._due, self._signal = overwrite, 0.0, 0
        self._record = ranks.on_leader(lambda: self._open(resume))

    def begin(self, job: Job, settings: dict[str, Any]) -> Choice | None:
        """The choice of the run that is resumed, unless that had other settings."""
        self.settings = settings
        if (record := self._record) is None:
            return None
        saved = record["settings"]
        if record["format"] == 1:
            usual, server = job.method.spec()["hyperparameters"], job.method.server
            usual |= {name: getattr(type(server), name) for name in server.options()}
            saved = folder.settings_from_1(saved, settings, usual)
        if changes := differences(saved, settings, "was {}, and is {}"):
            upgrade = _UPGRADE if record["format"] == 1 and job.problem.linear else ""
            raise InputError(f"{self.path} holds a different run: {changes}.{upgrade}")
        setting = {name: own for name, own in record["setting"].items() if own is not None}
        trials = tuple(Trial(*trial) for trial in record["trials"])
        return Choice(setting, record["step_rule"], record["bytes_tuning"], trials)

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
                rounds = driver.engine.rounds
                raise stop(f"Saved after round {rounds:,}. Continue with `resume=True`.")

        if self._record is not None:
            self._restore(driver, self._record["format"])
        with self._noting_signals():
            yield between_rounds
            self._save(driver, choice)

    def finish(self, result: Result, job: Job) -> Result:
        def write() -> None:
            folder.save_run(self.path, result, job.problem, self.settings | vars(job.budget))
            write_report(self.path, {result.method: [result]}, printable=False)

        result = job.with_bound(result)
        self.ranks.on_leader(write)
        return result

    def _open(self, resume: bool) -> dict[str, Any] | None:
        folder.claim(self.path, overwrite=resume or self._stale, hint="`resume=True` or ")
        if not (resume and any((self.path / name).exists() for name in folder.FILES)):
            return None
        self.saved, record = folder.read_checkpoint(self.path)
        return record

    def _restore(self, driver: Driver, format: int) -> None:
        shares: list[dict[str, Array]] = [{} for _ in range(self.ranks.size)]
        for name, array in self.saved.items():
            rank, _, key = name.partition(".")
            shares[int(rank)][key] = array
        saved, engine = self.ranks.deal(shares), driver.engine
        self.saved.clear()
        if format == 1:
            engine.set_up()
            nbytes = engine.method.downlink.compressor.nbytes(engine.plan.dimension)
            saved = engine.snapshot() | folder.state_from_1(saved, nbytes)
        engine.restore(saved)
        if engine.rounds > driver.last_round:
            done = f"{engine.rounds:,} rounds, more than the budget of {driver.last_round:,}"
            raise InputError(f"The run in {self.path} has already made {done}.")
        order = saved["columns"].tobytes().decode().split()
        driver.recorder.restore({name: saved[_HISTORY + name] for name in order})

    def _save(self, driver: Driver, choice: Choice) -> None:
        def write() -> None:
            arrays = {f"{r}.{name}": own[name] for r, own in enumerate(each) for name in own}
            record = vars(choice) | {"settings": self.settings}
            storage.write_arrays(self.path / folder.CHECKPOINT, arrays, record)
            for name in set(folder.FILES) - {folder.CHECKPOINT} if self._stale else ():
                (self.path / name).unlink(missing_ok=True)

        started = time.monotonic()
        history = driver.recorder.traces(driver.running)
        state = driver.engine.snapshot() | {_HISTORY + n: own[:, 0] for n, own in history.items()}
        columns = np.frombuffer(" ".join(history).encode(), np.uint8)
        each = self.ranks.collect(state | {"columns": columns})
        self.ranks.on_leader(write)
        self._stale, took = False, time.monotonic() - started
        self._due = started + took + (max(self.every, _SPACING * took) if self.every else 0)

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        """A round is never cut in half, unless a second signal insists."""

        def note(number: int, _: object) -> None:
            if self._signal == signal.SIGINT == number:
                raise KeyboardInterrupt
            self._signal = number

        numbers = self.signals if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
