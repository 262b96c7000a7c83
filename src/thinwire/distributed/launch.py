"""Building problems and engines for however many ranks there are. With one, it needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from thinwire.data.schema import Schema
from thinwire.engines.simulator import Simulator
from thinwire.errors import InputError, need_torch
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan
from thinwire.preparation import Preparation, Sites
from thinwire.problems.base import Problem, as_problem
from thinwire.ranks import ALONE, Ranks, launched

T = TypeVar("T")


def current_ranks(distributed: bool | None = None) -> Ranks:
    """By default, all that were launched together."""
    if not (launched() if distributed is None else distributed):
        return ALONE
    need_torch()
    from thinwire.distributed.group import world

    return world()


def make_engine(problem: Problem, method: Method, plan: Plan, ranks: Ranks) -> Simulator:
    if type(ranks) is Ranks:
        return Simulator(problem, method, plan)
    from thinwire.distributed.engine import Distributed
    from thinwire.distributed.group import Group

    assert isinstance(ranks, Group)
    return Distributed(problem, method, plan, ranks)


def across_ranks(problem: Problem) -> Problem:
    """One problem, from each rank's problem of its own clients. No rank sees another's rows."""
    if (ranks := current_ranks()) is ALONE:
        return problem
    from thinwire.distributed.sharded import Sharded

    return Sharded(as_problem(problem), ranks)


def prepared(preparation: Preparation, sources: Sequence[Any], ranks: Ranks) -> Problem:
    """With several sources and several ranks, each rank reads only its own."""
    if ranks is ALONE or len(sources) == 1:
        return together(ranks, lambda: preparation.problem(sources))
    if preparation.kappa is not None or preparation.clients not in (None, len(sources)):
        raise InputError(
            "With a file for each client on several ranks, give no --kappa or --clients."
        )
    ranks.check_alike({"files": len(sources)} | preparation.settings())
    own = [sources[client] for client in ranks.share_of(len(sources))]
    local = replace(preparation, clients=None, test=preparation.test if ranks.leads else None)
    sites, schema, rows = agreed(local, own, ranks)
    return across_ranks(together(ranks, lambda: local.among(rows).build(sites, schema)))


def agreed(preparation: Preparation, own: Sequence[Any], ranks: Ranks) -> tuple[Sites, Schema, int]:
    """This rank's rows, the schema of all, and how many training rows there are in all."""
    sites = together(ranks, lambda: preparation.read(own, own_files=ranks.size * len(own) > 1))
    summaries = [one for rank in ranks.each(lambda: preparation.summaries(sites)) for one in rank]
    return sites, preparation.agree(summaries), sum(summary["rows"] for summary in summaries)


def together(ranks: Ranks, work: Callable[[], T]) -> T:
    """What `work` gives here, unless it fails on any rank.

    An error can quote a cell, so it stays with the rank that it happened on.
    """
    try:
        done = work()
    except InputError:
        ranks.each(lambda: False)
        raise
    if not all(fine := ranks.each(lambda: True)):
        raise InputError(f"Rank {fine.index(False)} cannot use its data. Its own output says why.")
    return done


def prepare(data: Any, *, distributed: bool | None = None, **options: Any) -> Problem:
    """Read data, deal it to clients, encode and scale it, and choose the model.

    `data` is a file, a bundled data set, a DataFrame or `(features, labels)`, or a list with one
    of these for each client. The options are the fields of `Preparation`, and `distributed` is as
    in `run`.

    >>> prepare("wine", clients=4, split="sorted", holdout="20%")
    <Softmax: 4 clients, 42 weights>
    """
    sources = data if isinstance(data, list) else [data]
    return prepared(Preparation(**options), sources, current_ranks(distributed))
