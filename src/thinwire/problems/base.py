"""What methods and engines need from a problem."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from thinwire.arrays import Array
from thinwire.errors import unknown
from thinwire.jit import kernel


class Selection(NamedTuple):
    """Weighted rows of several clients. A row may appear more than once."""

    clients: Array
    """`[clients]`: whose rows they are."""
    bounds: Array
    """`[clients + 1]`: client i owns `rows[bounds[i]:bounds[i + 1]]`."""
    rows: Array
    """Row numbers, counted through all the problem's clients in order."""
    weights: Array
    """The factor of each row's loss."""

    def mass(self) -> Array:
        """`[clients]`: the sum of each client's weights."""
        return _sum_between(self.weights, self.bounds)


class Batch(ABC):
    """A selection of rows, laid out so that it can be evaluated at any point."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """Each client's Σ_j weight_j·∇f_mj(x), as a new `[lanes, clients, d]` array.

        `x` is `[lanes, 1, d]`, or `[lanes, clients, d]` to give each client its own point.
        """


class Optimum(NamedTuple):
    x: Array
    loss: float


class Problem(ABC):
    """Minimise f(x) = Σ_m w_m·f_m(x), where f_m is the mean of client m's row losses f_mj."""

    convex = False

    def __init__(self, dimension: int, sizes: Array, weights: str) -> None:
        if weights not in ("rows", "uniform"):
            raise unknown("weighting", weights, ["rows", "uniform"])
        shares = sizes if weights == "rows" else np.ones(len(sizes))
        self.dimension = dimension
        self.sizes = sizes
        self.first_rows: Array = np.cumsum(sizes) - sizes
        self.weights: Array = shares / shares.sum()

    def start(self) -> Array:
        """The point x0, which every party knows without being told."""
        return np.zeros(self.dimension)

    @property
    def floats_per_row(self) -> int:
        """The working memory that one row of a batch needs in each lane."""
        return 1

    @abstractmethod
    def batch(self, selection: Selection) -> Batch: ...

    @abstractmethod
    def loss(self, x: Array) -> Array:
        """f at each point of `x[..., d]`."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """∇f at each point of `x[..., d]`."""

    def scores(self, x: Array) -> dict[str, Array]:
        """Those of `train_` and `test_accuracy` or `_r2` that apply, at each point of `x`."""
        return {}

    @property
    @abstractmethod
    def L(self) -> float:
        """The smoothness of f: a Lipschitz constant of its gradient."""

    @property
    @abstractmethod
    def client_smoothness(self) -> Array:
        """`[clients]`: that of each f_m."""

    @property
    @abstractmethod
    def row_smoothness(self) -> Array:
        """`[rows]`: that of each f_mj."""

    @property
    def Lmax(self) -> float:
        return float(self.row_smoothness.max())

    @property
    @abstractmethod
    def optimum(self) -> Optimum:
        """The minimiser and f*, for measuring gaps. No method ever sees them."""


@kernel
def _sum_between(values: Array, bounds: Array) -> Array:
    sums = np.empty(len(bounds) - 1)
    for i in range(len(sums)):
        total = 0.0
        for value in values[bounds[i] : bounds[i + 1]]:
            total += value
        sums[i] = total
    return sums
