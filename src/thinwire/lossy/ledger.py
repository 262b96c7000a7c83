"""Acknowledgement: how a client's shifts and the server's copy of them stay equal.

Each state has a tag, a hash of the messages that led to it. The server names the tag that it has;
the client proposes from that state, and keeps the new one pending until the server names that. A
client that lacks the named state starts afresh and says so, and the server zeroes its copy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import InputError
from thinwire.lossy.letters import Letter, Memory, entry

FRESH = 0
"""The tag of a state that is all zeros."""


def recall(memory: Memory, tag: int) -> tuple[int, dict[str, Array]]:
    """A copy of the state with that tag, or else `FRESH` and nothing."""
    prefix = f"state.{tag}."
    state = {
        name.removeprefix(prefix): memory[name].copy() for name in memory if name.startswith(prefix)
    }
    return tag if state else FRESH, state


def propose(
    memory: Memory, request: Letter, base: int, state: Mapping[str, Array], message: bytes
) -> Letter:
    """Keep `state` pending beside the one that it came from, and return the reply's entries."""
    for name in [name for name in memory if name.startswith("state.")]:
        if not name.startswith(f"state.{base}."):
            del memory[name]
    tag = _tag(request["run"], request["round"], base, message)
    memory.update(
        {f"state.{tag}.{name}": array for name, array in {"": np.zeros(0), **state}.items()}
    )
    return {"round": request["round"], "base": base, "message": message}


@dataclass
class Account:
    """What the server knows of one client."""

    tag: int = FRESH
    mirror: dict[str, Array] = field(default_factory=dict)
    version: int | None = None
    """Of the model, when the client last said which it has."""

    def check(self, reply: Mapping[str, Any], round: int) -> None:
        if entry(reply, "round", int) != round:
            raise InputError(f"it is for round {reply['round']}, and this is round {round}")
        if entry(reply, "base", int) not in (self.tag, FRESH):
            raise InputError("it builds on a state that the server does not have")

    def acknowledge(self, reply: Letter) -> None:
        """The caller then commits the reply's message to the mirror."""
        if reply["base"] == FRESH:
            for array in self.mirror.values():
                array[...] = 0
        self.tag = _tag(reply["run"], reply["round"], reply["base"], reply["message"])


def _tag(run: str, round: int, base: int, message: bytes) -> int:
    digest = blake2b(f"{run} {round} {base} ".encode() + message, digest_size=7).digest()
    return 1 + int.from_bytes(digest)
