"""A problem in three pieces: its shape, the oracle of its gradients, and its evaluator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from thinwire.amounts import count
from thinwire.arrays import FLOAT64, Array, checksum, on_host
from thinwire.data.scaling import Moments
from thinwire.errors import InputError, unknown
from thinwire.jit import kernel
from thinwire.problems.losses import L2, Loss, Penalty
from thinwire.randomness import Draws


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
        _sum_between(self.weights, self.bounds, sums := np.empty(len(self.clients)))
        return sums


class Batch(ABC):
    """A selection of rows, laid out so that it can be evaluated at any point."""

    selection: Selection

    def misfit(self, x: Array, dimension: int) -> InputError:
        """The error for anything but one point for all clients or one for each."""
        expected = f"[lanes, 1 or {len(self.selection.clients)}, {dimension}]"
        return InputError(f"A batch takes points of shape {expected}, not {list(x.shape)}.")

    def seeded(self, draws: Callable[[str], Draws]) -> "Batch":
        """This batch with a round's draws, for what is random in the problem itself."""
        return self

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """Each client's Σ_j weight_j·∇f_mj(x), as a new `[lanes, clients, d]` array.

        `x` is `[lanes, 1, d]`, or `[lanes, clients, d]` to give each client its own point.
        """

    def kept(self) -> "Batch":
        """This batch, prepared for being used many times."""
        return self

    def gradient_at(self, x: Array, places: Array) -> Array:
        """For a kept batch: that gradient, of which only `places[clients, k]` need be right."""
        return self.gradient(x)

    @abstractmethod
    def losses(self, x: Array) -> Array:
        """For a batch of all rows: each client's f_m, as `[lanes, clients, 1]`."""

    @abstractmethod
    def terms(self, x: Array) -> Array:
        """`[lanes, term_length, rows]`: each row's gradient less the penalty's, in short form."""

    @abstractmethod
    def combine(self, terms: Array, weights: Array) -> Array:
        """`[lanes, clients, d]`: the weighted sums of the gradients that `terms` stand for."""


class Optimum(NamedTuple):
    x: Array
    loss: float


class Convexity(NamedTuple):
    mu: float = 0.0
    """The PL constant of f."""
    convex: bool = False
    """Whether every f_mj is convex, and f is `mu`-strongly convex."""
    mu_row: float = 0.0
    """The strong convexity of every f_mj."""


class LinearModel(NamedTuple):
    """All that is known of a linear model without its rows. x is `[outputs, width]`, flat."""

    loss: Loss
    penalty: Penalty
    outputs: int
    width: int

    @property
    def ridges(self) -> Array:
        """For each column, the mean square at which it curves the loss as the penalty does."""
        return self.penalty.curvature(np.zeros(self.width)) / self.loss.curvature_bound


class Shape:
    """All that a server knows of f(x) = Σ_m w_m·f_m(x): its sizes, its start, and its name."""

    name: str
    kind: Array = FLOAT64
    """An empty array with the type and the device of the model."""
    penalty: Penalty = L2(0.0)
    linear: LinearModel | None = None
    is_network = False
    streaming = False
    """Whether every batch is made of new rows."""
    closing_bytes = 0
    """What a client sends, and gets back, once training has ended."""
    read_at: Mapping[str, float] = {}
    """What a history has besides the loss, and how many times apart those epochs lie."""

    def __init__(self, dimension: int, sizes: Array, weights: str) -> None:
        if weights not in ("rows", "uniform"):
            raise unknown("weighting", weights, ["rows", "uniform"])
        shares = sizes if weights == "rows" else np.ones(len(sizes))
        self.dimension = dimension
        self.weighting = weights
        self.sizes = sizes
        self.first_rows: Array = np.cumsum(sizes) - sizes
        self.weights: Array = shares / shares.sum()
        self.client_names = [str(client) for client in range(len(sizes))]
        self.notes: list[str] = []
        """What was decided while reading the data."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.sizes):,} clients, {self.dimension:,} weights>"

    @property
    def local(self) -> "Problem | None":
        """The problem of the rows that are in this process."""
        return None

    @property
    def convexity(self) -> Convexity:
        return Convexity()

    def start(self) -> Array:
        """The point x0, which every party knows without being told."""
        return np.zeros(self.dimension)

    def model(self, x: Array) -> Any:
        """`x[d]` in the form that users work with."""
        return x

    def saved(self, x: Array) -> tuple[dict[str, Array], dict[str, Any]]:
        """The model's arrays, and a JSON record whose `x` names those that make up `x`."""
        return {"x": x}, {"x": ["x"]}

    def identity(self) -> dict[str, Any]:
        """What must not change between a run and its resumption."""
        return {
            "model": self.name,
            "weights": self.dimension,
            "penalty": f"{type(self.penalty).__name__} {self.penalty.strength:.12g}",
            "split among clients": checksum(self.sizes, self.weights),
            "starting point": checksum(self.start()),
        }

    def facts(self) -> dict[str, str]:
        """Lines for a summary."""
        model = f"{self.name}, {count(self.dimension, 'weight')}"
        return {
            "Data": f"{count(self.sizes.sum(), 'row')} on {count(len(self.sizes), 'client')}",
            "Columns": "",
            "Model": f"{model}, {self.penalty}" if self.penalty.strength else model,
        }

    def site_scores(self, x: Array) -> dict[str, dict[str, float]]:
        """The rows that each site held out, and their score at the final model `x[d]`."""
        return {}

    def label_mix(self) -> tuple[list[str], Array] | None:
        """The labels, and `[clients, labels]`: how many rows have each."""
        return None


class Evaluator(Shape, ABC):
    """Measures f over all clients, for the experimenter. No method sees any of this."""

    has_optimum = False
    lanes_are_cheap = False
    """Whether the loss at several points costs little more than at one."""
    read_at: Mapping[str, float] = {"grad_norm": 1.1, "scores": 1.1}

    @abstractmethod
    def loss(self, x: Array) -> Array:
        """f at each point of `x[..., d]`."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """∇f at each point of `x[..., d]`."""

    def tallies(self, x: Array) -> dict[str, dict[str, Any]]:
        """For each score, as JSON: the `rows`, and their `total` of hits or squared errors."""
        return {}

    def scores(self, x: Array) -> dict[str, Array]:
        """Those of `train_` and `test_accuracy` or `_r2` that apply, at each point of `x`."""
        scores = pooled_scores([self.tallies(x)])
        return {name: own.reshape(np.shape(x)[:-1])[()] for name, own in scores.items()}

    def measure(self, x: Array, wanted: Collection[str]) -> dict[str, Array]:
        """At `x[lanes, d]`: the loss, and those of `grad_norm` and `scores` that are wanted."""
        # The gradient comes first: a problem may learn its loss on the way.
        gradient = self.gradient(x) if "grad_norm" in wanted else None
        metrics = {"loss": self.loss(x)}
        if gradient is not None:
            metrics["grad_norm"] = np.linalg.norm(gradient, axis=1)
        return metrics | self.scores(x) if "scores" in wanted else metrics

    def as_points(self, x: Any) -> Array:
        points = np.asarray(x, dtype=on_host(self.kind).dtype)
        if points.shape[-1:] != (self.dimension,):
            raise InputError(f"A model has {self.dimension:,} weights, not shape {points.shape}.")
        return points

    @cached_property
    def curvature(self) -> float:
        """Roughly how fast the gradient changes near x0. It gives steps a scale, and no more."""
        x = self.start()
        slope = direction = self.gradient(x)
        reach = 1e-3 * max(1.0, float(np.linalg.norm(x)))
        for _ in range(3):
            if not 0 < (length := np.linalg.norm(direction)) < np.inf:
                return 1.0
            direction = self.gradient(x - reach * direction / length) - slope
        return float(np.linalg.norm(direction) / reach) or 1.0

    @property
    def optimum(self) -> Optimum:
        """The minimiser and f*, for measuring gaps."""
        raise InputError(
            "A nonconvex problem has no known optimum, so it has no gap and takes no target. "
            "Give epochs or rounds, and read the gradient norm."
        )


class Oracle(Shape, ABC):
    """What clients compute on: batches of their rows, and what is known of those rows."""

    lower_bound = math.nan
    """A number that no f_mj falls below, if one is known."""
    loss_reveals_overflow = False
    """Whether a gradient can be infinite only where the loss is huge too."""
    floats_per_row = 1
    """The working memory that one row of a batch needs in each lane."""

    @abstractmethod
    def batch(self, selection: Selection) -> Batch: ...

    def free_device_bytes(self) -> int | None:
        """The memory that is left where the model lives, if that is not the host."""
        return None

    @cached_property
    def term_length(self) -> int:
        """How many numbers determine one row's gradient."""
        return self.dimension

    @cached_property
    def term_scales(self) -> Array:
        """`[rows]`: the squared norm of the gradient that a term of norm 1 stands for."""
        return np.ones(self.sizes.sum())

    def client_means(self, by_row: Array) -> Array:
        return np.add.reduceat(by_row, self.first_rows) / self.sizes

    @property
    def row_smoothness(self) -> Array:
        """`[rows]`: a Lipschitz constant of each ∇f_mj."""
        raise UnknownSmoothness("The smoothness of this problem is not known.")

    @property
    def client_smoothness(self) -> Array:
        """`[clients]`: a Lipschitz constant of each ∇f_m."""
        return self.client_means(self.row_smoothness)

    @property
    def L(self) -> float:
        """A Lipschitz constant of ∇f."""
        return float(self.weights @ self.client_smoothness)

    @property
    def Lmax(self) -> float:
        return float(self.row_smoothness.max())

    @property
    def variance_bound(self) -> Array | float:
        """For each client, a bound on the variance of a row's gradient that holds at every x."""
        return math.nan


class Problem(Oracle, Evaluator):
    """Minimise f(x) = Σ_m w_m·f_m(x), where f_m is the mean of client m's row losses f_mj.

    All its rows are in this process.
    """

    @property
    def local(self) -> "Problem":
        return self

    def pool_with(self, total: Callable[[Array], Array]) -> None:
        """Learn how to take the weighted sum of something over all who hold this problem's rows."""


def as_problem(given: object) -> Evaluator:
    if not isinstance(given, Evaluator):
        raise InputError(
            f"Expected a problem, such as a LogisticRegression, not a {type(given).__name__}."
        )
    return given


def as_evaluator(shape: Shape, purpose: str) -> Evaluator:
    if not isinstance(shape, Evaluator):
        raise InputError(f"The {purpose.replace('_', ' ')} cannot be found without the rows.")
    return shape


def pooled_scores(tallies: Sequence[Mapping[str, Mapping[str, Any]]]) -> dict[str, Array]:
    """The scores of all rows, from each holder's `tallies`."""
    scores = {}
    for name in dict.fromkeys(name for own in tallies for name in own):
        parts = [own[name] for own in tallies if name in own]
        mean = sum(np.array(own["total"]) for own in parts) / sum(own["rows"] for own in parts)
        if name.endswith("r2"):
            moments = [own["targets"] for own in parts]
            mean = 1 - mean / (Moments.merge(moments).deviation[0] ** 2 or np.nan)
        scores[name] = np.asarray(mean)
    return scores


class UnknownSmoothness(InputError):
    """The problem states no Lipschitz constant."""


@kernel
def _sum_between(values: Array, bounds: Array, sums: Array) -> None:
    for i in range(len(sums)):
        sums[i] = values[bounds[i] : bounds[i + 1]].sum()
