"""From users' files and tables to a linear problem, in one process or on several ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np

from thinwire.arrays import Array
from thinwire.data.agreement import Summary, agree, summarise
from thinwire.data.dataset import Dataset, held_rows, rows_by_value, split_rows, stack
from thinwire.data.schema import Part, Schema
from thinwire.data.sources import is_table, load
from thinwire.errors import InputError, look_up, naming
from thinwire.options import DataOptions
from thinwire.problems.linear.models import MODELS
from thinwire.problems.linear.problem import LinearProblem
from thinwire.ranks import Ranks

DEFAULT_CLIENTS = 10


@dataclass(frozen=True)
class Sites:
    """The rows that one process holds."""

    training: list[Part]
    names: list[str]
    test: dict[str, Part]
    """By site, or under "" if the held-out rows belong to none."""
    notes: list[str]
    own_files: bool


@dataclass(frozen=True, kw_only=True)
class Preparation(DataOptions):
    """Reads rows, deals them to clients, agrees on a schema, and builds the problem."""

    seed: int = 0

    def __post_init__(self) -> None:
        vars(self)["label"] = None if self.label is None else str(self.label)
        for option in ("drop", "category"):
            vars(self)[option] = tuple(map(str, np.array(vars(self)[option], object, ndmin=1)))
        for option in ("intercept", "penalise_intercept", "scale", "augment"):
            if vars(self)[option] not in (True, False):
                raise InputError(f"`{option}` must be True or False, not {vars(self)[option]!r}.")
        if not isinstance(self.split, str | None):
            raise InputError(f"`split` must be text, such as iid, not {self.split!r}.")
        if self.model is not None:
            look_up("model", self.model, MODELS)
        if self.test is not None and self.holdout is not None:
            raise InputError("Give `test` or `holdout`, not both.")

    @property
    def free_intercept(self) -> bool:
        return self.intercept and not self.penalise_intercept and self.kappa is None

    def settings(self) -> dict[str, str]:
        """Those that all sites must share."""
        return {name: str(value) for name, value in vars(self).items() if name != "test"}

    def among(self, rows: int) -> "Preparation":
        """With the default penalty of a problem that has so many rows in all."""
        return replace(self, l2=0.5 / rows) if (self.l2, self.nonconvex) == (None, None) else self

    def share_of(self, sources: Sequence[Any], ranks: Ranks) -> tuple[Self, Sequence[Any]]:
        """With a source for each client, the options and the sources of this rank."""
        if self.kappa is not None or self.clients not in (None, len(sources)):
            raise InputError(
                "With a file for each client on several ranks, give no `kappa` or `clients`."
            )
        ranks.check_alike({"files": len(sources)} | self.settings())
        own = [sources[client] for client in ranks.share_of(len(sources))]
        return replace(self, clients=None, test=self.test if ranks.leads else None), own

    def read(self, sources: Sequence[Any], *, own_files: bool) -> Sites:
        if not sources:
            raise InputError("There is no data.")
        if own_files and (self.split or self.clients not in (None, len(sources))):
            raise InputError(
                "Each of the files is a client, so `clients` and `split` do not apply."
            )
        parts = [self._read(source) for source in sources]
        notes = [note for part in parts for note in getattr(part, "notes", ())]
        names = [str(s) if isinstance(s, str | PathLike) else str(i) for i, s in enumerate(sources)]
        test: dict[str, Part] = {}
        for i, name in enumerate(names if self.holdout is not None else ()):
            with naming(name):
                sites = getattr(parts[i], "sites", None)
                keys = [parts[i].labels] if sites is None else [parts[i].labels, sites]
                kept, held = held_rows(keys, self.holdout or 0, self.seed)
            test |= {name: parts[i].take(held)} if own_files else self._by_site(parts[i].take(held))
            parts[i] = parts[i].take(kept)
        if own_files:
            return Sites(parts, names, test, notes, own_files)
        dealt = self._by_site(parts[0]) if self._site_column else self._dealt(parts[0])
        return Sites(list(dealt.values()), list(dealt), test, notes, own_files)

    def deal(self, labels: Array) -> list[Array]:
        """Each client's rows, where no column or file decides."""
        clients = DEFAULT_CLIENTS if self.clients is None else self.clients
        regression = self.model == "least-squares"
        return split_rows(labels, clients, self.split or "iid", self.seed, regression)

    def summaries(self, sites: Sites) -> list[Summary]:
        return [summarise(part, self.model, private=sites.own_files) for part in sites.training]

    def agree(self, summaries: Sequence[Summary]) -> Schema:
        return agree(summaries, self.model, self.label, scale=self.scale, intercept=self.intercept)

    def agreed(self, sources: Sequence[Any], ranks: Ranks) -> tuple[Sites, Schema, int]:
        """This rank's rows, the schema of all, and how many training rows there are in all."""
        own_files = ranks.size * len(sources) > 1
        sites = ranks.together(lambda: self.read(sources, own_files=own_files))
        summaries = [one for rank in ranks.each(lambda: self.summaries(sites)) for one in rank]
        return sites, self.agree(summaries), sum(summary["rows"] for summary in summaries)

    def build(self, sites: Sites, schema: Schema) -> LinearProblem:
        test, notes = sites.test, [*sites.notes, *schema.notes]
        if self.test is not None:
            if is_table(self.test):
                reader = schema.reader(self.decimal, labelled=True, site=self._site_column)
                test = self._by_site(table := reader.read(self.test))
                notes += [f"{note} in the test data" for note in table.notes]
            else:
                test = {"": load(self.test)}
        with naming("The test data"):
            held = [schema.apply(part) for part in test.values()]
        problem = MODELS[schema.model](
            [schema.apply(part) for part in sites.training],
            **{name: getattr(self, name) for name in ("l2", "kappa", "nonconvex", "weights")},
            free_intercept=self.free_intercept and schema.scaling.intercept,
            test=stack(held) if held else None,
            schema=schema,
        )
        problem.client_names, problem.notes = sites.names, notes
        if held and "" not in test:
            rows = np.split(np.arange(sum(map(len, held))), np.cumsum(list(map(len, held)))[:-1])
            problem.test_sites = dict(zip(test, rows, strict=True))
        return problem

    @property
    def _site_column(self) -> str | None:
        kind, _, name = (self.split or "").partition(":")
        if kind == "column" and (not name or self.clients is not None):
            raise InputError(
                "The split column:NAME needs a name, and makes each of its values a client."
            )
        return name if kind == "column" else None

    def _read(self, source: Any) -> Part:
        if not is_table(source):
            if self.label or self.drop or self.category or self.decimal or self._site_column:
                raise InputError(
                    "Columns can be named only in a table: a DataFrame, or a file that ends in "
                    ".csv, .tsv or .parquet."
                )
            return load(source)
        from thinwire.data.tables import TableReader

        reader = TableReader(
            self.label, self._site_column, self.drop, self.category, (), self.decimal
        )
        return reader.read(source)

    def _dealt(self, part: Part) -> dict[str, Part]:
        return {str(client): part.take(own) for client, own in enumerate(self.deal(part.labels))}

    def _by_site(self, part: Part) -> dict[str, Part]:
        if isinstance(part, Dataset) or part.sites is None:
            return {"": part}
        return {str(part.sites[rows[0]]): part.take(rows) for rows in rows_by_value(part.sites)}
