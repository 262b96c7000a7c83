"""Letters: flat records of plain values, which any transport can carry and nobody can trust."""

import logging
from collections.abc import Mapping, MutableMapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from thinwire.arrays import Array
from thinwire.compressors.message import Codec, Message
from thinwire.errors import InputError

T = TypeVar("T")

Letter: TypeAlias = dict[str, Any]
"""The values are whole numbers, floats, text or bytes."""
Memory: TypeAlias = MutableMapping[str, Array]
"""All that a client keeps from one letter to the next. It can be lost at any time."""

LOG = logging.getLogger("thinwire")


def entry(letter: Mapping[str, Any], name: str, kind: type[T]) -> T:
    if type(value := letter.get(name)) is not kind:
        raise InputError(f"its {name!r} is missing or of the wrong type")
    return value


def unpacked(letter: Mapping[str, Any], codecs: Mapping[str, Codec]) -> Message:
    message = Message.unpack(codecs, entry(letter, "message", bytes))
    if not all(np.isfinite(payload.decode()).all() for payload in message.values()):
        raise InputError("it holds values that are not finite")
    return message


def log_dropped(sender: object, cause: object) -> None:
    LOG.warning("Dropped a reply from %r: %s", sender, cause)
