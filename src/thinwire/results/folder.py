"""Run folders, of this format and of format 1. Opening one runs no code that it names."""

import json
import math
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.data.schema import Schema
from thinwire.errors import InputError, StorageError
from thinwire.problems.base import Shape
from thinwire.problems.linear.predictor import Predictor
from thinwire.results import storage
from thinwire.results.result import About, Result, Trial
from thinwire.results.storage import as_csv

Folder: TypeAlias = str | PathLike[str]

RECORD, HISTORY, MODEL = "run.json", "history.csv", "model.safetensors"
CHECKPOINT, COEFFICIENTS, REPORT = "checkpoint.safetensors", "coefficients.csv", "report.html"
FILES = (RECORD, HISTORY, MODEL, CHECKPOINT, COEFFICIENTS, REPORT)
MEMBERS = "[0-9][0-9]-*-seed-[0-9]*/"
"""The names of the folders that a comparison makes for its runs."""


def check_free(path: Path, hint: str = "") -> None:
    if any((path / name).exists() for name in FILES):
        raise InputError(
            f"{path} already holds a run. Choose another folder, or give {hint}`overwrite=True`."
        )


def claim(folder: Folder, *, overwrite: bool, hint: str = "") -> Path:
    """Make the folder, so that a fault shows before the work and not after it."""
    path = Path(folder)
    if not overwrite:
        check_free(path, hint)
    probe = path / ".probe"
    try:
        path.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise StorageError(f"Cannot write to {path}: {error.strerror}.") from None
    return path


def claim_for_many(folder: Folder, *, overwrite: bool) -> Path:
    for member in () if overwrite else Path(folder).glob(MEMBERS):
        check_free(member)
    return claim(folder, overwrite=overwrite)


def save_run(path: Path, result: Result, problem: Shape, settings: Mapping[str, Any]) -> None:
    """run.json comes last, so a folder that has one is whole."""
    storage.write_arrays(path / MODEL, *problem.saved(result.x))
    rows = zip(*(column.tolist() for column in result.trace.values()), strict=True)
    cells = (["" if math.isnan(value) else value for value in row] for row in rows)
    storage.write_text(path / HISTORY, as_csv([list(result.trace), *cells]))
    if isinstance(result.model, Predictor):
        storage.write_text(path / COEFFICIENTS, as_csv(result.model.coefficient_rows()))
    record = {
        "format": storage.FORMAT,
        "settings": settings,
        "summary": result.summary(),
        "about": result.about._asdict(),
        "trials": [trial._asdict() for trial in result.trials],
    }
    storage.write_text(path / RECORD, json.dumps(record, indent=1, allow_nan=False) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    if not (path / RECORD).exists():
        unfinished = " Finish it with `resume=True`." if (path / CHECKPOINT).exists() else ""
        raise InputError(f"{path} holds no finished run.{unfinished}")
    with storage.reading(path / RECORD):
        return storage.checked_format(json.loads((path / RECORD).read_bytes()), path / RECORD)


def read_checkpoint(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    if (path / RECORD).exists():
        read_record(path)  # A newer release's files must not be written over.
    if not (path / CHECKPOINT).exists():
        raise InputError(f"{path} holds a finished run with no checkpoint, so it cannot go on.")
    return storage.read_arrays(path / CHECKPOINT)


def open_run(folder: Folder) -> Result:
    """A saved run. The `model` of a network is its state dict, as NumPy arrays."""
    path = Path(folder)
    record = read_record(path)
    arrays, model = storage.read_arrays(path / MODEL)
    x = np.concatenate([arrays[name].ravel() for name in model["x"]])
    with storage.reading(path / HISTORY):
        trace = _read_history(path / HISTORY)
    with storage.reading(path / RECORD):
        summary = {name: own for name, own in record["summary"].items() if name != "link_seconds"}
        return Result(
            **(summary_from_1(summary) if record["format"] == 1 else summary),
            x=x,
            trace=trace,
            trials=[Trial(**trial) for trial in record["trials"]],
            about=About(**record["about"]),
            model=Predictor(Schema.from_json(model["schema"]), x) if "schema" in model else arrays,
        )


def open_runs(folder: Folder) -> list[Result]:
    """The run in a folder, or else those in the folders just below it."""
    path = Path(folder)
    below = [] if (path / RECORD).exists() else sorted(path.glob(f"*/{RECORD}"))
    return [open_run(record.parent) for record in below] or [open_run(path)]


def _read_history(path: Path) -> dict[str, Array]:
    header, *lines = path.read_text("utf-8").splitlines()
    rows = np.array([[float(cell or "nan") for cell in line.split(",")] for line in lines])
    trace = dict(zip(header.split(","), rows.T, strict=True))
    return trace | {"rounds": trace["rounds"].astype(np.int64)}


_NUMBERS = ("step", "local_step", "momentum", "alpha")
_LEFT_OUT_IF_UNSET = ("participation", "probability", "noise")
_ARRAYS = {
    r"clients\.downlink\.": "shared.",
    r"clients\.announced\.server_": "shared.",
    r"server\.model\.": "server.downlink.",
    r"server\.step\.": "server.server.",
    r"(clients|server)\.report\.": r"\1.loss.",
}


def summary_from_1(summary: dict[str, Any]) -> dict[str, Any]:
    """It had no hyperparameters but four numbers. Those that a run found by itself are none."""
    names = ("alpha",) if summary["step_rule"] == "adaptive" else _NUMBERS
    return summary | {"hyperparameters": {n: summary[n] for n in names if summary[n] is not None}}


def settings_from_1(
    saved: Mapping[str, Any], asked: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """They were flat. What they did not record is taken to be as in `defaults`, the method's."""
    numbers = {name: value for name, value in defaults.items() if name not in _LEFT_OUT_IF_UNSET}
    recorded = {n: v for n, v in saved.items() if n not in asked and n not in ("once", "tied")}
    settings = {name: value for name, value in saved.items() if name in asked}
    if settings["schedule"].startswith("["):
        recorded["factors"], settings["schedule"] = settings["schedule"], "custom"
    return settings | {"hyperparameters": numbers | {"weight_decay": 0.0} | recorded}


def state_from_1(saved: Mapping[str, Array], broadcast_bytes: int) -> dict[str, Array]:
    """One rank's arrays under today's names. Those that it lacked keep their first values."""
    state = {"missed": (saved["counts"][0] - saved["known"]) * broadcast_bytes}
    for name, array in saved.items():
        for old, new in _ARRAYS.items():
            name = re.sub(f"^{old}", new, name)
        state[name] = array
    return state
