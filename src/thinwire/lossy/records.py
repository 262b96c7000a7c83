"""A federation's checkpoint and its final run folder."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from thinwire.amounts import count
from thinwire.arrays import Array
from thinwire.engines.driver import BLOW_UP
from thinwire.lossy.charter import Charter
from thinwire.lossy.hub import Hub
from thinwire.problems.scores import pooled_scores
from thinwire.results import folder, storage
from thinwire.results.history import CLOCKS, Reading, Recorder
from thinwire.results.report import write_report
from thinwire.results.result import About, Result, Status

_LANE = np.zeros(1, int)
_MEMBER = ("rows", "tag", "active", "loss")


def status(hub: Hub, recorder: Recorder) -> Status:
    if hub.method.tunes_itself:
        return "converged" if hub.server.state["step"]["settled"].item() else "budget"
    worst = max((own.loss for own in hub.members.values() if own.active), default=0.0)
    return "diverged" if recorder and worst > BLOW_UP * max(recorder.first.loss[0], 1) else "budget"


def checkpoint(path: Path, hub: Hub, recorder: Recorder, sent: Array) -> None:
    history = recorder.traces(_LANE) if recorder else {}
    arrays = hub.snapshot() | {name: own[:, 0] for name, own in history.items()}
    record = {
        "settings": _settings(hub.charter),
        "charter": json.loads(hub.charter.text),
        "round": hub.round,
        "members": {
            site: {name: getattr(own, name) for name in _MEMBER}
            for site, own in hub.members.items()
        },
    }
    storage.write_arrays(
        path / folder.CHECKPOINT, arrays | {"sent": sent, "weights": hub.plan.weights}, record
    )


def restore(path: Path, asked: Charter, recorder: Recorder, sent: Array) -> Hub:
    arrays, record = folder.read_checkpoint(path, _settings(asked))
    hub = Hub(replace(Charter(**record["charter"]), options=asked.options))
    hub.feed.version, hub.plan = record["round"], replace(hub.plan, weights=arrays["weights"])
    for site, saved in record["members"].items():
        vars(hub.admit(site, saved["rows"])).update(saved)
    for part in hub.server.state.values():  # At the start, the model and its copy are one array.
        part.update({name: array.copy() for name, array in part.items()})
    for name, array in (hub.snapshot() | {"sent": sent}).items():
        array[...] = arrays[name]
    if "loss" in arrays:
        recorder.restore({name: arrays[name] for name in (*CLOCKS, "loss")})
    return hub


def finish(
    path: Path,
    hub: Hub,
    recorder: Recorder,
    sent: Array,
    answers: Mapping[str, Any],
    seconds: float,
) -> Result:
    """`answers` holds each site's loss and tallies at the final model."""
    charter, method, plan = hub.charter, hub.method, hub.plan
    weights = {site: w for site, w in zip(hub.members, hub.weights, strict=True) if w}
    loss = sum(
        w * answers[site]["loss"] if site in answers else math.nan for site, w in weights.items()
    )
    scores = pooled_scores([answers[site]["tallies"] for site in weights if site in answers])
    metrics = {"loss": np.array([loss]), **scores}
    up, down = (sent / len(hub.members)).tolist()
    final = Reading(hub.round, hub.round / plan.rounds_per_epoch, up, down, metrics)
    notes = [
        f"{site!r} was evicted, and its rows do not count"
        for site in hub.members
        if site not in weights
    ]
    notes += [f"{site!r} did not score the final model" for site in weights if site not in answers]
    rows = sum(hub.members[site].rows for site in weights)
    facts = {
        "Data": f"{count(rows, 'row')} at {count(len(weights), 'site')}",
        "Model": f"{charter.outline.schema.model}, {count(plan.dimension, 'weight')}",
        "Method": method.describe(),
    }
    x = hub.server.model(plan)[0]
    figures: dict[str, Any] = {n: v if math.isfinite(v) else None for n, v in final.row().items()}
    result = Result(
        status=status(hub, recorder),
        **method.names(),
        seed=plan.seed,
        **vars(plan.lanes.settings[0]),
        step_rule="adaptive" if method.tunes_itself else "given",
        **figures,
        bytes_float32=2.0 * 4 * plan.dimension * hub.round,
        seconds=seconds,
        sites={site: own for site in weights if (own := _held_out(answers.get(site)))} or None,
        notes=[*charter.outline.schema.notes, *notes],
        x=x,
        trace={name: own[:, 0] for name, own in recorder.traces(_LANE, final).items()},
        about=About(facts),
        model=charter.outline.model(x),
    )
    folder.save_run(path, result, charter.outline, charter.options)
    write_report(path, {method.name: [result]}, printable=False)
    return result


def _held_out(answer: Any) -> dict[str, float | None]:
    for name, tally in answer["tallies"].items() if answer else ():
        if name.startswith("test"):
            score = pooled_scores([{name: tally}])[name].item()
            return {"test_rows": tally["rows"], name: score if math.isfinite(score) else None}
    return {}


def _settings(charter: Charter) -> dict[str, Any]:
    grows = not charter.method.schedule.needs_budget
    return {name: value for name, value in charter.options.items() if name != "rounds" or not grows}
