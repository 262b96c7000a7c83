"""From options to a problem and a method."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from thinwire.cli.options import DataOptions, MethodOptions
from thinwire.cli.plugins import names_code, resolve
from thinwire.data.dataset import Dataset, check_alike, stack
from thinwire.data.scaling import Scaling
from thinwire.data.sources import load_all
from thinwire.data.splits import hold_out, split
from thinwire.errors import InputError, look_up, naming
from thinwire.methods import assembly
from thinwire.methods.method import Method
from thinwire.problems.base import Problem
from thinwire.problems.models import MODELS, infer_model

DEFAULT_CLIENTS = 10
_LISTED_PARTS = ("compressor", "downlink", "server", "schedule")


def build_method(options: MethodOptions) -> Method:
    parts = {name: resolve(value) for name, value in vars(options).items() if value is not None}
    name = parts.pop("method", None)
    if not isinstance(name, Method):
        return assembly.method(name, **parts)
    if parts:
        raise InputError(f"{options.method} is a whole method, so set its {min(parts)} there.")
    return name


def build_variants(options: MethodOptions) -> list[Method]:
    """A method for every combination of the parts that are given as comma lists."""
    given = {part: getattr(options, part) for part in _LISTED_PARTS}
    lists = [
        [(part, item.strip()) for item in text.split(",")] for part, text in given.items() if text
    ]
    return [build_method(replace(options, **dict(choice))) for choice in product(*lists)]


def build_problem(sources: Sequence[str], options: DataOptions, seed: int) -> Problem:
    if len(sources) == 1 and names_code(sources[0]):
        if options != DataOptions():
            raise InputError(f"{sources[0]} is a whole problem, so it takes no data options.")
        return resolve(sources[0])
    model = None if options.model is None else look_up("model", options.model, MODELS)
    clients, test = _clients_and_test(sources, options, seed)
    scaling = Scaling.fit(clients, scale=not options.no_scale, intercept=not options.no_intercept)
    model = model or infer_model(np.concatenate([client.labels for client in clients]))
    return model(
        [scaling.apply(client) for client in clients],
        l2=options.l2,
        kappa=options.kappa,
        nonconvex=options.nonconvex,
        weights=options.weights,
        test=None if test is None else scaling.apply(test),
    )


def _clients_and_test(
    sources: Sequence[str], options: DataOptions, seed: int
) -> tuple[list[Dataset], Dataset | None]:
    if options.test is not None and options.holdout is not None:
        raise InputError("Give --test or --holdout, not both.")
    if len(sources) > 1 and (options.split or options.clients not in (None, len(sources))):
        raise InputError(
            f"Each of the {len(sources)} files is a client, so --clients and --split do not apply."
        )
    names = [*sources] if options.test is None else [*sources, options.test]
    files = load_all(names)
    for name, data in zip(names, files, strict=True):
        check_alike(data, files[0], name, names[0])
    test = None if options.test is None else files.pop()
    if options.holdout is not None:
        pairs = []
        for name, data in zip(sources, files, strict=True):
            with naming(name):
                pairs.append(hold_out(data, options.holdout, seed=seed))
        files, test = [kept for kept, _ in pairs], stack([held for _, held in pairs])
    if len(files) > 1:
        return files, test
    count = DEFAULT_CLIENTS if options.clients is None else options.clients
    regression = options.model == "least-squares"
    return split(files[0], count, options.split or "iid", seed=seed, regression=regression), test
