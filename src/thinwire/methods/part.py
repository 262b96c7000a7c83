"""Parts: the pieces of a method, each of which describes itself."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self
from zlib import crc32

import numpy as np

from thinwire.amounts import number
from thinwire.arrays import State, checksum
from thinwire.compressors.base import Codecs, Message
from thinwire.errors import InputError, look_up
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Shape

if TYPE_CHECKING:
    from thinwire.methods.exchange import Report
    from thinwire.methods.method import Method


@dataclass(frozen=True)
class Hyperparameter:
    """A number that can differ between lanes. A part reads it as `round.lanes.NAME`."""

    default: "float | Callable[[Method, Shape], float] | None" = None
    """With none, a run that does not give the number searches for it."""
    check: Callable[[str, float], object] = lambda what, value: None
    candidates: "Callable[[Method, Shape], Sequence[float]] | None" = None
    """Where a search starts."""


class Part:
    """An immutable piece of a method. Whatever changes during a run is in its declared state.

    Labels, comparisons, resuming, sweeps and config files know a part only by `str(part)`, its
    `options` and its `hyperparameters`.
    """

    reports: "Sequence[Report]" = ()
    """What the clients must send for this part, beside their gradients."""
    announced: tuple[str, ...] = ()
    """The server's vectors that go out in full after each round, into `round.shared`."""
    cheaper = "fewer clients, or a method with no shifts, such as q-rr"
    """What to use instead, if this part's state does not fit in memory."""

    def __str__(self) -> str:
        """The `name` that the class itself declares. A subclass is never taken for its parent."""
        return str(vars(type(self)).get("name", type(self).__name__))

    def options(self) -> dict[str, Any]:
        """Its fields and attributes, but for a built-in part's fields that its name tells."""
        found: dict[str, Any] = {}
        hidden: set[str] = set()
        for cls in reversed(type(self).__mro__):
            if cls.__module__.startswith("thinwire."):
                own_fields = fields(cls) if is_dataclass(cls) else ()
                hidden.update(field.name for field in own_fields if not field.repr)
            else:
                numbers = {n: own for n, own in vars(cls).items() if type(own) in (int, float)}
                found |= {name: own for name, own in numbers.items() if not name.startswith("_")}
        return {
            name: own for name, own in (found | _attributes(self)).items() if name not in hidden
        }

    def with_option(self, name: str, value: object) -> Self:
        """A copy with one option changed. Text is read as the kind of value that it replaces."""
        options = self.options()
        value = _read_like(options[name], value, name)
        arguments = inspect.signature(type(self)).parameters
        if name not in arguments:
            object.__setattr__(changed := copy(self), name, value)
            return changed
        if is_dataclass(self) and name in {field.name for field in fields(self)}:
            return replace(self, **{name: value})
        if lost := arguments.keys() - options.keys():
            raise InputError(f"{self} cannot be made anew: it has no attribute {min(lost)!r}.")
        return type(self)(**{own: options[own] for own in arguments} | {name: value})

    def is_notable(self, option: str) -> bool:
        """Whether a summary mentions the option: it is the batch, or is not the class's own."""
        usual = plain(getattr(type(self), option, None))
        return option == "batch" or plain(self.options()[option]) != usual

    def hyperparameters(self) -> Mapping[str, float | Hyperparameter]:
        """The numbers that it reads from `round.lanes`, each with its default."""
        return {}

    @property
    def is_coordinatewise(self) -> bool:
        """Whether it treats each coordinate alone. A subclass must declare that anew."""
        return bool(vars(type(self)).get("coordinatewise", False))

    def client_state(self, plan: Plan) -> dict[str, int]:
        """The name and length of each vector that a client keeps. They start at zero."""
        return {}

    def server_state(self, plan: Plan) -> dict[str, int]:
        """The same for the server."""
        return {}

    def shared_state(self, plan: Plan) -> dict[str, int]:
        """The same for what all parties hold alike in `round.shared`. Only `receive` changes it."""
        lengths = self.server_state(plan)
        if missing := set(self.announced) - lengths.keys():
            raise InputError(f"{self} announces {min(missing)!r}, which its server state lacks.")
        return {name: lengths[name] for name in self.announced}

    @property
    def announces(self) -> bool:
        return bool(self.announced) or type(self).announce is not Part.announce

    def broadcasts(self, round: Round) -> Codecs:
        """The payloads that the server sends for this part at the end of a round."""
        sizes = {name: round.shared[name].shape[2] for name in self.announced}
        return Codecs({name: round.in_full(size) for name, size in sizes.items()})

    def announce(self, state: State, round: Round) -> Message:
        """Server: those payloads, from the part's state."""
        codecs = self.broadcasts(round)
        return Message({name: codecs[name].encode(state[name]) for name in self.announced})

    def receive(self, sent: Message, round: Round) -> None:
        """Everyone: update `round.shared` with what was announced."""
        for name in self.announced:
            round.shared[name] = sent[name].decode(round.plan.kind)


def plain(value: Any, depth: int = 6) -> Any:
    """A value as JSON that is the same in every process, and differs if the value does."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else str(value)
    if not depth:  # Objects can hold each other.
        return "…"
    if isinstance(value, list | tuple | Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        texts = [str(plain(item, depth - 1)) for item in items]
        return f"({', '.join(texts if isinstance(value, Sequence) else sorted(texts))})"
    if isinstance(value, Part):
        return f"{value}{plain(value.options(), depth)}"
    if hasattr(value, "__array__"):
        return f"array {checksum(value):08x}"
    if isinstance(value, partial):
        return plain(value.func) + plain([*value.args, *value.keywords.items()], depth)
    if inspect.isfunction(value):
        code = value.__code__
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        held += [*(value.__defaults__ or ()), *filter(np.isscalar, code.co_consts), *code.co_names]
        held += filter(np.isscalar, map(value.__globals__.get, code.co_names))
        return f"{value.__name__} {crc32(code.co_code + plain(held, depth).encode()):08x}"
    text, address, _ = str(getattr(value, "__name__", value)).partition(" at 0x")
    return text + plain(_attributes(value), depth) if address else text


def _attributes(value: object) -> dict[str, Any]:
    """Those in its dictionary and in its slots, but for caches."""
    state = object.__getstate__(value)
    pieces = state if isinstance(state, tuple) else (state,)
    found = {name: own for piece in pieces for name, own in (piece or {}).items()}
    cached = {n for n in found if isinstance(getattr(type(value), n, None), cached_property)}
    return {name: own for name, own in found.items() if name not in cached}


def _read_like(old: object, new: object, name: str) -> object:
    if isinstance(new, str) and isinstance(old, bool):
        return look_up(f"value of {name}", new.lower(), {"true": True, "false": False})
    if isinstance(new, str) and isinstance(old, tuple | list) and old:
        return type(old)(_read_like(old[0], item.strip(), name) for item in new.split(","))
    if isinstance(old, str) or not isinstance(old, int | float | None):
        return new
    if isinstance(new, str) and old is None and new.isdecimal():
        return int(new)
    if isinstance(new, str) and not new.endswith("%"):
        try:
            new = number(new, name)
        except InputError:
            if old is not None:
                raise
    is_whole = isinstance(new, float) and new.is_integer()
    return int(new) if is_whole and isinstance(old, int) else new  # type: ignore[call-overload]
