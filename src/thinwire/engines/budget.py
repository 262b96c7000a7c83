"""When a run ends."""

from dataclasses import dataclass

from thinwire.errors import InputError, positive_number, whole_number

EPOCH_CAP = 10_000
"""Ends a run that was given neither epochs nor rounds."""

TOLERANCE = 1e-4
"""A run with no budget and no target ends once ‖∇f‖ is this share of its first value."""


@dataclass(frozen=True)
class Budget:
    epochs: int | None = None
    rounds: int | None = None
    target: float | None = None
    """End early once f − f* is at most this."""

    def __post_init__(self) -> None:
        if self.epochs is not None and self.rounds is not None:
            raise InputError("Give epochs or rounds, not both.")
        for name in ("epochs", "rounds"):
            if getattr(self, name) is not None:
                whole_number(f"The number of {name}", getattr(self, name))
        if self.target is not None:
            positive_number("The target", self.target)

    @property
    def until_stationary(self) -> bool:
        return self.epochs is None and self.rounds is None and self.target is None

    def last_round(self, rounds_per_epoch: int) -> int:
        return self.rounds or (self.epochs or EPOCH_CAP) * rounds_per_epoch
