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
from thinwire.problems.outline import pooled_scores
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
        idle = 0
        while (
            self.hub.round < self.office.charter.rounds
            and records.status(self.hub, self.recorder) == "budget"
        ):
            idle = 0 if self.exchange() else idle + 1
            if not idle:
                records.checkpoint(self.out, self.hub, self.recorder, self.sent)
            elif idle == MOST_IDLE:
                raise InputError(
                    "No usable reply has come for too long. Resume once the sites are back."
                )
        x = self.hub.server.model(self.hub.plan)[0]
        scores = self.office.survey(
            "score", _as_scores, self._active, attempts=5, model=x.tobytes()
        )
        return records.finish(
            self.out,
            self.hub,
            self.recorder,
            self.sent,
            scores,
            time.perf_counter() - self._started,
        )

    def exchange(self) -> bool:
        """One trip to the sites and back. Whether it ended in a step."""
        hub, awaited = self.hub, set(self.hub.awaited)
        for site in self.office.behind & set(hub.members):
            hub.members[site].version = None
        self.office.behind.clear()
        letters = {
            node: self.office.letter(node, "train", **hub.request(self.office.sites[node]))
            if node in self.office.sites
            else self.office.letter(node, "greet")
            for node in self.office.post.nodes()
            if node not in self.office.sites or self.office.sites[node] in awaited
        }
        self.sent[1] += sum(
            len(v) for own in letters.values() for v in own.values() if isinstance(v, bytes)
        )
        self.office.deliver(letters, self._take)
        if not hub.close():
            return False
        losses = [own.loss if own.active else 0.0 for own in hub.members.values()]
        if math.isfinite(loss := float(hub.plan.weights @ losses)):
            # The loss is that of the point before this step.
            rounds, (up, down) = hub.round - 1, self.sent / len(hub.members)
            reading = Reading(
                rounds, rounds / hub.plan.rounds_per_epoch, up, down, {"loss": np.array([loss])}
            )
            self.recorder.add(reading, np.zeros(1, int))
            LOG.info("Round %d: loss %.9g", hub.round, loss)
        return True

    def _found(self, least: int) -> Hub:
        summaries = self.office.survey("describe", self._as_summary, lambda got: len(got) >= least)
        names = sorted(summaries)
        sizes = np.array([summaries[name]["rows"] for name in names])
        schema = self.office.charter.preparation.agree([summaries[name] for name in names])
        self.office.amend(schema=schema.to_json(), rows=int(sizes.sum()), largest=int(sizes.max()))
        if self.office.charter.method.tunes_itself:
            columns = self.office.survey(
                "columns", self._as_columns, lambda got: set(got) >= set(names)
            )
            shares = (
                sizes if self.office.charter.preparation.weights == "rows" else np.ones(len(sizes))
            )
            self.office.amend(
                columns=pooled(
                    np.array([columns[n] for n in names]), shares / shares.sum()
                ).tolist()
            )
        hub = Hub(self.office.charter)
        for name, rows in zip(names, sizes.tolist(), strict=True):
            hub.admit(name, rows).active = True
        self.office.sites = {
            node: name for node, name in self.office.sites.items() if name in names
        }
        return hub

    def _take(self, node: int, site: str, reply: Letter) -> None:
        if reply["kind"] == "greet":
            self.hub.admit(
                site, answer_of(reply, lambda rows: whole_number("Its rows", rows))
            ).version = None
            self.office.seat(node, site)
        elif self.office.sites.get(node) != site or "failed" in reply:
            raise InputError("the node is not that site, or cannot use its data")
        else:
            self.hub.accept(site, reply)
            self.sent[0] += len(reply["message"])

    def _active(self, answered: Collection[str]) -> bool:
        return all(site in answered for site, own in self.hub.members.items() if own.active)

    def _as_summary(self, summary: Any) -> Any:
        whole_number("Its rows", summary["rows"])
        if not all(name in summary["labels"] for name in ("text", "fractional", "values")) or not {
            "columns",
            "width",
        } & set(summary):
            raise InputError("it is no summary")
        return summary

    def _as_columns(self, columns: Any) -> Any:
        scaling = self.office.charter.outline.schema.scaling
        return np.array(columns, float).reshape(2, len(scaling.scale) + scaling.intercept)


def _as_scores(answer: Any) -> Any:
    pooled_scores([answer["tallies"]])
    return {"loss": float(answer["loss"]), "tallies": answer["tallies"]}
