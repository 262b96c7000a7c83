"""Names for the arrays that pass between the parts."""

from collections.abc import MutableMapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

State: TypeAlias = MutableMapping[str, Array]
"""Named arrays, each `[lanes, clients, n]`. What is held once has a client axis of length 1."""
