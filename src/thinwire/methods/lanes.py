"""Lanes: several settings of one method, run side by side on the same random draws."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinwire.arrays import FLOAT64, Array, like
from thinwire.errors import InputError, chance, positive_number


@dataclass(frozen=True)
class Setting:
    """The numbers that can differ between lanes. None leaves one to the method."""

    step: float | None = None
    local_step: float | None = None
    momentum: float | None = None
    alpha: float | None = None

    def __post_init__(self) -> None:
        if self.step is not None:
            positive_number("The step", self.step)
        if self.local_step is not None:
            positive_number("The local step", self.local_step)
        if positive_number("The momentum", self.momentum or 0, or_zero=True) >= 1:
            raise InputError(f"The momentum must be below 1, not {self.momentum}.")
        if self.alpha is not None:
            chance("alpha", self.alpha)


class Lanes:
    """Settings as `[lanes, 1, 1]` arrays, which broadcast against `[lanes, clients, d]`."""

    def __init__(self, settings: Sequence[Setting], kind: Array = FLOAT64) -> None:
        self.settings = list(settings)
        self.kind = kind
        """An array with the model's type and device."""
        self.step = self._column("step")
        self.local_step = self._column("local_step")
        self.momentum = self._column("momentum")
        self.alpha = self._column("alpha")

    def __len__(self) -> int:
        return len(self.settings)

    def _column(self, name: str) -> Array:
        values = [getattr(setting, name) or 0.0 for setting in self.settings]
        return like(values, self.kind).reshape(-1, 1, 1)
