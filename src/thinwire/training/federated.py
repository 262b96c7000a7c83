"""Founding a federation, or taking one up again, and training on it like any other run."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from thinwire.engines.federation.config import Consortium, FederationConfig
from thinwire.engines.federation.engine import Aggregator, SiteRegistry
from thinwire.engines.federation.protocol import Transport
from thinwire.errors import InputError, whole_number
from thinwire.results import folder
from thinwire.results.result import Result
from thinwire.training.checkpointer import Checkpointer
from thinwire.training.job import Job
from thinwire.training.runs import train


def federate(
    options: Mapping[str, Any],
    transport: Transport,
    out: Path,
    *,
    sites: int,
    resume: bool = False,
    overwrite: bool = False,
) -> Result:
    """Train once so many `sites` are there. A checkpoint is written in every round."""
    registry = SiteRegistry(transport, FederationConfig(options))
    checkpointer = Checkpointer(out, 0, resume=resume, overwrite=overwrite, signals=())
    if checkpointer.saved:
        consortium = _as_saved(registry, checkpointer.saved, out)
    else:
        consortium = found(registry, whole_number("The number of sites", sites))
    return train(job_of(consortium, registry), consortium.config.setting, checkpointer)


def found(registry: SiteRegistry, least: int) -> Consortium:
    """Agree on the columns, the scaling and the penalty, from the sites' summaries."""
    answers = registry.survey({"kind": "describe"}, _as_summary, lambda got: len(got) >= least)
    summaries = dict(sorted(answers.items()))
    schema = registry.config.preparation.agree(list(summaries.values()))
    rows = [summary["rows"] for summary in summaries.values()]
    config = replace(registry.config, schema=schema.to_json(), rows=sum(rows), largest=max(rows))
    registry.configure(config)
    members = {
        site: {"number": number, "rows": own["rows"], "notes": own["notes"], "active": True}
        for number, (site, own) in enumerate(summaries.items())
    }
    return Consortium(config, members)


def job_of(consortium: Consortium, registry: SiteRegistry) -> Job:
    config = consortium.config
    method = config.fitted(consortium)
    engine = partial(Aggregator, registry=registry)
    return Job(consortium, method, config.budget, config.preparation.seed, engine=engine)


def _as_saved(registry: SiteRegistry, saved: Mapping[str, Any], out: Path) -> Consortium:
    if "0.consortium" not in saved:
        raise InputError(
            f"{out / folder.CHECKPOINT} is not that of a federation of this release. Finish the "
            "run with the release that began it, or start again with `overwrite=True`."
        )
    record = json.loads(saved["0.consortium"].tobytes())
    registry.configure(FederationConfig(**record["config"] | {"options": registry.config.options}))
    return Consortium(registry.config, record["members"])


def _as_summary(answer: Any) -> Any:
    whole_number("Its rows", answer["rows"])
    labelled = {"text", "fractional", "values"} <= set(answer["labels"])
    if not labelled or {"columns", "width"}.isdisjoint(answer):
        raise InputError("it is no summary")
    return answer | {"notes": [str(note) for note in answer["notes"]]}
