"""Taking rows from any data set, with all that is random fixed by a key."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset, TensorDataset, default_collate

from thinwire.arrays import Array, checksum
from thinwire.errors import InputError
from thinwire.torch.images import Images

_FINGERPRINTED = 64
"""How many rows of a data set that is not plain arrays are read to recognise it."""


def as_dataset(given: Any, name: str) -> Any:
    if isinstance(given, tuple | list) and given and all(hasattr(part, "shape") for part in given):
        if len({len(part) for part in given}) > 1:
            raise InputError(f"{name} has arrays of different lengths.")
        given = TensorDataset(*map(torch.as_tensor, given))
    if not (hasattr(given, "__len__") and hasattr(given, "__getitem__")):
        raise InputError(f"{name} must be a Dataset with a length, or a pair of tensors.")
    if not len(given):
        raise InputError(f"{name} has no rows.")
    return given


def fetch(dataset: Any, rows: Array) -> Sequence[Any]:
    """The model's inputs, and last the targets."""
    if type(dataset) is Subset:
        return fetch(dataset.dataset, np.asarray(dataset.indices)[rows])
    if type(dataset) in (TensorDataset, Images):
        batch = dataset[rows]
    else:
        batch = default_collate([dataset[row] for row in rows.tolist()])
    if not isinstance(batch, Sequence) or len(batch) < 2:
        raise InputError(
            "Each item of a data set must be a tuple: the inputs, and then the target."
        )
    return batch


def moved(part: Any, kind: Tensor) -> Any:
    """On the model's device, and with its precision if it is floating-point."""
    if isinstance(part, Tensor):
        return part.to(kind.device, kind.dtype if part.is_floating_point() else None)
    if isinstance(part, Mapping):
        return {name: moved(own, kind) for name, own in part.items()}
    return [moved(own, kind) for own in part] if isinstance(part, list | tuple) else part


def fingerprint(dataset: Any) -> int:
    if type(dataset) is Images:
        return checksum(dataset.pixels, dataset.labels)
    count = len(dataset) if type(dataset) is TensorDataset else min(len(dataset), _FINGERPRINTED)
    with seeded(0, torch.device("cpu")):
        batch = fetch(dataset, np.arange(count) * len(dataset) // count)
    tensors = (part.detach().cpu().contiguous() for part in batch if isinstance(part, Tensor))
    return checksum(*(tensor.view(torch.uint8).numpy() for tensor in tensors))


@contextmanager
def seeded(key: int, device: torch.device) -> Iterator[None]:
    """Dropout and users' transforms draw from global generators, which are restored after."""
    gpus = [device.index] if device.type == "cuda" else []
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(gpus):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[i] for i in gpus),
        ):
            generator.manual_seed(key)
        random.seed(key)
        np.random.seed(key >> 32)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002
