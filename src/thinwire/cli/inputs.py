"""From options to a problem and a method."""

from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

from thinwire.cli.options import MethodOptions
from thinwire.compressors.specs import compressor
from thinwire.errors import InputError
from thinwire.methods.catalogue import KEYWORDS, RECIPES, as_method, takes
from thinwire.methods.method import Method
from thinwire.options import DataOptions
from thinwire.plugins import names_code, resolve
from thinwire.training.preparing import prepare
from thinwire.training.runs import run, sweep
from thinwire.training.steps import option_grid


def method_and_changes(
    options: MethodOptions, *, grids: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The method that is named, and the other options as keywords, each with its code loaded."""
    changes = {name: value for name, value in vars(options).items() if value is not None}
    method, others = resolve(changes.pop("method", None)), changes.pop("set")
    for name, value in changes.items():
        changes[name] = list(map(resolve, option_grid(value, name))) if grids else resolve(value)
    others = {name.replace("-", "_").replace("/", "."): value for name, value in others.items()}
    if own_flags := others.keys() & (signature(run).parameters | signature(sweep).parameters):
        raise InputError(f"{min(own_flags)} is no field of a part, so it does not go in --set.")
    return method, changes | others


def build_method(options: MethodOptions) -> Method:
    method, changes = method_and_changes(options)
    return as_method(method, **changes)


def build_each(names: Sequence[str], options: MethodOptions, *, skip: bool = False) -> list[Method]:
    """The named methods, each with the options that it takes. `skip` leaves out those refused.

    A compressor goes only to those that compress.
    """
    if options.compressor is not None:
        compressor(resolve(options.compressor))
    _, changes = method_and_changes(options)
    fields = {name: own for name, own in changes.items() if name not in (*KEYWORDS, "batch")}
    methods, refusals = [], []
    for name in names:
        unused = set(fields)
        if (recipe := RECIPES.get(name.lower())) and recipe.compressor == "none":
            unused |= {"compressor", "downlink"}
        try:
            base = as_method(resolve(name), **{n: changes[n] for n in changes.keys() - unused})
            methods.append(as_method(base, **{n: fields[n] for n in fields if takes(base, n)}))
        except InputError as refusal:
            refusals.append(refusal)
    for name in fields.keys() - vars(options).keys():
        if methods and not any(takes(method, name) for method in methods):
            as_method(methods[0], **{name: fields[name]})  # It says why not.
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


def build_problem(sources: Sequence[str], options: DataOptions, seed: int) -> Any:
    if len(sources) == 1 and names_code(sources[0]):
        if options != DataOptions():
            raise InputError(f"{sources[0]} is a whole problem, so it takes no data options.")
        return resolve(sources[0])
    return prepare(list(sources), **vars(options), seed=seed)
