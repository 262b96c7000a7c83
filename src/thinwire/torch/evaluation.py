"""Measuring a network in eval mode, with normalisation statistics that belong to its weights."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from thinwire.arrays import Array, checksum, on_host
from thinwire.torch.passes import Passes
from thinwire.torch.rows import seeded

_STATISTICS_ROWS = 128
_REMEMBERED_POINTS = 64


@dataclass
class _Known:
    statistics: list[Tensor]
    values: dict[str, float] = field(default_factory=dict)


class Evaluator:
    """One pass gives the loss and the hits, so recent points are remembered."""

    def __init__(self, passes: Passes, clients: Sequence[Any], weights: Array, test: Any) -> None:
        self.passes = passes
        self.flat = passes.flat
        self.clients = list(zip(clients, weights.tolist(), strict=True))
        self.test = test
        self.pool: Callable[[Array], Array] = lambda own: own
        """Takes the mean over ranks."""
        self._known: dict[int, _Known] = {}

    def values(self, point: Array) -> dict[str, float]:
        known = self.go_to(point)
        if not known.values:
            known.values = self._measure("score")
        return known.values

    def gradient(self, point: Array) -> Array:
        known, total = self.go_to(point), torch.zeros_like(self.flat.start)
        # cuDNN has no backward pass for a recurrent layer in eval mode.
        recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in self.flat.module.modules())
        backend = torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext()
        with self.flat.adding_gradients_to(total), backend:
            values = self._measure("slope", with_test=not known.values)
        known.values = known.values or values
        return on_host(total)

    def go_to(self, point: Array) -> _Known:
        self.flat.load(torch.tensor(point, device=self.flat.start.device))
        if (key := checksum(point)) not in self._known:
            if len(self._known) >= _REMEMBERED_POINTS:
                del self._known[next(iter(self._known))]
            self._known[key] = _Known(self._statistics() if self.flat.norms else [])
        self.flat.set_mode(training=False)
        for buffer, values in zip(self.flat.statistics, self._known[key].statistics, strict=True):
            buffer.copy_(values)
        return self._known[key]

    def _statistics(self) -> list[Tensor]:
        """Each client measures them on some of its rows, and the server takes the mean."""
        totals = [torch.zeros_like(buffer) for buffer in self.flat.statistics]
        with seeded(0, self.flat.start.device), self.flat.measuring_statistics():
            for dataset, weight in self.clients:
                rows = torch.randperm(len(dataset))[:_STATISTICS_ROWS].numpy()
                for piece in self.passes.pieces(rows):
                    self.passes.run(dataset, piece, 1.0, "score")
                    for total, buffer in zip(totals, self.flat.statistics, strict=True):
                        total += weight * len(piece) / len(rows) * buffer
        pooled = torch.from_numpy(self.pool(on_host(torch.cat(totals)))).to(totals[0])
        return list(pooled.split(list(map(len, totals))))

    def _measure(
        self, purpose: Literal["slope", "score"], *, with_test: bool = True
    ) -> dict[str, float]:
        with seeded(0, self.flat.start.device):
            sums = [
                self.passes.run(own, np.arange(len(own)), w, purpose) for own, w in self.clients
            ]
            values = {"loss": sum(float(loss) for loss, _ in sums)}
            if hits := [float(own) for _, own in sums if own is not None]:
                values["train_accuracy"] = sum(hits)
                if self.test is not None and with_test:
                    _, right = self.passes.run(self.test, np.arange(len(self.test)), 1.0, "score")
                    values["test_accuracy"] = float(right or 0)
        return values
