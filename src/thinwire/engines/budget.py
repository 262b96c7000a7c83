"""When a run ends."""

from dataclasses import dataclass

from thinwire.errors import InputError, positive_number, whole_number

EPOCH_CAP = 10_000
"""Ends a run that was given neither epochs nor rounds."""

NETWORK_EPOCHS = 20
"""The same for a network, which has no point at which it has converged."""

TOLERANCE = 1e-4
"""A run with no budget and no target ends once ‖∇f‖ is this share of its first value."""


@dataclass(frozen=True)
class Budget:
    epochs: int | None = None
    rounds: int | None = None
    target: float | None = None
    """End early once f − f* is at most this."""
    drawn: int | None = None
    """End after this round, which was drawn from the budget."""

    def __post_init__(self) -> None:
        if self.epochs is not None and self.rounds is not None:
            raise InputError("Give epochs or rounds, not both.")
        for name in ("epochs", "rounds"):
            if getattr(self, name) is not None:
                whole_number(f"The number of {name}", getattr(self, name))
        if self.target is not None:
            positive_number("The target", self.target)

    @property
    def is_fixed(self) -> bool:
        return self.epochs is not None or self.rounds is not None

    @property
    def until_stationary(self) -> bool:
        return not self.is_fixed and self.target is None

    def last_round(self, rounds_per_epoch: int) -> int:
        if self.drawn is not None:
            return self.drawn
        return self.rounds or (self.epochs or EPOCH_CAP) * rounds_per_epoch
