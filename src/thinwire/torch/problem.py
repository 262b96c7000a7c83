"""Training any torch module across clients."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thinwire.arrays import Array, checksum, on_host
from thinwire.errors import InputError, positive_number, unknown
from thinwire.problems.functions import LoopedProblem
from thinwire.problems.losses import L2
from thinwire.torch.datasets import as_dataset, fingerprint, seeded
from thinwire.torch.passes import FlatModule, Measurements, Passes, copied


class Problem(LoopedProblem):
    """f_m is the mean loss of client m's rows. All clients and lanes share one copy of the model.

    Args:
        model: Its parameters are x0. It is copied, and never changed.
        loss: `loss(outputs, targets)`, a mean over the batch.
        clients: For each a Dataset of `(inputs…, target)`, or a tuple of tensors.
        test: Held-out data.
        l2: λ of the penalty λ‖x‖².
        weights: `rows` weighs a client by its rows, and `uniform` all equally.
        device: Where every vector lives. By default, where the model is.
        augment: Changes a batch's first input, in training only.
        piece: The most rows in one pass. By default, as many as keep 256 MB of activations, or
            4 GB on a GPU.
    """

    name = "network"
    is_network = True
    read_at: Mapping[str, float] = {"scores": 1.1}

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Any, Any], Tensor],
        clients: Sequence[Any],
        *,
        test: Any = None,
        l2: float = 0.0,
        weights: str = "rows",
        device: str | torch.device | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        piece: int | None = None,
    ) -> None:
        if not isinstance(model, nn.Module) or not callable(loss):
            raise InputError("A network needs a torch.nn.Module and a loss function.")
        if not isinstance(clients, list | tuple) or not clients:
            raise InputError("Expected a list with one data set for each client.")
        self.clients = [as_dataset(own, f"Client {m}") for m, own in enumerate(clients)]
        self.test = None if test is None else as_dataset(test, "The test data")
        self.device = _device(device or next(model.parameters(), torch.zeros(())).device)
        self.flat = FlatModule(model, self.device)
        super().__init__(len(self.flat.start), np.array(list(map(len, self.clients))), weights)
        self.penalty = L2(positive_number("l2", l2, or_zero=True))
        empty = self.flat.start.new_zeros(0)
        self.kind = empty.numpy() if self.device.type == "cpu" else empty  # type: ignore[assignment]
        self.closing_bytes = 4 * sum(map(len, self.flat.statistics))
        self.description: dict[str, Any] = {}
        """Saved with the model, for `thinwire predict`."""
        self._passes = Passes(self.flat, loss, augment, piece, self.clients[0])
        self._measurements = Measurements(self._passes, self.clients, self.weights, self.test)

    def start(self) -> Array:
        return on_host(self.flat.start).copy()

    def add_gradient(
        self, out: Array, x: Array, client: int, rows: Array, weights: Array, key: int
    ) -> None:
        self.flat.load(torch.as_tensor(x))
        self.flat.set_mode(training=True)
        with seeded(key, self.device), self.flat.adding_gradients_to(torch.as_tensor(out)):
            self._passes.run(self.clients[client], rows, float(weights.sum()), "train")

    def loss(self, x: Array) -> Array:
        return self._each(
            x, lambda point: self._measurements.values(point)["loss"] + self.penalty.value(point)
        )

    def gradient(self, x: Array) -> Array:
        return self._each(
            x, lambda own: self._measurements.gradient(own) + self.penalty.gradient(own)
        )

    def tallies(self, x: Array) -> dict[str, dict[str, Any]]:
        rows = {"train_accuracy": int(self.sizes.sum()), "test_accuracy": len(self.test or ())}
        points = self.as_points(x).reshape(-1, self.dimension)
        values = list(map(self._measurements.values, points))
        known = [name for name in rows if name in values[0]]
        return {n: {"rows": rows[n], "total": [own[n] for own in values]} for n in known}

    def pool_with(self, total: Callable[[Array], Array]) -> None:
        self._measurements.pool = total

    def model(self, x: Array) -> nn.Module:
        """An ordinary module, in eval mode."""
        self._measurements.go_to(self.as_points(x))
        module = copied(self.flat.module)
        for parameter in module.parameters():
            parameter.data = parameter.data.clone()
        return module

    def saved(self, x: Array) -> tuple[dict[str, Array], dict[str, Any]]:
        state = {name: on_host(tensor) for name, tensor in self.model(x).state_dict().items()}
        return state, {"x": list(self.flat.trained), "network": self.description}

    def identity(self) -> dict[str, Any]:
        frozen = (on_host(p.detach()) for p in self.flat.module.parameters() if not p.requires_grad)
        return super().identity() | {
            "training data": checksum(np.array(list(map(fingerprint, self.clients)))),
            "test data": None if self.test is None else fingerprint(self.test),
            "starting point": checksum(self.start(), *frozen),
            "layers": checksum(np.array([type(m).__name__ for m in self.flat.module.modules()])),
            "augmentation": self._passes.augment is not None,
            "piece": self._passes.piece,
        }

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        if self.test is not None:
            facts["Data"] += f", {len(self.test):,} held out"
        return facts

    def label_mix(self) -> tuple[list[str], Array] | None:
        if not all(hasattr(own, "labels") for own in self.clients):
            return None
        counts = [Counter(own.labels.tolist()) for own in self.clients]
        labels = sorted(set().union(*counts))
        names = self.description.get("classes") or range(labels[-1] + 1)
        return [str(names[n]) for n in labels], np.array(
            [[own[n] for n in labels] for own in counts]
        )

    def free_device_bytes(self) -> int | None:
        if self.device.type != "cuda":
            return None
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    @cached_property
    def curvature(self) -> float:
        """A network's, at its start, says little. This centres a search on the usual steps."""
        return 16.0

    def _each(self, x: Array, function: Callable[[Array], Any]) -> Array:
        return np.apply_along_axis(function, -1, self.as_points(x))[()]


def _device(given: str | torch.device) -> torch.device:
    if str(given).partition(":")[0] not in ("cpu", "cuda"):
        raise unknown("device", given, ["cpu", "cuda", "cuda:1"])
    if str(given) != "cpu" and not torch.cuda.is_available():
        raise InputError("This PyTorch sees no GPU, so it cannot use the device cuda.")
    if str(given) == "cuda" and "LOCAL_RANK" in os.environ:
        given = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return torch.empty(0, device=given).device
    except RuntimeError as error:
        raise InputError(f"The device {given} cannot be used: {error}") from None
