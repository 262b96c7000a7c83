"""The two network experiments of Sadiev et al. 2024, on CIFAR-10."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from thinwire.amounts import number
from thinwire.arrays import Array, checksum
from thinwire.data.dataset import held_rows, split, split_rows
from thinwire.engines.driver import Budget
from thinwire.errors import InputError, need_torch
from thinwire.experiments.experiment import Claim, Entry, Experiment, Scale
from thinwire.methods.catalogue import method
from thinwire.problems.base import Problem
from thinwire.problems.linear.models import Softmax
from thinwire.results import storage
from thinwire.training.job import Job
from thinwire.training.search import search
from thinwire.training.steps import grid

if TYPE_CHECKING:
    from thinwire.torch import Images

_CLIENTS = 10
_PRETRAINED = "timm/resnet18.a1_in1k"
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class AllLayers(Experiment):
    def entries(self, data: str, scale: Scale) -> dict[str, Entry]:
        training, test = _images(data, scale)
        import torch

        from thinwire import torch as networks
        from thinwire.torch.datasets import seeded

        with seeded(scale.seed, torch.device("cpu")):
            model = networks.resnet18()
        rows = split_rows(training.labels, _CLIENTS, "sorted", scale.seed, regression=False)
        loss = torch.nn.functional.cross_entropy
        problem = networks.Problem(
            model, loss, list(map(training.take, rows)), test=test, device=scale.device
        )
        problem.name, problem.read_at = "resnet18", {**problem.read_at, "grad_norm": 2.0}
        steps = [number(own, "A step") for own in grid(scale.steps or "2^-8..2^-2", "The steps")]
        return _entries(problem, scale, grids={"step": steps}, widenings=0)


@dataclass(frozen=True)
class LastLayer(Experiment):
    def entries(self, data: str, scale: Scale) -> dict[str, Entry]:
        training, test = (
            (_features(own, scale.device), own.labels) for own in _images(data, scale)
        )
        problem = Softmax(split(training, _CLIENTS, "sorted"), l2=1e-4 / 2, test=test)
        return _entries(problem, scale)


def _entries(problem: Problem, scale: Scale, **axes: Any) -> dict[str, Entry]:
    entries = {}
    for name in ("qsgd", "q-rr", "diana", "diana-rr"):
        recipe = method(name, compressor="rand-k:5%", batch="10%")
        job = Job(problem, recipe, Budget(scale.epochs), scale.seed)
        entries[name] = Entry(job, partial(search, job, {}, **axes))
    return entries


def _images(name: str, scale: Scale) -> "list[Images]":
    need_torch()
    from thinwire.torch import load_images

    if scale.folder is None:
        raise InputError(f"Give `data_dir`: a folder of {name} as .npz files, or the one above it.")
    training, test = load_images(own if (own := scale.folder / name).is_dir() else scale.folder)
    if test is None:
        raise InputError(f"{scale.folder} has no test.npz.")
    most = scale.images or len(training)
    return [
        own.take(held_rows([own.labels], most, scale.seed)[1]) if most < len(own) else own
        for own in (training, test)
    ]


def _features(images: "Images", device: str | None) -> Array:
    """What the pretrained network makes of the images, and a 1. They are computed only once."""
    from huggingface_hub import cached_assets_path

    cache = cached_assets_path("thinwire", _PRETRAINED) / f"{checksum(images.pixels)}.safetensors"
    if not cache.exists():
        storage.write_arrays(cache, {"features": _extract(images, device)}, {})
    return np.c_[storage.read_arrays(cache)[0]["features"], np.ones(len(images))]


def _extract(images: "Images", device: str | None) -> Array:
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    from thinwire.torch import resnet18

    try:
        weights = Path(hf_hub_download(_PRETRAINED, "model.safetensors"))
    except OSError as error:
        raise InputError(f"{_PRETRAINED} could not be downloaded: {error}") from None
    network = resnet18(1000, imagenet=True)
    network.load_state_dict(load_file(weights))
    body = network[:-1].eval().to(device or "cpu")
    statistics = torch.tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION], device=device)
    mean, deviation = statistics[..., None, None]
    features = []
    with torch.no_grad():
        for at in range(0, len(images), 16):
            pixels = torch.tensor(images.pixels[at : at + 16], device=device).movedim(3, 1)
            batch = (pixels / 255 - mean) / deviation
            features.append(
                body(torch.nn.functional.interpolate(batch, 224, mode="bilinear")).cpu()
            )
    return torch.cat(features).numpy()


EXPERIMENTS: dict[str, Experiment] = {
    "resnet": AllLayers(
        "Sadiev et al. 2024: all layers of ResNet-18",
        ["cifar10"],
        200,
        [Claim("DIANA-RR beats DIANA", ["diana-rr"], ["diana"], metric="loss", margin=1.05)],
    ),
    "last-layer": LastLayer(
        "Sadiev et al. 2024: the last layer of a pretrained ResNet-18",
        ["cifar10"],
        200,
        [
            Claim(
                "Q-RR is no better than QSGD", ["q-rr"], ["qsgd"], False, metric="loss", margin=1.05
            )
        ],
    ),
}
