"""`thinwire theory`: reading constants, and printing certificates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from thinwire.amounts import count, number, size
from thinwire.cli.commands import with_flags
from thinwire.cli.inputs import build_each, build_method, build_problem
from thinwire.cli.options import MethodOptions, NumberOptions, TheoryOptions
from thinwire.cli.printing import print_labelled, print_table
from thinwire.errors import InputError, look_up, unknown
from thinwire.methods.catalogue import CATALOGUE
from thinwire.options import DataOptions
from thinwire.problems.base import as_problem
from thinwire.theory.certificate import Certificate, certify
from thinwire.theory.constants import Constants, measure
from thinwire.training.steps import TimesTheory, value

_METRICS = {"gap": "f − f*", "grad_norm": "‖∇f‖"}
_SHOWN_CONSTANTS = ("L", "Lmax", "mu", "heterogeneity", "variance", "start_gap")


def certify_all(
    data: Sequence[str],
    source: DataOptions,
    recipe: MethodOptions,
    numbers: NumberOptions,
    asked: TheoryOptions,
    one: bool,
) -> list[Certificate]:
    if bool(data) == bool(asked.constants):
        raise InputError("Give either DATA or --constants.")
    methods = [build_method(recipe)] if one else build_each(list(CATALOGUE), recipe, skip=True)
    if asked.constants:
        constants = _read_constants(asked.constants)
    else:
        constants = measure(as_problem(build_problem(data, source, asked.seed)))
    given, found = {name: value(own, name) for name, own in vars(numbers).items()}, []
    for method in methods:
        # In a table, a method ignores the numbers that it has no use for.
        useful = given if one else ("step", "momentum", *method.hyperparameters)
        check = partial(certify, constants, method, target=asked.target, mode=asked.mode)
        found.append(_certify(check, {name: given[name] for name in given if name in useful}))
    return found


def _certify(check: Callable[..., Certificate], given: Mapping[str, object]) -> Certificate:
    numbers = {name: own for name, own in given.items() if isinstance(own, float)}
    found = check(**numbers)
    multiples = {
        name: multiple.factor * step
        for name, multiple in given.items()
        if isinstance(multiple, TimesTheory) and (step := getattr(found, name, None))
    }
    return check(**numbers | multiples) if multiples else found


def _read_constants(text: str) -> Constants:
    names, given = [field.name for field in fields(Constants)], dict[str, Any]()
    for item in text.split(","):
        name, _, written = map(str.strip, item.partition("="))
        if name not in names:
            raise unknown("constant", name, names)
        truths = {"": True, "true": True, "false": False}
        is_flag = name in ("convex", "free_intercept")
        given[name] = (
            look_up("value", written.lower(), truths) if is_flag else number(written, name)
        )
    for name in ("clients", "dimension"):
        if not given.get(name, 0.5).is_integer():
            raise InputError(f"The constants need a whole number for {name}, as in {name}=10.")
        given[name] = int(given[name])
    return Constants(**given)


def print_certificate(found: Certificate) -> None:
    lines = [_problem(found.constants), ("Method", f"{found.method}, ω {found.omega:.4g}")]
    if found:
        metric = _METRICS[found.metric or ""]
        steps = {"step": found.step, "local step": found.local_step, "alpha": found.alpha}
        if found.step != found.largest_step:
            steps["largest step"] = found.largest_step
        lines += [
            ("Theorem", found.theorem or ""),
            ("Note", found.note or ""),
            ("Assumes", "; ".join(found.assumptions)),
            ("Terms", _listed(found.terms)),
            ("Certified", _listed(steps)),
            ("Floor", "unknown" if found.floor is None else f"{metric} {found.floor:.3g}"),
        ]
        if found.target is not None:
            lines.append(("Target", f"{metric} ≤ {found.target:g} {_reach(found)}"))
    else:
        lines.append(("Uncertified", found.reason or ""))
    if found.rule_of_thumb:
        lines.append(("Rule of thumb", f"{_listed(found.rule_of_thumb)} (not proved)"))
    print_labelled(lines)


def print_certificates(certificates: Sequence[Certificate]) -> None:
    note = next((found.note for found in certificates if found.note), "")
    print_labelled([_problem(certificates[0].constants), ("Note", note)])
    rows = [["Method", "Step", "Local step", "Error", "Floor", "Rounds", "Bytes", "Theorem"]]
    for found in filter(None, certificates):
        total = None if found.rounds is None else (found.bytes_up or 0) + (found.bytes_down or 0)
        figures = [_figure(found.step), _figure(found.local_step), _METRICS[found.metric or ""]]
        figures += [_figure(found.floor), _figure(found.rounds), size(total) if total else "-"]
        rows.append([found.method, *figures, found.theorem or ""])
    if certificates[0].target is None:
        rows = [[*row[:5], row[7]] for row in rows]
    print()
    print_table(rows)
    if others := [
        ["", found.method, with_flags(found.reason or "")] for found in certificates if not found
    ]:
        print("\nUncertified:")
        print_table(others)


def _problem(constants: Constants) -> tuple[str, str]:
    known = constants.summary()
    shape = f"{count(constants.clients, 'client')}, {count(constants.dimension, 'weight')}"
    return "Problem", f"{shape}, {_listed({name: known[name] for name in _SHOWN_CONSTANTS})}"


def _reach(found: Certificate) -> str:
    if found.rounds is not None:
        traffic = f"{size(found.bytes_up or 0)} up and {size(found.bytes_down or 0)} down"
        return f"after {count(found.rounds, 'round')}, with {traffic} per client"
    if found.floor is not None and found.floor > (found.target or 0) / 2:
        return "is out of reach: the floor is too high"
    return f"needs more constants; unknown are {', '.join(found.constants.unknown)}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _listed(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.5g}" for name, value in values.items() if value is not None)
