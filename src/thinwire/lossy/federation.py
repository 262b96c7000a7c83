"""The server of a federation: it founds it, runs its rounds, and leaves an ordinary run folder."""

import math
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from thinwire.errors import InputError, whole_number
from thinwire.lossy import records
from thinwire.lossy.charter import Charter
from thinwire.lossy.hub import Hub
from thinwire.lossy.letters import LOG, Letter
from thinwire.lossy.office import MOST_IDLE, Office, Post, answer_of
from thinwire.methods.frame import pooled
from thinwire.problems.scores import pooled_scores
from thinwire.results import folder
from thinwire.results.history import Reading, Recorder
from thinwire.results.result import Result


class Federation:
    def __init__(
        self,
        options: Mapping[str, Any],
        post: Post,
        out: Path,
        *,
        sites: int,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.office, self.out = Office(post, Charter(options)), out
        self.recorder = Recorder()
        self.sent = np.zeros(2)
        """The payloads' bytes, up and down, summed over sites."""
        self._started = time.perf_counter()
        folder.claim(out, overwrite=resume or overwrite, hint="resume or ")
        if resume and any((out / name).exists() for name in folder.FILES):
            self.hub = records.restore(out, self.office.charter, self.recorder, self.sent)
            self.office.charter = self.hub.charter
        else:
            self.hub = self._found(whole_number("The number of sites", sites))

    def run(self) -> Result:
        hub, idle = self.hub, 0
        while hub.round < hub.charter.rounds and records.status(hub, self.recorder) == "budget":
            idle = 0 if self.exchange() else idle + 1
            if not idle:
                records.checkpoint(self.out, hub, self.recorder, self.sent)
            elif idle == MOST_IDLE:
                raise InputError("No usable reply comes any more. Resume once the sites are back.")
        model = hub.server.model(hub.plan).tobytes()
        scores = self.office.survey("score", _as_scores, self._active, attempts=5, model=model)
        seconds = time.perf_counter() - self._started
        return records.finish(self.out, hub, self.recorder, self.sent, scores, seconds)

    def exchange(self) -> bool:
        """One trip to the sites and back. Whether it ended in a step."""
        self.office.deliver(self._letters(), self._take)
        if stepped := self.hub.close():
            self._record()
        return stepped

    def _letters(self) -> dict[int, Letter]:
        hub, office, letters = self.hub, self.office, {}
        for site in office.behind & set(hub.members):
            hub.members[site].version = None
        office.behind.clear()
        for node in office.post.nodes():
            if node not in office.sites:
                letters[node] = office.letter(node, "greet")
            elif hub.awaits(office.sites[node]):
                request = hub.request(office.sites[node])
                self.sent[1] += sum(len(own) for own in request.values() if isinstance(own, bytes))
                letters[node] = office.letter(node, "train", **request)
        return letters

    def _record(self) -> None:
        """The sites' losses are of the point before the step that was just taken."""
        hub, rounds = self.hub, self.hub.round - 1
        loss = hub.plan.weights @ [own.loss if own.active else 0 for own in hub.members.values()]
        if math.isfinite(loss):
            epochs, (up, down) = rounds / hub.plan.rounds_per_epoch, self.sent / len(hub.members)
            reading = Reading(rounds, epochs, up, down, {"loss": np.array([loss])})
            self.recorder.add(reading, np.zeros(1, int))
            LOG.info("Round %d: loss %.9g", hub.round, loss)

    def _found(self, least: int) -> Hub:
        office, preparation = self.office, self.office.charter.preparation
        summaries = office.survey("describe", _as_summary, lambda got: len(got) >= least)
        names = sorted(summaries)
        sizes = np.array([summaries[name]["rows"] for name in names])
        schema = preparation.agree([summaries[name] for name in names])
        office.amend(schema=schema.to_json(), rows=int(sizes.sum()), largest=int(sizes.max()))
        if office.charter.method.tunes_itself:
            columns = office.survey("columns", self._as_columns, set(names).issubset)
            shares = sizes if preparation.weights == "rows" else np.ones(len(sizes))
            answer = pooled(np.array([columns[name] for name in names]), shares / shares.sum())
            office.amend(columns=answer.tolist())
        hub = Hub(office.charter)
        for name, rows in zip(names, sizes.tolist(), strict=True):
            hub.admit(name, rows).active = True
        office.sites = {node: name for node, name in office.sites.items() if name in names}
        return hub

    def _take(self, node: int, site: str, reply: Letter) -> None:
        if reply["kind"] == "greet":
            self.hub.admit(site, answer_of(reply, _as_rows)).version = None
            self.office.seat(node, site)
        elif self.office.sites.get(node) != site or "failed" in reply:
            raise InputError("the node is not that site, or cannot use its data")
        else:
            self.hub.accept(site, reply)
            self.sent[0] += len(reply["message"])

    def _active(self, answered: Collection[str]) -> bool:
        return all(site in answered for site, own in self.hub.members.items() if own.active)

    def _as_columns(self, columns: Any) -> Any:
        scaling = self.office.charter.outline.schema.scaling
        return np.array(columns, float).reshape(2, len(scaling.scale) + scaling.intercept)


def _as_rows(answer: Any) -> int:
    return whole_number("Its rows", answer)


def _as_summary(answer: Any) -> Any:
    _as_rows(answer["rows"])
    labelled = {"text", "fractional", "values"} <= set(answer["labels"])
    if not labelled or {"columns", "width"}.isdisjoint(answer):
        raise InputError("it is no summary")
    return answer


def _as_scores(answer: Any) -> Any:
    pooled_scores([answer["tallies"]])
    return {"loss": float(answer["loss"]), "tallies": answer["tallies"]}
