"""The server of a federation, whose sites come and go. It mirrors every site's shifts."""

import json
import math
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np

from thinwire.arrays import Array, State
from thinwire.compressors.base import Message
from thinwire.engines.engine import Engine, Metrics
from thinwire.engines.federation.config import Consortium, FederationConfig, Member
from thinwire.engines.federation.protocol import (
    LOG,
    ModelSync,
    Reply,
    Request,
    Transport,
    entry,
    is_finite,
    log_dropped,
)
from thinwire.errors import InputError, SitesLost, whole_number
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import pooled_scores
from thinwire.problems.evidence import Ask, Finding, answer_length

MOST_SILENT = 20
"""A site is evicted once it has missed so many exchanges in a row that others answered."""
MOST_IDLE = 100
"""Exchanges in a row without progress, after which the server gives up."""
_MEASURING_ATTEMPTS = 5


class SiteRegistry:
    """The server's side of the transport: which node is which site, and whose reply counts."""

    def __init__(self, transport: Transport, config: FederationConfig) -> None:
        self.transport = transport
        self.sites: dict[int, str] = {}
        self.behind: set[str] = set()
        """The sites that have said that they lack the model."""
        self._run = secrets.token_hex(8)
        self.configure(config)

    def configure(self, config: FederationConfig) -> None:
        self.config, self._configured = config, set[int]()

    def survey(
        self,
        request: Request,
        read: Callable[[Any], Any],
        enough: Callable[[Collection[str]], bool],
        attempts: int | None = None,
    ) -> dict[str, Any]:
        """Ask until enough sites have answered. With `attempts`, take what has come by then."""
        answers, failed, twins = dict[str, Any](), set[str](), set[str]()

        def take(node: int, site: str, reply: Reply) -> None:
            if reply["kind"] != request["kind"] or reply.get("round") != request.get("round"):
                raise InputError("it is late")
            if "fault" in reply:
                failed.add(site)
            answer = answer_of(reply, read)
            if request["kind"] == "describe" and site in answers and self.sites.get(node) != site:
                twins.add(site)
            answers[site] = answer
            self.seat(node, site)

        for _ in range(attempts or MOST_IDLE):
            nodes = [node for node in self.transport.nodes() if self.sites.get(node) not in answers]
            self.exchange(dict.fromkeys(nodes, request), take)
            if twins:
                raise InputError(
                    f"Two nodes call themselves {min(twins)!r}. Give each its own site name."
                )
            if enough(answers):
                return answers
            if failed and not attempts:
                raise InputError(
                    f"The site {min(failed)!r} cannot use its data. Its own log says why."
                )
        if not attempts:
            raise SitesLost(f"Too few sites have answered: only {sorted(answers)}.")
        return answers

    def exchange(
        self, requests: Mapping[int, Request], take: Callable[[int, str, Reply], None]
    ) -> None:
        """One trip to the nodes and back. A reply that `take` refuses is dropped and logged."""
        text = self.config.text
        header = Request(run=self._run, config_check=crc32(text.encode()))
        addressed = {
            node: request | (header if node in self._configured else header | {"config": text})
            for node, request in requests.items()
        }
        for node, reply in self.transport.exchange(addressed):
            try:
                if entry(reply, "run", str) != self._run:
                    raise InputError("it is from another run")
                site, _ = entry(reply, "site", str), entry(reply, "kind", str)
                if reply.get("fault") == "behind":
                    self._configured.discard(node)
                    self.behind.add(site)
                    continue
                take(node, site, reply)
                self._configured.add(node)
            except InputError as error:
                log_dropped(self.sites.get(node, node), error)

    def seat(self, node: int, site: str) -> None:
        self.sites = {other: name for other, name in self.sites.items() if name != site}
        self.sites[node] = site


class Aggregator(Engine):
    """Gathers a round's replies over the transport, and then stands for the sites in it."""

    problem: Consortium

    def __init__(
        self, problem: Consortium, method: Method, plan: Plan, registry: SiteRegistry
    ) -> None:
        super().__init__(problem, method, problem.config.plan(method, problem))
        self.clients, self.registry, self.members = self, registry, problem.members
        self.sync, self._first_round = ModelSync(self.rounds), self.rounds
        self._held: dict[str, tuple[Reply, Message]] = {}
        self._overflowed = False
        self._measured: tuple[int, Metrics] = (-1, {})
        for site, member in self.members.items():
            self._admit(site, member.rows)

    def run_round(self) -> None:
        self._gather()
        if self._overflowed:
            self.rounds += 1
            return
        self._settle_members()
        super().run_round()

    def next_round(self) -> Round:
        replied = [own.number for site, own in self.members.items() if site in self._held]
        return Round(self.plan, self.rounds, np.array(replied), self.shared)

    def replies(self, round: Round) -> Iterator[Message]:
        for site, member in self.members.items():
            if site in self._held:
                _, message = self._held.pop(site)
                for role, sender in self.method.senders(round).items():
                    own = round.of(np.array([member.number]))
                    sender.commit(member.mirror[role], message[role], own)
                member.version = self.rounds
                yield message

    def deliver(self, broadcast: Message, round: Round) -> None:
        """It leaves with the next requests."""
        self.sync.record(broadcast.pack().tobytes(), self.shared)
        for member in self.members.values():
            member.prepaid += broadcast.nbytes

    def measure(self, wanted: Collection[str], *, last: bool) -> Metrics:
        """The loss comes with the next round's replies, at the sites' copy. More takes a trip."""
        if last or self.rounds == self.plan.rounds:
            metrics = self._at_the_model()
            if last:
                return dict(metrics)
            found = {name: metrics[name] for name in ("loss", *wanted)}
            if np.isnan(found["loss"]) and not self._overflowed:  # A silent site is no divergence.
                latest = {site: own.loss for site, own in self.problem.active.items()}
                found["loss"] = np.array([self._mean(latest)])
            return found
        self._gather()
        losses = {site: own.loss for site, own in self.problem.active.items()}
        losses |= {site: reply["loss"] for site, (reply, _) in self._held.items()}
        loss = math.nan if self._overflowed else self._mean(losses)
        LOG.info("Round %d: loss %.9g", self.rounds, loss)
        return {name: self._at_the_model()[name] for name in wanted} | {"loss": np.array([loss])}

    def answering(self, examine: Callable[[Ask], Finding]) -> Finding:
        return examine(self._ask)

    def exchange(self) -> bool:
        """One trip to the sites and back. Whether there is now enough for a round."""
        registry, requests = self.registry, dict[int, Request]()
        for site in registry.behind & set(self.members):
            member = self.members[site]  # All broadcasts can be far shorter than the state.
            has_tried_that = member.version in (self._first_round, None)
            member.version = None if has_tried_that else self._first_round
        registry.behind.clear()
        for node in registry.transport.nodes():
            if node not in registry.sites:
                requests[node] = Request(kind="greet")
            elif registry.sites[node] not in self._held:
                requests[node] = self._request(self.members[registry.sites[node]])
        registry.exchange(requests, self._take)
        for site, member in self.members.items() if self._held else ():
            member.silent = 0 if site in self._held else member.silent + 1
        return self._has_enough()

    def snapshot(self) -> dict[str, Array]:
        record = np.frombuffer(self.problem.as_json().encode(), np.uint8)
        own = {"consortium": record, "weights": self.plan.weights}
        return super().snapshot() | self.sync.snapshot() | own

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        super().restore(snapshot)
        self.plan = replace(self.plan, weights=snapshot["weights"])
        self.sync.restore(snapshot, self.rounds)

    def _gather(self) -> None:
        if not (self._has_enough() or any(self.exchange() for _ in range(MOST_IDLE))):
            raise SitesLost("No usable reply comes any more. Resume once the sites are back.")

    def _has_enough(self) -> bool:
        if self._overflowed or not self._held:
            return self._overflowed
        late = [own for own in self.problem.active.values() if 0 < own.silent < MOST_SILENT]
        senders = self.method.senders(self.next_round()).values()
        can_do_without = all(sender.allows_absence for sender in senders) and self.rounds > 0
        return can_do_without or not late

    def _request(self, member: Member) -> Request:
        request = self.sync.catch_up(self.shared, member.version)
        pieces = request["broadcasts"] if "broadcasts" in request else [request["model"]]
        self.traffic.down += sum(map(len, pieces)) - member.prepaid
        member.prepaid = 0
        return request | Request(
            kind="train", round=self.rounds, number=member.number, ack=member.tag
        )

    def _take(self, node: int, site: str, reply: Reply) -> None:
        """Hold a reply for the next round, or raise `InputError` and change nothing."""
        if reply["kind"] == "greet":
            self._admit(site, answer_of(reply, lambda rows: whole_number("Its rows", rows)))
            self.registry.seat(node, site)
            return
        if self.registry.sites.get(node) != site or reply.get("fault") == "data":
            raise InputError("the node is not that site, or cannot use its data")
        if site in self._held:
            raise InputError("it is a repeat")
        member = self.members[site]
        member.check(reply, self.rounds)
        if reply.get("fault") == "overflow":
            self._overflowed = True
            return
        codecs = self.server.expects(self.next_round().of(np.array([member.number])))
        message = codecs.unpack(entry(reply, "message", bytes))
        if not (math.isfinite(entry(reply, "loss", float)) and is_finite(message)):
            raise InputError("it holds values that are not finite")
        self._held[site] = reply, message

    def _admit(self, site: str, rows: int) -> None:
        """A newcomer counts from its first reply on."""
        member = self.members.setdefault(site, Member(number=len(self.members)))
        if member.rows not in (0, rows):
            member.notes.append(f"{site!r} had {member.rows:,} rows, and now has {rows:,}")
        member.rows, member.version = rows, self._first_round
        for role, part in self.method.parts.items():
            lengths = part.client_state(self.plan) if role != "estimator" else {}
            member.mirror.setdefault(role, {n: np.zeros((1, 1, k)) for n, k in lengths.items()})

    def _settle_members(self) -> None:
        """After a reset or a change of members, h is still the weighted mean of the mirrors."""
        for site, member in self.members.items():
            if site in self._held:
                member.acknowledge(reply := self._held[site][0])
                member.active, member.loss = True, reply["loss"]
            elif member.active and member.silent >= MOST_SILENT:
                LOG.warning("Evicted %r, which has missed %d exchanges.", site, MOST_SILENT)
                member.active = False
        weights = self.problem.current_weights()
        if not np.array_equal(weights, self.plan.weights):
            self.method.server.restart(self.server.state["server"])
            self.plan = replace(self.plan, weights=weights)
        mirrors = [member.mirror for member in self.members.values()]
        for role, state in self.server.state.items():
            for name in state.keys() & mirrors[0][role].keys():
                state[name] = np.tensordot(weights, [own[role][name] for own in mirrors], 1)

    def _ask(self, question: str, x: Array) -> Array:
        """The slope at the model comes with the final scores, so one trip serves for both."""
        if question == "slope" and np.array_equal(x, self.model()[0]):
            self._at_the_model()
            return self._slope
        return self._survey(Request(question=question), x)[0]

    def _at_the_model(self) -> Metrics:
        """Send the whole model, and get each site's loss, gradient and tallies there."""
        if self._measured[0] != self.rounds:
            self._slope, tallies = self._survey(Request(), self.model()[0])
            norm = np.linalg.norm(self._slope[1 : 1 + self.plan.dimension])
            metrics = {"loss": self._slope[:1].copy(), "grad_norm": np.array([norm])}
            self.problem.take_tallies(tallies)
            self._measured = self.rounds, metrics | pooled_scores(list(tallies.values()))
        return self._measured[1]

    def _survey(self, request: Request, x: Array) -> tuple[Array, dict[str, Any]]:
        """The mean of the sites' figures, which is NaN if one is missing, and their tallies."""
        length = answer_length(request.get("question", "slope"), self.problem)

        def read(answer: Any) -> tuple[Array, Any]:
            pooled_scores([answer["tallies"]])
            return np.array(answer["figures"], float).reshape(length), answer["tallies"]

        request |= Request(kind="measure", round=self.rounds, model=x.tobytes())
        active, answers = self.problem.active, {}
        if not self._overflowed:
            answers = self.registry.survey(request, read, set(active).issubset, _MEASURING_ATTEMPTS)
        mean = np.zeros(length) + self._mean({site: own[0] for site, own in answers.items()})
        return mean, {site: answers[site][1] for site in active if site in answers}

    def _mean(self, values: Mapping[str, Any]) -> Any:
        """Over the active sites. A missing value makes it NaN."""
        pairs = zip(self.problem.current_weights(), self.members, strict=True)
        return sum(weight * values.get(site, math.nan) for weight, site in pairs if weight)

    def _states(self) -> dict[str, State]:
        return super()._states() | {
            f"mirror{member.number}.{role}": state
            for member in self.members.values()
            for role, state in member.mirror.items()
        }


def answer_of(reply: Reply, read: Callable[[Any], Any]) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}")

    if "fault" in reply:
        raise InputError("the site cannot use its data, and its own log says why")
    try:
        return read(json.loads(entry(reply, "answer", str), parse_constant=refuse))
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise InputError(f"its answer is malformed ({error})") from None
