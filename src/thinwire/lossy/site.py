"""A site of a federation: it answers letters from its own rows."""

import json
from typing import Any
from zlib import crc32

import numpy as np

from thinwire.errors import InputError
from thinwire.lossy import ledger
from thinwire.lossy.charter import Charter
from thinwire.lossy.feed import follow
from thinwire.lossy.letters import LOG, Letter, Memory
from thinwire.methods.cohort import Cohort, Roster
from thinwire.methods.frame import as_sent
from thinwire.methods.halves import ClientHalf
from thinwire.methods.plan import Round
from thinwire.problems.linear import LinearProblem

_KEPT = ("estimator", "rows", "exchange", "report")


class Site:
    """All that must last is in `memory`, so each letter can go to a new process."""

    def __init__(self, name: str, source: Any) -> None:
        self.name, self.source = name, source
        self._read: tuple[Charter, LinearProblem] | None = None

    def respond(self, memory: Memory, request: Letter) -> Letter:
        if "charter" in request:
            memory["charter"] = np.frombuffer(request["charter"].encode(), np.uint8)
        reply = {"run": request["run"], "kind": request["kind"], "site": self.name}
        if (
            "charter" not in memory
            or crc32(text := memory["charter"].tobytes()) != request["charter_check"]
        ):
            return reply | {"behind": 1}
        try:
            return reply | self._answer(memory, request, text.decode())
        except InputError as error:  # It may quote a cell, so it stays here.
            LOG.error("%s", error)
            return reply | {"failed": 1}

    def _answer(self, memory: Memory, request: Letter, text: str) -> Letter:
        if self._read is None or self._read[0].text != text:
            charter = Charter(**json.loads(text))
            rows = charter.preparation.read([self.source], own_files=True)
            if request["kind"] == "describe":
                return {"answer": json.dumps(charter.preparation.summaries(rows)[0])}
            self._read = charter, charter.preparation.build(rows, charter.outline.schema)
        charter, problem = self._read
        match request["kind"]:
            case "columns":
                return {"answer": json.dumps(as_sent(problem.column_summaries)[0].tolist())}
            case "score":
                x = np.frombuffer(request["model"]).copy()
                return {
                    "answer": json.dumps({"loss": problem.loss(x), "tallies": problem.tallies(x)})
                }
            case "greet":
                return {"answer": json.dumps(len(problem.data))}
        return self._train(memory, request, charter, problem)

    def _train(
        self, memory: Memory, request: Letter, charter: Charter, problem: LinearProblem
    ) -> Letter:
        method, plan = charter.method, charter.plan
        if (y := follow(memory, request, method.downlink, plan)) is None:
            return {"behind": 1}
        half = ClientHalf(method, plan, problem, y, clients=1)
        cohort = Cohort(Roster(problem), plan.everyone)
        round = Round(plan, request["round"], np.array([request["number"]]))
        base, kept = ledger.recall(memory, request["ack"])
        state = {
            f"{part}.{name}": array for part in _KEPT for name, array in half.state[part].items()
        }
        if base == ledger.FRESH:
            half.start(cohort, round)
        else:
            for name, array in state.items():
                array[...] = kept[name]
        for name, vector in half.state["announced"].items():
            vector[...] = half.expects(round)[name].unpack(request[name]).decode()
        with np.errstate(all="ignore"):
            proposal = half.propose(cohort, round)
            half.commit(cohort, round, proposal)
            loss = float(problem.loss((plan.frame.to_model(y) if plan.frame else y)[0, 0]))
        message = proposal.message.pack().tobytes()
        return ledger.propose(memory, request, base, state, message) | {"loss": loss}
