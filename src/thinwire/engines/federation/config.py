"""What a federation is: the settings that all have agreed on, and the sites that hold its rows."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from thinwire.amounts import count, number
from thinwire.arrays import Array
from thinwire.data.schema import Schema
from thinwire.engines.driver import Budget
from thinwire.engines.federation.protocol import Account
from thinwire.errors import InputError
from thinwire.methods.catalogue import method
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan
from thinwire.methods.quasi_newton import for_rows
from thinwire.methods.shifts import Diana, DianaMirrored
from thinwire.problems.base import Shape, pooled_scores
from thinwire.problems.linear.models import MODELS
from thinwire.problems.linear.preparation import Preparation
from thinwire.problems.linear.problem import LinearShape, penalty_of

_OF_THE_DATA = {field.name for field in fields(Preparation)}
_IN_ONE_PROCESS_ONLY = {"test", "clients", "split", "kappa", "device", "augment", "participation"}
_NUMBERS = {"step", "local_step", "momentum", "alpha"}


@dataclass(frozen=True)
class FederationConfig:
    """Plain JSON, which names parts but no code. `options` are those of `thinwire run`."""

    options: Mapping[str, Any]
    schema: dict[str, Any] | None = None
    rows: int = 0
    """At the founding, in all. It fixes the default penalty."""
    largest: int = 0
    """The rows of the largest site, which fix the number of batches."""

    def __post_init__(self) -> None:
        if unfit := sorted(_IN_ONE_PROCESS_ONLY & set(self.options)):
            raise InputError(f"A federation takes no `{unfit[0]}`.")
        settled = self.method.server.fitted(self.method, self.setting)
        settled.check(self.setting)
        if not (settled.exchange.allows_absence or settled.exchange.takes_turns):
            raise InputError(
                f"{settled.name} cannot do without a client, so it is unfit for a federation."
            )
        for name, own in settled.hyperparameters.items():
            if own.candidates and name not in self.setting:
                raise InputError(f"Give the `{name}`: a search would take too many rounds.")

    @cached_property
    def text(self) -> str:
        return json.dumps({field.name: getattr(self, field.name) for field in fields(self)})

    @property
    def budget(self) -> Budget:
        return Budget(self.options.get("epochs"), self.options.get("rounds"), at_most=True)

    @property
    def setting(self) -> dict[str, float]:
        return {n: number(own, f"The {n}") for n, own in self.options.items() if n in _NUMBERS}

    @cached_property
    def preparation(self) -> Preparation:
        given = {name: own for name, own in self.options.items() if name in _OF_THE_DATA}
        given |= {name: given[name].split(",") for name in ("drop", "category") if name in given}
        return Preparation(**given).among(self.rows or 1)

    @cached_property
    def method(self) -> Method:
        others = {*_OF_THE_DATA, *_NUMBERS, "epochs", "rounds"}
        given = {name: own for name, own in self.options.items() if name not in others}
        found = method(given.pop("method", None), **given)
        # With everyone present the two are the same, and with dropouts only DIANA is exact.
        return replace(found, exchange=Diana()) if type(found.exchange) is DianaMirrored else found

    @cached_property
    def agreed(self) -> Schema:
        assert self.schema is not None
        return Schema.from_json(self.schema)

    def fitted(self, shape: Shape) -> Method:
        return for_rows(self.method.fitted(shape, self.setting), shape.linear, self.rows)

    def plan(self, method: Method, shape: Shape) -> Plan:
        """The same for the server and for a site, which sees only its own rows."""
        sizes = np.array([self.largest])
        rounds = self.budget.last_round(method.estimator.rounds_per_epoch(sizes))
        return method.plan(shape, [self.setting], self.preparation.seed, rounds, sizes)


@dataclass
class Member(Account):
    """What the server knows of one site."""

    number: int = 0
    rows: int = 0
    notes: list[str] = field(default_factory=list)
    active: bool = False
    """Whether it counts in the objective."""
    silent: int = 0
    """The exchanges in a row that it has missed."""
    loss: float = 0.0
    prepaid: int = 0
    """The bytes of the broadcasts that were counted for it, and have not yet been sent."""


class Consortium(LinearShape):
    """Sites can join, be evicted and come back. `sizes` and `weights` are the founders'."""

    def __init__(self, config: FederationConfig, members: Mapping[str, Mapping[str, Any]]) -> None:
        self.config, preparation = config, config.preparation
        self.members = {site: Member(**own) for site, own in members.items()}
        self.tallies: dict[str, Any] = {}
        """Each site's, at the final model."""
        model = MODELS[config.agreed.model]
        penalty = penalty_of(preparation.l2, preparation.nonconvex)
        sizes = np.array([member.rows for member in self.members.values()])
        super().__init__(
            config.agreed,
            model.row_loss,
            penalty,
            sizes,
            preparation.weights,
            preparation.free_intercept,
        )

    def as_json(self) -> str:
        """What a new server needs to build it again."""
        kept = ("number", "rows", "notes", "tag", "active", "loss")
        members = {site: {n: getattr(own, n) for n in kept} for site, own in self.members.items()}
        return json.dumps({"config": json.loads(self.config.text), "members": members})

    @property
    def active(self) -> dict[str, Member]:
        return {site: member for site, member in self.members.items() if member.active}

    def current_weights(self) -> Array:
        rows = np.array([member.rows if member.active else 0 for member in self.members.values()])
        shares = rows if self.weighting == "rows" else np.sign(rows)
        return shares / shares.sum()

    def take_tallies(self, tallies: dict[str, Any]) -> None:
        """Keep them for the sites' scores, and note whose are missing."""
        self.tallies = tallies
        self.notes = [note for member in self.active.values() for note in member.notes]
        self.notes += self.schema.notes
        for site, member in self.members.items():
            if not member.active:
                self.notes.append(f"{site!r} was evicted, and its rows do not count")
            elif site not in tallies:
                self.notes.append(f"{site!r} did not score the final model")

    def identity(self) -> dict[str, Any]:
        return self.config.preparation.settings()

    def site_scores(self, x: Array) -> dict[str, dict[str, float]]:
        return {
            site: {"test_rows": tally["rows"], name: pooled_scores([{name: tally}])[name].item()}
            for site in self.active
            for name, tally in self.tallies.get(site, {}).items()
            if name.startswith("test")
        }

    def facts(self) -> dict[str, str]:
        rows = sum(member.rows for member in self.active.values())
        data = f"{count(rows, 'row')} at {count(len(self.active), 'site')}"
        return super().facts() | {"Data": data}
