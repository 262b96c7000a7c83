"""`--model cnn`, `resnet18` or `module:function`: building the problem, and predicting."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thinwire.arrays import Array
from thinwire.cli.plugins import resolve_function
from thinwire.data.schema import Schema
from thinwire.data.splits import held_rows, split_rows
from thinwire.errors import InputError
from thinwire.preparation import DEFAULT_CLIENTS, Preparation
from thinwire.problems.predictor import Predictor
from thinwire.torch import Images, Problem, cnn, flip_and_shift, load_images, resnet18
from thinwire.torch.images import read_images
from thinwire.torch.rows import seeded

BUILT_IN = {"cnn": cnn, "resnet18": resnet18}
_BATCH = 256


def build_problem(
    sources: Sequence[str], name: str, options: Preparation, device: str | None, augment: bool
) -> Problem:
    if options.kappa or options.nonconvex:
        raise InputError("A network takes --l2, but not --kappa or --nonconvex.")
    of_images = all(Path(own).is_dir() or own.endswith(".npz") for own in sources)
    if not of_images and (name in BUILT_IN or augment):
        raise InputError(f"{name} needs images here: an .npz file, or a folder of them.")
    clients, test, description = (_images if of_images else _rows)(sources, options)
    description["model"], classes = name, description["classes"]
    problem = Problem(
        _network(name, description, options.seed),
        nn.functional.cross_entropy if classes else _squared_error,
        clients,
        test=test,
        l2=options.l2 or 0.0,
        weights=options.weights,
        device=device,
        augment=flip_and_shift if augment else None,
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
            f"The run was trained with --model {description['model']}. Give that here too."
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
        return (
            torch.cat([network(own.to(kind)).reshape(len(own), -1) for own in batches])
            .double()
            .numpy()
        )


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


def _images(sources: Sequence[str], options: Preparation) -> tuple[list[Any], Any, dict[str, Any]]:
    if options.label or options.drop or (len(sources) > 1 and (options.split or options.clients)):
        raise InputError("Images have no columns, and each of several files is already a client.")
    parts, tests = map(list, zip(*map(load_images, sources), strict=True))
    tests = [load_images(options.test)[0]] if options.test else [own for own in tests if own]
    if options.holdout:
        cuts = [held_rows([part.labels], options.holdout, options.seed) for part in parts]
        parts, tests = (
            [p.take(cut[i]) for p, cut in zip(parts, cuts, strict=True)] for i in (0, 1)
        )
    if len({own.pixels.shape[1:] for own in parts + tests}) > 1:
        raise InputError("The images differ in size.")
    classes = np.unique(np.concatenate([own.labels for own in parts + tests]))
    parts, tests = (
        [replace(own, labels=np.searchsorted(classes, own.labels)) for own in group]
        for group in (parts, tests)
    )
    if len(parts) == 1:
        how = options.clients or DEFAULT_CLIENTS, options.split or "iid", options.seed
        parts = list(map(parts[0].take, split_rows(parts[0].labels, *how, regression=False)))
    test = (
        Images(*(np.concatenate([getattr(own, n) for own in tests]) for n in ("pixels", "labels")))
        if tests
        else None
    )
    return parts, test, {"classes": classes.tolist(), "shape": list(parts[0].pixels.shape[1:])}


def _rows(sources: Sequence[str], options: Preparation) -> tuple[list[Any], Any, dict[str, Any]]:
    sites = options.read(sources, own_files=len(sources) > 1)
    schema = options.agree(options.summaries(sites))
    schema = replace(
        schema, scaling=replace(schema.scaling, intercept=False)
    )  # Layers have their own.
    linear = options.build(sites, schema)

    def tensors(data: Any) -> tuple[Tensor, Tensor]:
        labels = (
            np.searchsorted(schema.classes, data.labels)
            if schema.classes
            else data.labels.astype(float)
        )
        return _dense(data.features), torch.from_numpy(labels)

    own_rows = np.split(np.arange(len(linear.data)), linear.first_rows[1:])
    description = {
        "classes": schema.classes,
        "shape": [linear.data.width],
        "schema": schema.to_json(),
        "notes": linear.notes,
    }
    return (
        [tensors(linear.data.take(rows)) for rows in own_rows],
        linear.test and tensors(linear.test),
        description,
    )


def _dense(matrix: Any) -> Tensor:
    return torch.tensor(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.reshape(targets.shape) - targets).square().mean() / 2
