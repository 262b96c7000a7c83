"""From data and options to a problem, for however many ranks there are."""

from collections.abc import Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from thinwire.errors import InputError, need_torch, unknown
from thinwire.problems.base import Evaluator, as_problem
from thinwire.problems.linear.models import MODELS
from thinwire.problems.linear.preparation import Preparation
from thinwire.problems.sharded import Sharded
from thinwire.ranks import ALONE, Ranks, launched

_NETWORKS = ("cnn", "resnet18")


def current_ranks(distributed: bool | None = None) -> Ranks:
    """By default, all that were launched together. One alone needs no torch."""
    if not (launched() if distributed is None else distributed):
        return ALONE
    need_torch()
    from thinwire.engines.ranks import world

    return world()


def across_ranks(problem: Evaluator) -> Evaluator:
    """One problem, from each rank's problem of its own clients. No rank sees another's rows."""
    local, ranks = as_problem(problem).local, current_ranks()
    return problem if ranks is ALONE or local is None else Sharded(local, ranks)


def prepare(data: Any, *, distributed: bool | None = None, **options: Any) -> Any:
    """Read data, deal it to clients, encode and scale it, and choose the model.

    `data` is a file, a bundled data set, a DataFrame or `(features, labels)`, or a list with one
    of these for each client. The options are the command's data options and `seed`, and
    `distributed` is as in `run`.

    >>> prepare("wine", clients=4, split="sorted", holdout="20%")
    <Softmax: 4 clients, 42 weights>
    """
    known = [field.name for field in fields(Preparation)]
    if strangers := [name for name in options if name not in known]:
        raise unknown("option", strangers[0], known)
    sources: Sequence[Any] = data if isinstance(data, list) else [data]
    model = options.pop("model", None)
    is_network = isinstance(model, str) and (model in _NETWORKS or ":" in model)
    if not (is_network or model is None or model in MODELS):
        raise unknown("model", model, [*MODELS, *_NETWORKS, "module:function"])
    preparation, ranks = Preparation(**options), current_ranks(distributed)
    holders = ranks if len(sources) > 1 else ALONE
    if holders is not ALONE:
        preparation, sources = preparation.share_of(sources, holders)

    def build() -> Any:
        if is_network:
            need_torch()
            from thinwire.torch.networks import build_problem

            return build_problem(sources, model, preparation, holders)
        if preparation.device not in (None, "cpu") or preparation.augment or _has_images(sources):
            raise InputError(
                'Folders of images, `device` and `augment` are for networks: give `model="cnn"`.'
            )
        linear = replace(preparation, model=model)
        sites, schema, rows = linear.agreed(sources, holders)
        if holders is not ALONE:
            linear = linear.among(rows)
        return holders.together(lambda: linear.build(sites, schema))

    return ranks.together(build) if holders is ALONE else Sharded(build(), holders)


def _has_images(sources: Sequence[Any]) -> bool:
    paths = [Path(source) for source in sources if isinstance(source, str | PathLike)]
    return any(path.suffix == ".npz" or any(path.glob("*.npz")) for path in paths)
