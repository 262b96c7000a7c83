"""Evening out the rows of a gradient before it is compressed.

A rotation spreads its error evenly over a block. Rows with small gradients, as embeddings and
output layers have, would be swamped, and Adam would take that noise at its word.
"""

import torch
from torch import Tensor

_MEMORY = 0.9
_SMALLEST = 1 / 16
"""So that a row which wakes up cannot swamp the others in turn."""


class RowUnits:
    """Learnt from the gradients that all ranks share, so they cost no bytes."""

    def __init__(self, parameter: Tensor) -> None:
        self.squares = parameter.new_zeros(len(parameter), dtype=torch.float32)

    @staticmethod
    def suit(parameter: Tensor) -> bool:
        return (
            parameter.ndim == 2 and parameter.is_contiguous() and parameter.dtype != torch.float16
        )

    def current(self) -> Tensor:
        """Powers of two, by which dividing and multiplying lose nothing."""
        shares = (self.squares / self.squares.mean()).nan_to_num(1).clamp(min=_SMALLEST**2)
        return torch.ldexp(torch.ones_like(shares), shares.frexp().exponent // 2)[:, None]

    def learn(self, gradient: Tensor, scale: float) -> None:
        norms = torch.linalg.vector_norm(gradient, dim=1, dtype=torch.float64) / scale
        self.squares.lerp_(norms.square().float(), 1 - _MEMORY)
