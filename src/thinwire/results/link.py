"""A client's link to the server, and the time that a run spends on it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from thinwire.errors import InputError, positive_number

_RATES = {"": 1e6} | {
    f"{prefix}{unit}": power * bits
    for prefix, power in zip(["", *"kKmMgG"], [1, 1e3, 1e3, 1e6, 1e6, 1e9, 1e9], strict=True)
    for unit, bits in [("bit", 1), ("bit/s", 1), ("bps", 1), ("b/s", 1), ("B/s", 8)]
}
_DELAYS = {"": 1e-3, "ms": 1e-3, "s": 1.0, "us": 1e-6}


@dataclass(frozen=True)
class Link:
    """Each client's own link. Bare numbers are Mbit/s and ms; the latency is a round trip's."""

    bandwidth: float | str = "1Mbit"
    latency: float | str = "20ms"

    def __post_init__(self) -> None:
        positive_number("The bandwidth", self.bits_a_second)
        positive_number("The latency", self.delay, or_zero=True)

    def __str__(self) -> str:
        return f"{self.bits_a_second / 1e6:g} Mbit/s and {self.delay * 1e3:g} ms a round trip"

    @property
    def bits_a_second(self) -> float:
        return _quantity(self.bandwidth, _RATES, "The bandwidth must be like 10Mbit or 50kB/s")

    @property
    def delay(self) -> float:
        return _quantity(self.latency, _DELAYS, "The latency must be like 20ms or 1s")

    def seconds(self, rounds: Any, nbytes: Any) -> Any:
        """Spent on the wire, for numbers or arrays of them. Computing is left out."""
        return rounds * self.delay + 8 * nbytes / self.bits_a_second


def _quantity(given: float | str, units: Mapping[str, float], rule: str) -> float:
    found = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) *(.*)", str(given).strip())
    if not found or found[2] not in units:
        raise InputError(f"{rule}, not {given!r}.")
    return float(found[1]) * units[found[2]]


USUAL = Link()
"""What a summary assumes."""
