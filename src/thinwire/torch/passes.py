"""Running a module whose parameters are views of flat vectors, to train it and to measure it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from thinwire.arrays import Array, ParameterLayout, checksum, on_host
from thinwire.errors import InputError, whole_number
from thinwire.torch.datasets import fetch, moved, seeded


class FlatModule:
    """Works on a copy, so the user's module is never changed. A tied parameter counts once."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise InputError("The model has lazy layers: run a batch through it first.")
        self.module = copied(module).to(device)
        self.trained = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        if not self.trained:
            raise InputError("The model has no parameters to train.")
        types = {parameter.dtype for parameter in self.trained.values()}
        if types not in ({torch.float32}, {torch.float64}):
            raise InputError(f"The parameters must all be float32 or all float64, not {types}.")
        self.layout = ParameterLayout.of(self.trained)
        self.start: Tensor = self.layout.flatten(self.trained).detach()
        # A layer that the user has put in eval mode, inside a model that is not, stays there.
        self._resting = [m for m in self.module.modules() if module.training and not m.training]
        self._set_training(True)
        self.norms: list[Any] = [
            m
            for m in self.module.modules()
            if m.training and getattr(m, "running_mean", None) is not None
        ]
        if any(isinstance(norm, torch.jit.ScriptModule) for norm in self.norms):
            raise InputError(
                "A scripted BatchNorm cannot be measured: give the model before scripting."
            )
        self._buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}

    def load(self, x: Tensor) -> None:
        # A layer may undo what it did for eval mode, by the old weights.
        if not self.module.training:
            self._set_training(True)
        for parameter, view in self._views(x):
            parameter.data = view

    @contextmanager
    def adding_gradients_to(self, out: Tensor) -> Iterator[None]:
        for parameter, view in self._views(out):
            parameter.grad = view
        try:
            yield
        finally:
            self.module.zero_grad()

    def set_mode(self, *, training: bool) -> None:
        """Buffers start anew, so that no client, lane or earlier round leaves a trace in them."""
        self._set_training(training)
        for name, buffer in self.module.named_buffers():
            buffer.copy_(self._buffers[name])

    @property
    def statistics(self) -> list[Tensor]:
        return [buffer for norm in self.norms for buffer in (norm.running_mean, norm.running_var)]

    @contextmanager
    def measuring_statistics(self) -> Iterator[None]:
        """Within the block, `statistics` are those of the last batch."""
        self.set_mode(training=False)
        momenta = [norm.momentum for norm in self.norms]
        for norm in self.norms:
            norm.training, norm.momentum = True, 1.0
        try:
            yield
        finally:
            for norm, momentum in zip(self.norms, momenta, strict=True):
                norm.momentum = momentum

    def _set_training(self, training: bool) -> None:
        self.module.train(training)
        for module in self._resting:
            module.training = False

    def _views(self, flat: Tensor) -> Iterator[tuple[nn.Parameter, Tensor]]:
        return zip(self.trained.values(), self.layout.views(flat).values(), strict=True)


def copied(module: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses the computed weights that weight_norm and its like leave behind."""
    tensors = (own for m in module.modules() for own in vars(m).values() if isinstance(own, Tensor))
    return deepcopy(module, {id(own): own.detach().clone() for own in tensors if not own.is_leaf})


_ACTIVATION_BYTES = {"cpu": 2**28, "cuda": 2**32}


class Passes:
    def __init__(
        self,
        flat: FlatModule,
        loss: Callable[[Any, Any], Tensor],
        augment: Callable[[Tensor], Tensor] | None,
        piece: int | None,
        sample: Any,
    ) -> None:
        self.flat = flat
        self.loss = deepcopy(loss).to(flat.start) if isinstance(loss, nn.Module) else loss
        self.augment = augment
        with seeded(0, flat.start.device):
            targets = fetch(sample, np.arange(min(len(sample), 32)))[-1]
        self._unequal = False
        if isinstance(targets, Tensor) and not targets.is_floating_point():
            is_weighted = getattr(loss, "weight", None) is not None
            self._unequal = targets.ndim > 1 or is_weighted or not self._counted(targets).all()
        self.piece = (
            self._rows_that_fit(sample) if piece is None else whole_number("The piece", piece)
        )

    def pieces(self, rows: Array) -> list[Array]:
        return np.array_split(rows, -(-len(rows) // self.piece))

    def run(
        self, dataset: Any, rows: Array, weight: float, purpose: Literal["train", "slope", "score"]
    ) -> tuple[Tensor, Tensor | None]:
        """`weight` times the mean loss, which but for `score` also goes backward; and the hits."""
        pieces = self.pieces(rows)
        total = torch.zeros(3, dtype=torch.float64, device=self.flat.start.device)
        for piece, share in zip(pieces, self._shares(dataset, pieces), strict=True):
            if not share:
                continue
            with torch.set_grad_enabled(purpose != "score"):
                loss, outputs, targets = self._forward(dataset, piece, training=purpose == "train")
                if (loss := loss * (weight * share)).requires_grad:
                    torch.autograd.backward(loss)
            total[0] += loss.detach()
            if purpose != "train" and _are_class_scores(outputs, targets):
                counted = self._counted(targets)
                total[1:] += torch.stack(
                    [((outputs.argmax(1) == targets) & counted).sum(), counted.sum()]
                )
        loss, hits, counted = total
        return loss, len(rows) * hits / counted if purpose != "train" and counted else None

    def _shares(self, dataset: Any, pieces: list[Array]) -> list[float]:
        """Each piece's part in the batch's mean. Class weights and padding make rows unequal."""
        masses = [float(len(piece)) for piece in pieces]
        weights = getattr(self.loss, "weight", None)
        if self._unequal:
            targets = (moved(fetch(dataset, piece)[-1], self.flat.start) for piece in pieces)
            counted = (own[self._counted(own)].long() for own in targets)
            masses = [float(len(own) if weights is None else weights[own].sum()) for own in counted]
        return [mass and mass / sum(masses) for mass in masses]

    def _counted(self, targets: Tensor) -> Tensor:
        return targets.long() != getattr(self.loss, "ignore_index", -100)

    def _forward(self, dataset: Any, rows: Array, *, training: bool) -> tuple[Tensor, Any, Any]:
        if len(rows) == 1 and self.flat.norms:  # BatchNorm refuses a single row.
            rows = rows.repeat(2)
        *inputs, targets = moved(fetch(dataset, rows), self.flat.start)
        if training and self.augment is not None:
            inputs[0] = self.augment(inputs[0])
        try:
            outputs = self.flat.module(*inputs)
            return self.loss(outputs, targets).mean(), outputs, targets
        except (RuntimeError, ValueError, IndexError) as error:
            cause = f"The model or its loss fails on a batch of {len(rows):,}: {error}"
            raise InputError(cause) from error

    def _rows_that_fit(self, sample: Any) -> int:
        """From what two more rows add to the tensors that are kept for the backward pass."""

        def kept_bytes(rows: int) -> int:
            kept: dict[int, Tensor] = {}
            hooks = torch.autograd.graph.saved_tensors_hooks(
                lambda tensor: kept.setdefault(tensor.data_ptr(), tensor.detach()), lambda own: own
            )
            with seeded(0, device), torch.enable_grad(), hooks:
                self._forward(sample, np.zeros(rows, int), training=True)
            return sum(tensor.nbytes for tensor in kept.values())

        device = self.flat.start.device
        self.flat.set_mode(training=True)
        return max(
            4, 2 * _ACTIVATION_BYTES[device.type] // max(kept_bytes(4) - kept_bytes(2), 1024)
        )


def _are_class_scores(outputs: Any, targets: Any) -> bool:
    if not (isinstance(outputs, Tensor) and isinstance(targets, Tensor)) or outputs.ndim < 2:
        return False
    return (
        not targets.is_floating_point() and outputs.shape[:1] + outputs.shape[2:] == targets.shape
    )


_STATISTICS_ROWS = 128
_REMEMBERED_POINTS = 64


@dataclass
class _Known:
    statistics: list[Tensor]
    values: dict[str, float] = field(default_factory=dict)


class Measurements:
    """The loss, hits and gradient at a point. One pass gives several, so points are remembered."""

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
