"""The server half among sites that come and go. It mirrors every site's shifts."""

import math
from dataclasses import dataclass, replace

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors.message import Message
from thinwire.errors import InputError
from thinwire.lossy.charter import Charter
from thinwire.lossy.feed import Feed
from thinwire.lossy.ledger import Account
from thinwire.lossy.letters import LOG, Letter, entry, unpacked
from thinwire.methods.halves import ServerHalf
from thinwire.methods.plan import Round

PATIENCE = 20
"""A site is evicted once it has missed so many exchanges in a row that others answered."""


@dataclass
class Member(Account):
    number: int = 0
    rows: int = 0
    active: bool = False
    """Whether it counts in the objective."""
    silent: int = 0
    loss: float = math.nan


class Hub:
    def __init__(self, charter: Charter) -> None:
        self.charter, self.method, self.plan = charter, charter.method, charter.plan
        self.server = ServerHalf(self.method, self.plan, np.zeros((1, 1, self.plan.dimension)))
        self.feed = Feed(self.method.downlink, self.plan)
        self.members: dict[str, Member] = {}
        self._held: dict[str, tuple[Letter, Message]] = {}

    @property
    def round(self) -> int:
        return self.feed.version

    @property
    def weights(self) -> Array:
        by_rows = self.charter.preparation.weights == "rows"
        shares = np.array(
            [own.active * (own.rows if by_rows else 1) for own in self.members.values()]
        )
        return shares / shares.sum()

    def awaits(self, site: str) -> bool:
        return site not in self._held

    def admit(self, site: str, rows: int) -> Member:
        """A newcomer counts from its first reply on."""
        lengths = self.method.exchange.client_state(self.plan) | {"loss": 1}
        mirror = {name: np.zeros((1, 1, length)) for name, length in lengths.items()}
        member = self.members.setdefault(site, Member(mirror=mirror, number=len(self.members)))
        member.rows = rows
        return member

    def request(self, site: str) -> Letter:
        member, state, round = self.members[site], self.server.state, self._round()
        letter: Letter = {"round": self.round, "number": member.number, "ack": member.tag}
        for name in self.method.exchange.announced:
            whole = self.method.downlink.in_full(self.plan.dimension, round)
            letter[f"server_{name}"] = whole.encode(state["exchange"][name]).pack().tobytes()
        return letter | self.feed.entries(state["downlink"]["copy"], member.version)

    def accept(self, site: str, reply: Letter) -> None:
        """Hold a reply for `close`, or raise `InputError` and change nothing."""
        if site in self._held:
            raise InputError("it is a repeat")
        member = self.members[site]
        member.check(reply, self.round)
        if not math.isfinite(entry(reply, "loss", float)):
            raise InputError("its loss is not finite")
        self._held[site] = reply, unpacked(reply, self.server.expects(self._round(member.number)))

    def close(self) -> bool:
        """End an exchange, with a step if there is enough to take one."""
        if not self._held:
            return False
        for site, member in self.members.items():
            member.silent = 0 if site in self._held else member.silent + 1
        # A step that steers by the loss must not mix losses from different points.
        if self.method.tunes_itself and any(
            own.active and 0 < own.silent < PATIENCE for own in self.members.values()
        ):
            return False
        held, self._held = self._held, {}
        for site, member in self.members.items():
            if member.active and member.silent >= PATIENCE:
                LOG.warning("Evicted %r, which has missed %d exchanges.", site, PATIENCE)
            member.active = site in held or (member.active and member.silent < PATIENCE)
        for site, (reply, _) in held.items():
            self.members[site].acknowledge(reply)
        self._realign()
        in_order = [held[site][1] for site in self.members if site in held]
        broadcast = self.server.step(in_order, self._round())
        for site, (reply, message) in held.items():
            member = self.members[site]
            self.method.exchange.commit(
                member.mirror, message["gradient"], self._round(member.number)
            )
            if "loss" in message:
                message["loss"].add_to(member.mirror["loss"])
            member.version, member.loss = self.round, reply["loss"]
        self.feed.record(broadcast["model"])
        return True

    def _realign(self) -> None:
        """After a reset or a change of members, h is still the weighted mean of the mirrors."""
        state, weights = self.server.state, self.weights
        if self.method.tunes_itself and not np.array_equal(weights, self.plan.weights):
            for array in state["step"].values():  # What it has learnt is of another objective.
                array[...] = 0
        self.plan = replace(self.plan, weights=weights)
        for name, total in (*state["exchange"].items(), *state["report"].items()):
            total[...] = sum(
                w * own.mirror[name] for w, own in zip(weights, self.members.values(), strict=True)
            )

    def _round(self, *clients: int) -> Round:
        return Round(self.plan, self.round, np.array(clients) if clients else self.plan.everyone)

    def snapshot(self) -> dict[str, Array]:
        """Its own arrays, not copies."""
        parts = self.server.state | {
            f"mirror{own.number}": own.mirror for own in self.members.values()
        }
        return {f"{part}.{name}": own[name] for part, own in parts.items() for name in own}
