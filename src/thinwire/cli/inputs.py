"""From options to a problem and a method."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from thinwire.cli.options import DataOptions, MethodOptions
from thinwire.cli.plugins import names_code, resolve
from thinwire.compressors.specs import compressor
from thinwire.distributed.launch import current_ranks, prepared
from thinwire.errors import InputError, need_torch, unknown
from thinwire.methods import assembly
from thinwire.methods.catalogue import CATALOGUE
from thinwire.methods.method import Method, options_of
from thinwire.preparation import Preparation
from thinwire.problems.base import Problem
from thinwire.problems.models import MODELS

_NETWORKS = ("cnn", "resnet18")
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


def build_each(names: Sequence[str], options: MethodOptions, *, skip: bool = False) -> list[Method]:
    """The named methods, each with the options that it takes. `skip` leaves out those refused.

    A compressor goes only to those that compress.
    """
    if options.compressor is not None:
        compressor(resolve(options.compressor))
    methods, refusals = [], []
    for name in names:
        own = replace(options, method=name)
        if recipe := CATALOGUE.get(name.lower()):
            parts = options_of(recipe.estimator) | options_of(recipe.exchange)
            unused = {"sampling", "probability", "local_epochs"} - set(parts)
            unused |= {"compressor", "downlink"} if recipe.compressor == "none" else set()
            own = replace(own, **dict.fromkeys(unused))
        try:
            methods.append(build_method(MethodOptions(method=name) if names_code(name) else own))
        except InputError as refusal:
            refusals.append(refusal)
    if refusals and not (skip and methods):
        raise refusals[0]
    return methods


def or_example(sources: Sequence[str], options: DataOptions) -> tuple[Sequence[str], DataOptions]:
    """With no data: real diagnoses, at clinics that see different patients."""
    if sources:
        return sources, options
    holdout = options.holdout or (None if options.test else "20%")
    return ["breast-cancer"], replace(
        options, holdout=holdout, split=options.split or "dirichlet:1"
    )


def build_problem(sources: Sequence[str], options: DataOptions, seed: int) -> Problem:
    if len(sources) == 1 and names_code(sources[0]):
        if options != DataOptions():
            raise InputError(f"{sources[0]} is a whole problem, so it takes no data options.")
        return resolve(sources[0])
    given = dict(vars(options))
    given |= {name: not given.pop(f"no_{name}") for name in ("intercept", "scale")}
    device, augment, model = given.pop("device"), given.pop("augment"), given.pop("model")
    preparation = Preparation(**given, seed=seed)
    if model and (model in _NETWORKS or ":" in model):
        need_torch()
        from thinwire.cli import networks

        return networks.build_problem(sources, model, preparation, device, augment)
    if model and model not in MODELS:
        raise unknown("model", model, [*MODELS, *_NETWORKS, "module:function"])
    if (
        device not in (None, "cpu")
        or augment
        or any(own.endswith(".npz") or any(Path(own).glob("*.npz")) for own in sources)
    ):
        raise InputError(
            "Folders of images, --device and --augment are for networks: give --model cnn, say."
        )
    return prepared(replace(preparation, model=model), sources, current_ranks())
