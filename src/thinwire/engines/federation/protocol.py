"""How a client and the server stay in step, in flat records that any transport can carry.

Shifts are acknowledged. Each state has a tag, a hash of the messages that led to it. The server
names the tag that it has; the client proposes from that state, and keeps the new one pending until
the server names that. A client that lacks the named state starts afresh and says so, and the server
zeroes its copy.

The shared state has versions. A client gets the broadcasts that it missed, or the whole of it.
"""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np

from thinwire.arrays import Array, ParameterLayout, State, checksum
from thinwire.errors import InputError
from thinwire.methods.part import Part
from thinwire.methods.plan import Plan, Round
from thinwire.methods.round import broadcast_codecs, receive

T = TypeVar("T")

LOG = logging.getLogger("thinwire")

Memory: TypeAlias = MutableMapping[str, Array]
"""All that a client keeps from one request to the next. It can be lost at any time."""


class Request(TypedDict, total=False):
    run: str
    kind: Literal["describe", "greet", "train", "measure"]
    config: str
    """Sent until the node has shown that it has it."""
    config_check: int
    round: int
    number: int
    """The client's, among all."""
    ack: int
    """The tag of the client's state that the server has."""
    version: int
    broadcasts: list[bytes]
    """The latest ones, up to `version`."""
    model: bytes
    """Instead of those, all that is shared. For `measure`, the server's model."""
    question: str
    """For `measure`: what to say of that vector, if not the slope and the tallies."""
    check: int


class Reply(TypedDict, total=False):
    """The server trusts none of this: it reads each value through `entry`."""

    run: str
    kind: str
    site: str
    answer: str
    """JSON, for any kind of request but `train`."""
    round: int
    base: int
    """The tag of the state that the message was proposed from."""
    message: bytes
    loss: float
    fault: Literal["behind", "data", "overflow"]


class Transport(Protocol):
    def nodes(self) -> Collection[int]:
        """Those that are connected. A site that restarts may get a new number."""

    def exchange(self, requests: Mapping[int, Request]) -> Iterable[tuple[int, Reply]]:
        """Whatever comes back within the timeout. With no requests, it just waits a little."""


def entry(reply: Mapping[str, Any], name: str, kind: type[T]) -> T:
    if type(value := reply.get(name)) is not kind:
        raise InputError(f"its {name!r} is missing or of the wrong type")
    return value


def is_finite(sent: Any) -> bool:
    """Whether a payload, or every payload of a message, decodes to finite values."""
    if isinstance(sent, Mapping):
        return all(map(is_finite, sent.values()))
    return bool(np.isfinite(sent.decode()).all())


def log_dropped(sender: object, cause: object) -> None:
    LOG.warning("Dropped a reply from %r: %s", sender, cause)


FRESH = 0
"""The tag of a state that is all zeros."""


def recall(memory: Memory, tag: int) -> tuple[int, dict[str, Array]]:
    """A copy of the state with that tag, or else `FRESH` and nothing."""
    prefix = f"state.{tag}."
    state = {
        name.removeprefix(prefix): memory[name].copy() for name in memory if name.startswith(prefix)
    }
    return tag if state else FRESH, state


def keep_pending(
    memory: Memory, request: Request, base: int, state: Mapping[str, Array], message: bytes
) -> Reply:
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
    mirror: dict[str, State] = field(default_factory=dict)
    """For each part, a copy of the client's state."""
    version: int | None = None
    """Of the model, when the client last said which it has."""

    def check(self, reply: Mapping[str, Any], round: int) -> None:
        if entry(reply, "round", int) != round:
            raise InputError(f"it is for round {reply['round']}, and this is round {round}")
        if entry(reply, "base", int) not in (self.tag, FRESH):
            raise InputError("it builds on a state that the server does not have")

    def acknowledge(self, reply: Reply) -> None:
        """The caller then commits the reply's message to the mirror."""
        if reply["base"] == FRESH:
            for state in self.mirror.values():
                state.update({name: np.zeros_like(array) for name, array in state.items()})
        self.tag = _tag(reply["run"], reply["round"], reply["base"], reply["message"])


def _tag(run: str, round: int, base: int, message: bytes) -> int:
    digest = blake2b(f"{run} {round} {base} ".encode() + message, digest_size=7).digest()
    return 1 + int.from_bytes(digest)


class ModelSync:
    """The server's end. Version v is the shared state before round v."""

    def __init__(self, version: int = 0) -> None:
        self.version = version
        self._recent: deque[bytes] = deque()

    def record(self, broadcast: bytes, shared: State) -> None:
        """Broadcasts are kept for as long as they are shorter than the whole, and the last one."""
        self._recent.append(broadcast)
        self.version += 1
        whole = 4 * sum(array.size for array in shared.values())
        while len(self._recent) > 1 and sum(map(len, self._recent)) > whole:
            self._recent.popleft()

    def snapshot(self) -> dict[str, Array]:
        log = np.frombuffer(b"".join(self._recent), np.uint8)
        return {"log": log, "log_lengths": np.array(list(map(len, self._recent)), np.int64)}

    def restore(self, snapshot: Mapping[str, Array], version: int) -> None:
        ends = snapshot["log_lengths"].cumsum()
        self._recent = deque(own.tobytes() for own in np.split(snapshot["log"], ends)[:-1])
        self.version = version

    def catch_up(self, shared: State, known: int | None) -> Request:
        """The broadcasts since version `known`, or else the whole state."""
        request = Request(version=self.version, check=checksum(*shared.values()))
        missed = -1 if known is None else self.version - known
        if not 0 <= missed <= len(self._recent):
            whole = ParameterLayout.of(shared).flatten(shared)
            short = whole.astype(np.float32)
            return request | {"model": (short if (short == whole).all() else whole).tobytes()}
        return request | {"broadcasts": list(self._recent)[len(self._recent) - missed :]}


def follow(
    memory: Memory,
    request: Request,
    shared: State,
    announcers: Callable[[Round], Mapping[str, Part]],
    plan: Plan,
) -> bool:
    """The client's end: take `shared`, as it is before any round, to the request's version.

    Returns False if that needs the whole state.
    """
    version = request["version"]
    if "model" in request:
        layout = ParameterLayout.of(shared)
        whole = np.frombuffer(request["model"], f"<f{len(request['model']) // layout.size}")
        shared.update(layout.views(whole.astype(plan.kind.dtype)))
    else:
        missed = request["broadcasts"]
        # A client can be further on, from an exchange in which its reply did not count.
        if "version" in memory and 0 <= (behind := version - memory["version"].item()) <= len(
            missed
        ):
            shared.update(
                {name: memory.get(f"shared.{name}", shared[name]).copy() for name in shared}
            )
            missed = missed[len(missed) - behind :]
        try:
            for number, data in enumerate(missed, start=version - len(missed)):
                round = Round(plan, number, plan.everyone, shared)
                parts = announcers(round)
                receive(parts, broadcast_codecs(parts, round).unpack(data), round)
        except InputError:
            return False
    if checksum(*shared.values()) != request["check"]:
        return False
    memory.update({f"shared.{name}": array for name, array in shared.items()})
    memory["version"] = np.array([version])
    return True
