"""Letters and memory as Flower's records."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, Context, Message

from thinwire.arrays import Array
from thinwire.errors import InputError
from thinwire.lossy.letters import Letter, Memory

KEY = "thinwire"


def as_record(arrays: Mapping[str, Array]) -> ArrayRecord:
    return ArrayRecord({name: FlowerArray(array) for name, array in arrays.items()})


def as_arrays(record: ArrayRecord) -> dict[str, Array]:
    try:
        return {name: array.numpy() for name, array in record.items()}
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(f"an array cannot be read ({error})") from None


def letter_of(message: Message) -> Letter:
    return dict(message.content.config_records.get(KEY, {}))


@contextmanager
def memory_of(context: Context) -> Iterator[Memory]:
    """Changes are kept only if the block ends well."""
    memory = as_arrays(context.state.array_records.get(KEY, ArrayRecord()))
    yield memory
    context.state[KEY] = as_record(memory)
