"""Forward and backward passes over rows, in pieces that fit the memory."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from thinwire.arrays import Array
from thinwire.errors import InputError, whole_number
from thinwire.torch.flat import FlatModule
from thinwire.torch.rows import fetch, moved, seeded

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
        self._unequal = (
            isinstance(targets, Tensor)
            and not targets.is_floating_point()
            and (
                targets.ndim > 1
                or getattr(loss, "weight", None) is not None
                or not self._counted(targets).all()
            )
        )
        self.piece = (
            self._rows_that_fit(sample) if piece is None else whole_number("The piece", piece)
        )

    def pieces(self, rows: Array) -> list[Array]:
        return np.array_split(rows, -(-len(rows) // self.piece))

    def run(
        self, dataset: Any, rows: Array, weight: float, purpose: Literal["train", "slope", "score"]
    ) -> tuple[Tensor, Tensor | None]:
        """`weight` times the mean loss, which but for `score` also goes backward; and the hits."""
        pieces, total = (
            self.pieces(rows),
            torch.zeros(3, dtype=torch.float64, device=self.flat.start.device),
        )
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
        return total[0], len(rows) * total[1] / total[2] if purpose != "train" and total[
            2
        ] else None

    def _shares(self, dataset: Any, pieces: list[Array]) -> list[float]:
        """Each piece's part in the batch's mean. Class weights and padding make rows unequal."""
        masses, weights = (
            [float(len(piece)) for piece in pieces],
            getattr(self.loss, "weight", None),
        )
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
