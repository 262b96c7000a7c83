"""Bringing each client's copy of the model up to date, whatever it has missed."""

from collections import deque

import numpy as np

from thinwire.arrays import Array, State, checksum
from thinwire.compressors.message import Payload
from thinwire.lossy.letters import Letter, Memory
from thinwire.methods.downlink import Downlink
from thinwire.methods.plan import Plan, Round


class Feed:
    """The server's end. Version v is the copy after v broadcasts."""

    def __init__(self, downlink: Downlink, plan: Plan, version: int = 0) -> None:
        self.version = version
        first = Round(plan, 0, plan.everyone)
        self._whole = downlink.in_full(plan.dimension, first)
        worth_keeping = (self._whole.nbytes - 1) // downlink.codec(first).nbytes
        self._recent: deque[bytes] = deque(maxlen=worth_keeping)

    def record(self, broadcast: Payload) -> None:
        self._recent.append(broadcast.pack().tobytes())
        self.version += 1

    def entries(self, copy: Array, known: int | None) -> Letter:
        """The broadcasts since version `known` or the whole copy, whichever is shorter."""
        letter = {"version": self.version, "check": checksum(copy)}
        if known is None or not 0 <= self.version - known <= len(self._recent):
            return letter | {"since": -1, "model": self._whole.encode(copy).pack().tobytes()}
        missed = list(self._recent)[len(self._recent) - (self.version - known) :]
        return letter | {"since": known, "model": b"".join(missed)}


def follow(memory: Memory, letter: Letter, downlink: Downlink, plan: Plan) -> Array | None:
    """The client's end: its copy at the letter's version, unless it needs the whole one."""
    since, data = letter["since"], letter["model"]
    if since < 0:
        whole = downlink.in_full(plan.dimension, Round(plan, 0, plan.everyone))
        state: State = {"copy": whole.unpack(data).decode(plan.lanes.kind)}
    elif "copy" in memory and memory["version"].item() >= since:
        state = {"copy": memory["copy"]}
        for version in range(memory["version"].item(), letter["version"]):
            codec = downlink.codec(Round(plan, version, plan.everyone))
            at = (version - since) * codec.nbytes
            downlink.commit(state, codec.unpack(data[at : at + codec.nbytes]))
    else:
        return None
    if checksum(state["copy"]) != letter["check"]:
        return None
    memory.update(copy=state["copy"], version=np.array([letter["version"]]))
    return state["copy"]
