"""The charter of a federation: all that its sites and its server have agreed on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.data.schema import Schema
from thinwire.errors import InputError, unknown, whole_number
from thinwire.methods.assembly import method
from thinwire.methods.diana import Diana, DianaMirrored
from thinwire.methods.lanes import Setting
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan
from thinwire.preparation import Preparation
from thinwire.problems.models import MODELS
from thinwire.problems.outline import Outline
from thinwire.problems.predictor import Predictor

_DATA = (
    "model",
    "label",
    "drop",
    "category",
    "decimal",
    "holdout",
    "weights",
    "l2",
    "nonconvex",
    "intercept",
    "scale",
    "seed",
)
_METHOD = (
    "method",
    "compressor",
    "downlink",
    "server",
    "schedule",
    "batch",
    "sampling",
    "local_epochs",
)
_NUMBERS = tuple(field.name for field in fields(Setting))
OPTIONS = (*_DATA, *_METHOD, *_NUMBERS, "rounds")


class Remote(Outline):
    """A linear model whose rows are at the sites."""

    def __init__(self, schema: Schema, largest: int, strength: float, columns: Any) -> None:
        self.schema = schema
        outputs = len(schema.classes or ()) if schema.model == "softmax" else 1
        super().__init__(
            outputs * (len(schema.scaling.scale) + schema.scaling.intercept),
            np.array([largest]),
            "rows",
        )
        self.ridge = 2 * strength / MODELS[schema.model].row_loss.curvature_bound
        self.column_summaries = None if columns is None else np.array([columns])

    def model(self, x: Array) -> Predictor:
        return Predictor(self.schema, x)

    def saved(self, x: Array) -> tuple[dict[str, Array], dict[str, Any]]:
        return self.model(x).saved()


@dataclass(frozen=True)
class Charter:
    """It is plain JSON, and names parts but no code."""

    options: Mapping[str, Any]
    schema: dict[str, Any] | None = None
    rows: int = 0
    """At the founding, in all. It fixes the default penalty."""
    largest: int = 0
    """The rows of the largest site, which fix the number of batches."""
    columns: list[list[float]] | None = None
    """What the frame is made from."""

    def __post_init__(self) -> None:
        for name in set(self.options) - set(OPTIONS):
            raise unknown("option", name, OPTIONS)
        self.method.check(self.setting)
        if not self.method.exchange.allows_absence:
            raise InputError(
                f"{self.method.name} cannot do without a client, so it is unfit for a federation."
            )
        for name, needed in [
            ("step", not self.method.tunes_itself),
            ("local_step", self.method.takes_local_step),
        ]:
            if needed and name not in self.options:
                raise InputError(
                    f"Give the {name.replace('_', '-')}: a search would take too many rounds."
                )

    @cached_property
    def text(self) -> str:
        return json.dumps({field.name: getattr(self, field.name) for field in fields(self)})

    @property
    def rounds(self) -> int:
        return whole_number("The number of rounds", self.options.get("rounds", 200))

    @property
    def setting(self) -> Setting:
        return Setting(**self._some(_NUMBERS))

    @cached_property
    def preparation(self) -> Preparation:
        given = self._some(_DATA)
        given |= {name: given[name].split(",") for name in ("drop", "category") if name in given}
        return Preparation(**given).among(self.rows or 1)

    @cached_property
    def method(self) -> Method:
        """Rounds take seconds, so the default is the one that needs fewest."""
        given = self._some(_METHOD)
        numbers_given = bool({"step", "momentum"} & set(self.options))
        if not (given or numbers_given):
            given = {"server": "l-bfgs", "compressor": "none"}
        found = method(given.pop("method", None), **given).settled_for(numbers_given=numbers_given)
        # With everyone present the two are the same, and with dropouts only DIANA is exact.
        return replace(found, exchange=Diana()) if type(found.exchange) is DianaMirrored else found

    @cached_property
    def outline(self) -> Remote:
        assert self.schema is not None
        strength = self.preparation.nonconvex or self.preparation.l2 or 0.0
        return Remote(Schema.from_json(self.schema), self.largest, strength, self.columns)

    @cached_property
    def plan(self) -> Plan:
        return self.method.plan(self.outline, [self.setting], self.preparation.seed, self.rounds)

    def _some(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}
