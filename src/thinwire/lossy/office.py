"""The server's letters: which node is which site, who has the charter, and whose reply counts."""

import json
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol
from zlib import crc32

from thinwire.errors import InputError
from thinwire.lossy.charter import Charter
from thinwire.lossy.hub import PATIENCE
from thinwire.lossy.letters import Letter, entry, log_dropped

MOST_IDLE = 5 * PATIENCE
"""Exchanges in a row without progress, after which the server gives up."""


class Post(Protocol):
    def nodes(self) -> Collection[int]:
        """Those that are connected. A site that restarts may get a new number."""

    def exchange(self, letters: Mapping[int, Letter]) -> Iterable[tuple[int, Letter]]:
        """Whatever comes back within the timeout. With no letters, it just waits a little."""


class Office:
    def __init__(self, post: Post, charter: Charter) -> None:
        self.post, self.charter = post, charter
        self.sites: dict[int, str] = {}
        self.behind: set[str] = set()
        """The sites that have said that they lack the model."""
        self._run = secrets.token_hex(8)
        self._chartered: set[int] = set()

    def amend(self, **terms: Any) -> None:
        self.charter, self._chartered = replace(self.charter, **terms), set()

    def survey(
        self,
        kind: str,
        read: Callable[[Any], Any],
        enough: Callable[[Collection[str]], bool],
        attempts: int | None = None,
        **entries: Any,
    ) -> dict[str, Any]:
        """Ask until enough sites have answered."""
        answers, failed = dict[str, Any](), set[str]()

        def take(node: int, site: str, reply: Letter) -> None:
            if reply["kind"] != kind:
                raise InputError("it is late")
            if "failed" in reply:
                failed.add(site)
            answer = answer_of(reply, read)
            if kind == "describe" and site in answers and self.sites.get(node) != site:
                twins.add(site)
            answers[site] = answer
            self.seat(node, site)

        twins: set[str] = set()
        for _ in range(attempts or MOST_IDLE):
            nodes = (node for node in self.post.nodes() if self.sites.get(node) not in answers)
            self.deliver({node: self.letter(node, kind, **entries) for node in nodes}, take)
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
            raise InputError(f"Too few sites have answered: only {sorted(answers)}.")
        return answers

    def deliver(
        self, letters: Mapping[int, Letter], take: Callable[[int, str, Letter], None]
    ) -> None:
        for node, reply in self.post.exchange(letters):
            try:
                if entry(reply, "run", str) != self._run:
                    raise InputError("it is from another run")
                site, _ = entry(reply, "site", str), entry(reply, "kind", str)
                if "behind" in reply:
                    self._chartered.discard(node)
                    self.behind.add(site)
                    continue
                take(node, site, reply)
                self._chartered.add(node)
            except InputError as error:
                log_dropped(self.sites.get(node, node), error)

    def seat(self, node: int, site: str) -> None:
        self.sites = {other: name for other, name in self.sites.items() if name != site}
        self.sites[node] = site

    def letter(self, node: int, kind: str, **entries: Any) -> Letter:
        text = self.charter.text
        letter = {"run": self._run, "kind": kind, "charter_check": crc32(text.encode()), **entries}
        return letter if node in self._chartered else letter | {"charter": text}


def answer_of(reply: Letter, read: Callable[[Any], Any]) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}")

    if "failed" in reply:
        raise InputError("the site cannot use its data, and its own log says why")
    try:
        return read(json.loads(entry(reply, "answer", str), parse_constant=refuse))
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise InputError(f"its answer is malformed ({error})") from None
