"""Regularisers. Each is part of every row's loss, and has a curvature of at most 2λ."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from thinwire.arrays import Array


@dataclass(frozen=True)
class L2:
    """λ‖x‖²."""

    strength: float
    convex: ClassVar[bool] = True

    def __str__(self) -> str:
        return f"l2 {self.strength:.4g}"

    def value(self, x: Array) -> Array:
        return self.strength * np.einsum("...i,...i", x, x)

    def gradient(self, x: Array) -> Array:
        return 2 * self.strength * x


@dataclass(frozen=True)
class Nonconvex:
    """λ·Σ x_i²/(1 + x_i²), a smooth count of the weights that are far from zero."""

    strength: float
    convex: ClassVar[bool] = False

    def __str__(self) -> str:
        return f"nonconvex {self.strength:.4g}"

    def value(self, x: Array) -> Array:
        return self.strength * (x * x / (1 + x * x)).sum(axis=-1)

    def gradient(self, x: Array) -> Array:
        return 2 * self.strength * x / (1 + x * x) ** 2


Penalty: TypeAlias = L2 | Nonconvex
