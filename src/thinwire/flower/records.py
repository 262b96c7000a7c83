"""Requests, replies and memory as Flower's records."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, Context, Message

from thinwire.arrays import Array
from thinwire.engines.federation.protocol import Memory
from thinwire.errors import InputError

KEY = "thinwire"


def as_record(arrays: Mapping[str, Array]) -> ArrayRecord:
    return ArrayRecord({name: FlowerArray(array) for name, array in arrays.items()})


def as_arrays(record: ArrayRecord) -> dict[str, Array]:
    try:
        return {name: array.numpy() for name, array in record.items()}
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(f"an array cannot be read ({error})") from None


def as_config(entries: Any) -> ConfigRecord:
    return ConfigRecord(entries)


def entries_of(message: Message) -> Any:
    """Our request or reply in a message, or an empty dictionary."""
    return dict(message.content.config_records.get(KEY, {}))


@contextmanager
def memory_of(context: Context) -> Iterator[Memory]:
    """Changes are kept only if the block ends well."""
    memory = as_arrays(context.state.array_records.get(KEY, ArrayRecord()))
    yield memory
    context.state[KEY] = as_record(memory)
