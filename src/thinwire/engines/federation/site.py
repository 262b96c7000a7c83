"""A site of a federation: it answers requests from its own rows."""

import json
import math
from typing import Any
from zlib import crc32

import numpy as np

from thinwire.engines.federation import protocol
from thinwire.engines.federation.config import FederationConfig
from thinwire.engines.federation.protocol import (
    LOG,
    Memory,
    Reply,
    Request,
    is_finite,
)
from thinwire.errors import InputError
from thinwire.methods.plan import Round
from thinwire.methods.round import LocalClients, shared_state
from thinwire.problems.evidence import QUESTIONS
from thinwire.problems.linear.problem import LinearProblem


class Site:
    """All that must last is in `memory`, so each request can go to a new process."""

    def __init__(self, name: str, source: Any) -> None:
        self.name, self.source = name, source
        self._read: tuple[FederationConfig, LinearProblem] | None = None

    def respond(self, memory: Memory, request: Request) -> Reply:
        if "config" in request:
            memory["config"] = np.frombuffer(request["config"].encode(), np.uint8)
        reply = Reply(run=request["run"], kind=request["kind"], site=self.name)
        if "round" in request:
            reply["round"] = request["round"]
        text = memory["config"].tobytes() if "config" in memory else b""
        if crc32(text) != request["config_check"]:
            return reply | {"fault": "behind"}
        try:
            with np.errstate(all="ignore"):
                return reply | self._answer(memory, request, text.decode())
        except InputError as error:  # It may quote a cell, so it stays here.
            LOG.error("%s", error)
            return reply | {"fault": "data"}

    def _answer(self, memory: Memory, request: Request, text: str) -> Reply:
        if self._read is None or self._read[0].text != text:
            config = FederationConfig(**json.loads(text))
            rows = config.preparation.read([self.source], own_files=True)
            if request["kind"] == "describe":
                [summary] = config.preparation.summaries(rows)
                return {"answer": json.dumps(summary | {"notes": rows.notes})}
            self._read = config, config.preparation.build(rows, config.agreed)
        config, problem = self._read
        if request["kind"] == "greet":
            return {"answer": json.dumps(len(problem.data))}
        if request["kind"] == "train":
            return _train(memory, request, config, problem)
        x = np.frombuffer(request["model"]).copy()
        question = request.get("question", "slope")
        answer = {"figures": QUESTIONS[question](problem, x).tolist()}
        tallies = {} if "question" in request else problem.tallies(x)
        return {"answer": json.dumps(answer | {"tallies": tallies})}


def _train(
    memory: Memory, request: Request, config: FederationConfig, problem: LinearProblem
) -> Reply:
    method = config.fitted(problem)
    plan = config.plan(method, problem)
    shared = shared_state(method, plan, problem.start()[None, None])
    if not protocol.follow(memory, request, shared, method.announcers, plan):
        return {"fault": "behind"}
    clients = LocalClients(method, plan, problem, first=request["number"])
    round = Round(plan, request["round"], np.array([request["number"]]), shared)
    state = {f"{role}.{n}": own for role, part in clients.state.items() for n, own in part.items()}
    base, kept = protocol.recall(memory, request["ack"])
    if base == protocol.FRESH:
        clients.start(round)
    else:
        for name, array in state.items():
            array[...] = kept[name]
    [message] = clients.replies(round)
    loss = float(problem.loss(method.preconditioner.to_model(shared["copy"], shared)[0, 0]))
    if not (math.isfinite(loss) and is_finite(message)):
        return {"base": base, "fault": "overflow"}
    return protocol.keep_pending(memory, request, base, state, message.pack().tobytes()) | {
        "loss": loss
    }
