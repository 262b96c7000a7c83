"""A module whose trained parameters, and their gradients, are views of flat vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from thinwire.errors import InputError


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
        self.start = nn.utils.parameters_to_vector(
            p.detach().contiguous() for p in self.trained.values()
        )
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
        if (
            not self.module.training
        ):  # A layer may undo what it did for eval mode, by the old weights.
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
        pieces = flat.split([parameter.numel() for parameter in self.trained.values()])
        for parameter, piece in zip(self.trained.values(), pieces, strict=True):
            yield parameter, piece.view(parameter.shape)


def copied(module: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses the computed weights that weight_norm and its like leave behind."""
    tensors = (own for m in module.modules() for own in vars(m).values() if isinstance(own, Tensor))
    return deepcopy(module, {id(own): own.detach().clone() for own in tensors if not own.is_leaf})
