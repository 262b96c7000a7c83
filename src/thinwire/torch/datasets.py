"""Data sets: images from files, and rows of any kind, with all that is random fixed by a key."""

import random
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate

from thinwire.arrays import Array, checksum
from thinwire.errors import InputError, naming

CENTRE, SCALE = 127.5, 64.0
"""A fixed scaling needs no agreement, and suits any later image."""


@dataclass(frozen=True)
class Images(Dataset[tuple[Tensor, Tensor]]):
    """Indexing gives (pixels − 127.5)/64, channels first, and the class numbers."""

    pixels: Array
    """`[images, height, width, channels]`, from 0 to 255."""
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> tuple[Tensor, Tensor]:
        pixels = torch.tensor(self.pixels[rows]).movedim(-1, -3)
        return (pixels - CENTRE) / SCALE, torch.tensor(self.labels[rows]).long()

    def take(self, rows: Array) -> "Images":
        return replace(self, pixels=self.pixels[rows], labels=self.labels[rows])


def load_images(source: str | PathLike[str]) -> tuple[Images, Images | None]:
    """The training and test images of a folder, or of one file.

    Each .npz file has `images` and `labels`. In a folder, those named `test…` are held out.
    """
    path = Path(source)
    if not path.is_dir():
        return read_images([path]), None
    files = sorted(path.glob("*.npz"))
    tests = [file for file in files if file.name.lower().startswith("test")]
    if len(files) == len(tests):
        raise InputError(f"{path} has no .npz file to train on.")
    return read_images([f for f in files if f not in tests]), read_images(tests) if tests else None


def read_images(paths: Sequence[Path], *, labelled: bool = True) -> Images:
    parts = []
    for path in paths:
        with naming(path):
            parts.append(_read(path, labelled))
            if parts[-1][0].shape[1:] != parts[0][0].shape[1:]:
                raise InputError(f"its images differ in size from those of {paths[0]}.")
    return Images(*map(np.concatenate, zip(*parts, strict=True)))


def flip_and_shift(images: Tensor) -> Tensor:
    """Mirror half of a batch, and move each image by up to an eighth of its height."""
    count, _, height, width = images.shape
    reach = height // 8
    padded = torch.nn.functional.pad(images, (reach,) * 4)
    corners = torch.randint(2 * reach + 1, (count, 2)).tolist()
    crops = (
        own[:, y : y + height, x : x + width] for own, (y, x) in zip(padded, corners, strict=True)
    )
    flips = (torch.rand(count) < 0.5).tolist()
    return torch.stack([c.flip(2) if flip else c for c, flip in zip(crops, flips, strict=True)])


def _read(path: Path, labelled: bool) -> tuple[Array, Array]:
    try:
        with path.open("rb") as raw, np.load(raw) as file:
            needed = {"images", "labels"} if labelled else {"images"}
            if missing := needed - set(file):
                raise InputError(f"it has no array {min(missing)!r}, only {', '.join(file)}.")
            pixels = file["images"]
            labels = file["labels"].ravel() if labelled else np.zeros(len(pixels), int)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read as .npz ({error}).") from None
    pixels = pixels[..., None] if pixels.ndim == 3 else pixels
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] > 4:
        found = f"{pixels.dtype} of shape {pixels.shape}"
        raise InputError(f"images must be uint8 [images, height, width, channels], not {found}.")
    if not len(pixels) or len(labels) != len(pixels):
        raise InputError(f"it has {len(pixels):,} images and {len(labels):,} labels.")
    return pixels, labels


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
