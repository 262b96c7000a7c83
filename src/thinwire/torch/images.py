"""Images from .npz files, kept as bytes until a batch needs them."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from thinwire.arrays import Array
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
            for name in {"images", *["labels"] * labelled} - set(file):
                raise InputError(f"it has no array {name!r}, only {', '.join(file)}.")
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
