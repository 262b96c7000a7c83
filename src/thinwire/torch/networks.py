"""Networks by name (`cnn`, `resnet18`, `module:function`): their layers, problems and scores."""

import inspect
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thinwire.arrays import Array
from thinwire.data.dataset import are_fractional, held_rows
from thinwire.data.schema import Schema
from thinwire.errors import InputError
from thinwire.plugins import resolve_function
from thinwire.problems.linear.predictor import Predictor
from thinwire.problems.linear.preparation import Preparation
from thinwire.ranks import Ranks
from thinwire.torch.datasets import Images, flip_and_shift, load_images, read_images, seeded
from thinwire.torch.problem import Problem


def cnn(classes: int = 10, channels: int = 3) -> nn.Module:
    """Three convolutions and a linear layer: 66,570 parameters for CIFAR-10."""
    layers: list[nn.Module] = []
    for width, wider in [(channels, 32), (32, 64), (64, 64)]:
        convolution = nn.Conv2d(width, wider, 3, padding=1)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(1024, classes))


def resnet18(classes: int = 10, channels: int = 3, *, imagenet: bool = False) -> nn.Sequential:
    """He et al. 2016, for small images or with ImageNet's stem. Names are those of timm."""
    layers: dict[str, nn.Module] = {
        "conv1": _convolution(channels, 64, *((7, 2) if imagenet else (3, 1))),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(inplace=True),
        "maxpool": nn.MaxPool2d(3, 2, 1) if imagenet else nn.Identity(),
    }
    for number, (width, wider) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
        layers[f"layer{number}"] = nn.Sequential(_Block(width, wider), _Block(wider, wider))
    layers |= {
        "pool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(512, classes),
    }
    return nn.Sequential(OrderedDict(layers))


class _Block(nn.Module):
    def __init__(self, width: int, wider: int) -> None:
        super().__init__()
        stride = wider // width
        self.conv1, self.bn1 = _convolution(width, wider, 3, stride), nn.BatchNorm2d(wider)
        self.conv2, self.bn2 = _convolution(wider, wider, 3, 1), nn.BatchNorm2d(wider)
        shortcut = (
            (_convolution(width, wider, 1, stride), nn.BatchNorm2d(wider)) if stride > 1 else ()
        )
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, images: Tensor) -> Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(images)).relu_()))
        return (inner + self.downsample(images)).relu_()


def _convolution(width: int, wider: int, size: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(width, wider, size, stride, size // 2, bias=False)


BUILT_IN = {"cnn": cnn, "resnet18": resnet18}
_BATCH = 256


def build_problem(sources: Sequence[Any], name: str, options: Preparation, ranks: Ranks) -> Problem:
    """The problem of this rank's `sources`, with classes and columns that all `ranks` agree on."""
    if options.kappa or options.nonconvex:
        raise InputError("A network takes `l2`, but not `kappa` or `nonconvex`.")
    of_images = all(
        isinstance(own, str | PathLike) and (Path(own).is_dir() or Path(own).suffix == ".npz")
        for own in sources
    )
    if not of_images and (name in BUILT_IN or options.augment):
        raise InputError(f"{name} needs images here: an .npz file, or a folder of them.")
    clients, test, description = (_images if of_images else _rows)(sources, options, ranks)
    description["model"], classes = name, description["classes"]
    problem = Problem(
        _network(name, description, options.seed),
        nn.functional.cross_entropy if classes else _squared_error,
        clients,
        test=test,
        l2=options.l2 or 0.0,
        weights=options.weights,
        device=options.device,
        augment=flip_and_shift if options.augment else None,
    )
    problem.name, problem.description = name, description
    problem.notes = description.pop("notes", [])
    return problem


def scores(
    state: dict[str, Array],
    description: dict[str, Any],
    name: str | None,
    data: str,
    decimal: str | None,
) -> Array:
    """`[rows, outputs]`. Code that the folder names is never run: the user has to name it again."""
    if name is None and description["model"] not in BUILT_IN:
        raise InputError(
            f"The run was trained with {description['model']}. Give that here too, as `model`."
        )
    network = _network(name or description["model"], description, 0).eval()
    try:
        network.load_state_dict({key: torch.from_numpy(own) for key, own in state.items()})
    except RuntimeError as error:
        raise InputError(f"That is not the model of this run: {error}") from None
    if "schema" in description:
        matrix = Predictor(Schema.from_json(description["schema"]), np.zeros(0)).prepared(
            data, decimal
        )
        batches = (_dense(matrix[at : at + _BATCH]) for at in range(0, matrix.shape[0], _BATCH))
    else:
        images = read_images([Path(data)], labelled=False)
        if list(images.pixels.shape[1:]) != description["shape"]:
            raise InputError(
                f"The model takes images of {description['shape']}, not {images.pixels.shape[1:]}."
            )
        batches = (images[at : at + _BATCH][0] for at in range(0, len(images), _BATCH))
    with torch.no_grad():
        kind = next(network.parameters())
        outputs = [network(own.to(kind)).reshape(len(own), -1) for own in batches]
    return torch.cat(outputs).double().numpy()


def _network(name: str, description: dict[str, Any], seed: int) -> nn.Module:
    """The function gets those of `classes`, `channels` and `features` that it asks for."""
    function = BUILT_IN.get(name) or resolve_function(name)
    outputs, last = len(description["classes"] or [0]), description["shape"][-1]
    known = {"classes": outputs, "num_classes": outputs, "channels": last, "features": last}
    try:
        asked = {key: known[key] for key in inspect.signature(function).parameters if key in known}
        with seeded(seed, torch.device("cpu")):
            network = function(**asked)
    except TypeError as error:
        raise InputError(
            f"{name} must be a function of classes, channels or features: {error}."
        ) from None
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not a {type(network).__name__}.")
    return network


def _images(
    sources: Sequence[str], options: Preparation, ranks: Ranks
) -> tuple[list[Any], Any, dict[str, Any]]:
    own_files = len(sources) > 1 or ranks.size > 1
    parts, tests = ranks.together(lambda: _read_images(sources, options, own_files))
    said = ranks.each(
        lambda: [[own.pixels.shape[1:], np.unique(own.labels).tolist()] for own in parts + tests]
    )
    shapes, labels = zip(*(file for rank in said for file in rank), strict=True)
    if len(set(map(tuple, shapes))) > 1:
        raise InputError("The images differ in size.")
    classes = np.unique(np.concatenate(labels))
    if len({isinstance(own[0], str) for own in labels}) > 1 or are_fractional(classes):
        raise InputError("The images' labels must be classes: all whole numbers, or all text.")
    parts = [Images(own.pixels, np.searchsorted(classes, own.labels)) for own in parts]
    if not own_files:
        parts = list(map(parts[0].take, options.deal(parts[0].labels)))
    test = None
    if tests:
        numbers = np.searchsorted(classes, np.concatenate([own.labels for own in tests]))
        test = Images(np.concatenate([own.pixels for own in tests]), numbers)
    return parts, test, {"classes": classes.tolist(), "shape": list(shapes[0])}


def _read_images(
    sources: Sequence[str], options: Preparation, own_files: bool
) -> list[list[Images]]:
    if options.label or options.drop or (own_files and (options.split or options.clients)):
        raise InputError("Images have no columns, and each of several files is already a client.")
    parts, tests = zip(*map(load_images, sources), strict=True)
    if options.holdout:
        cuts = [held_rows([part.labels], options.holdout, options.seed) for part in parts]
        return [[part.take(cut[i]) for part, cut in zip(parts, cuts, strict=True)] for i in (0, 1)]
    return [
        list(parts),
        [load_images(options.test)[0]] if options.test else list(filter(None, tests)),
    ]


def _rows(
    sources: Sequence[str], options: Preparation, ranks: Ranks
) -> tuple[list[Any], Any, dict[str, Any]]:
    sites, schema, _ = options.agreed(sources, ranks)
    # Layers have intercepts of their own, and nothing pulls them to zero.
    schema = replace(schema, scaling=replace(schema.scaling, intercept=False))
    linear, classes = ranks.together(lambda: options.build(sites, schema)), schema.classes

    def tensors(data: Any) -> tuple[Tensor, Tensor]:
        labels = np.searchsorted(classes, data.labels) if classes else data.labels.astype(float)
        return _dense(data.features), torch.from_numpy(labels)

    own_rows = np.split(np.arange(len(linear.data)), linear.first_rows[1:])
    clients = [tensors(linear.data.take(rows)) for rows in own_rows]
    description = {"classes": classes, "shape": [linear.data.width], "schema": schema.to_json()}
    return clients, linear.test and tensors(linear.test), description | {"notes": linear.notes}


def _dense(matrix: Any) -> Tensor:
    return torch.tensor(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.reshape(targets.shape) - targets).square().mean() / 2
