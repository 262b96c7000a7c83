"""A problem whose rows stay with the ranks that own them."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.methods.frame import as_sent, pooled
from thinwire.problems import newton
from thinwire.problems.base import Optimum, Problem
from thinwire.problems.linear import LinearProblem
from thinwire.problems.outline import Outline
from thinwire.problems.scores import pooled_scores
from thinwire.problems.spectrum import largest_of

_OWN = ("training data", "test data", "split among clients", "first loss")
_INHERITED = (
    "name",
    "kind",
    "penalty",
    "ridge",
    "streaming",
    "is_network",
    "closing_bytes",
    "loss_reveals_overflow",
)


class Sharded(Outline):
    """Every rank must make the same calls, with the same points."""

    costly = True

    def __init__(self, local: Problem, ranks: Any) -> None:
        self.local, self.ranks = local, ranks
        classes = [str(own) for own in getattr(local, "classes", ())]
        shared = {name: value for name, value in local.identity().items() if name not in _OWN}
        ranks.check_alike(shared | {"weighting": local.weighting, "labels": classes})
        self._identities = ranks.each(local.identity)
        sizes, names, notes = zip(
            *ranks.each(lambda: [local.sizes.tolist(), local.client_names, local.notes]),
            strict=True,
        )
        super().__init__(local.dimension, np.concatenate(sizes), local.weighting)
        vars(self).update({name: getattr(local, name) for name in _INHERITED})
        self.client_names = [name for own in names for name in own]
        self.notes = list(dict.fromkeys(note for own in notes for note in own))
        self.shares = [range(*ends) for ends in pairwise(accumulate(map(len, sizes), initial=0))]
        self.has_optimum = local.has_optimum and isinstance(local, LinearProblem)
        self.gradient_growth = local.gradient_growth and 2.0  # Each reading sends a whole vector.
        self._weight = self.weights[self.shares[ranks.rank]].sum()
        local.pool_with(self._mean)

    @property
    def floats_per_row(self) -> int:
        return self.local.floats_per_row

    @property
    def term_length(self) -> int:
        return self.local.term_length

    def start(self) -> Array:
        return self.local.start()

    def loss(self, x: Array) -> Array:
        return self._mean(self.local.loss(x))[()]

    def gradient(self, x: Array) -> Array:
        return self._mean(self.local.gradient(x))

    def scores(self, x: Array) -> dict[str, Array]:
        return pooled_scores(self.ranks.each(lambda: self.local.tallies(x)))

    def site_scores(self, x: Array) -> dict[str, dict[str, float]]:
        each = self.ranks.each(lambda: self.local.site_scores(x))
        return {site: scores for own in each for site, scores in own.items()}

    def model(self, x: Array) -> Any:
        return self.local.model(x)

    def saved(self, x: Array) -> tuple[dict[str, Array], dict[str, Any]]:
        return self.local.saved(x)

    def identity(self) -> dict[str, Any]:
        return self._identities[0] | {
            name: [own.get(name) for own in self._identities] for name in _OWN
        }

    def facts(self) -> dict[str, str]:
        return self.local.facts() | {"Data": super().facts()["Data"]}

    @cached_property
    def column_summaries(self) -> Array | None:
        """Only rank 0 sees each client's. All get the pooled one, as if every client had it."""
        if (own := self.local.column_summaries) is None:
            return None
        each = [
            part["own"] for part in self.ranks.collect({"own": as_sent(own).astype(np.float32)})
        ]
        answer = pooled(np.concatenate(each), self.weights) if each else np.zeros(own.shape[1:])
        return np.broadcast_to(self.ranks.broadcast(answer), (len(self.sizes), *answer.shape))

    @cached_property
    def curvature(self) -> float:
        if not isinstance(local := self.local, LinearProblem):
            return float(self._mean(np.array(local.curvature)))
        width = local.data.width
        return (
            self._lead(lambda times: largest_of(times, width), width, local.bounding_curvature)
            or 1.0
        )

    @cached_property
    def optimum(self) -> Optimum:
        if not (self.has_optimum and isinstance(local := self.local, LinearProblem)):
            return super().optimum
        diagonal, hessian = self._mean(local.rough_diagonal()), list[Any]()

        def move_to(x: Array) -> Array:
            hessian[:] = [local.hessian_at(x)]
            return np.zeros(1)

        def solve(loss: Any, gradient: Any, move: Any, times: Any) -> list[Any]:
            def hessian_at(x: Array) -> Any:
                move(x)
                return times

            whole: Any = SimpleNamespace(start=self.start, loss=loss, gradient=gradient)
            x, least = newton.minimise(whole, hessian_at, diagonal)
            return [x.tolist(), least]

        x, least = self._lead(
            solve, self.dimension, local.loss, local.gradient, move_to, lambda v: hessian[0](v)
        )
        return Optimum(np.array(x), least)

    def _mean(self, own: Array) -> Array:
        return self.ranks.total(self._weight * own)

    def _lead(
        self, solver: Callable[..., Any], width: int, *functions: Callable[[Array], Array]
    ) -> Any:
        """Rank 0 runs `solver` on the means of `functions`, and the others answer its calls.

        If each ran it, a difference in rounding could make one stop before the others.
        """

        def ask(number: int, vector: Array) -> Array | None:
            request = self.ranks.broadcast(np.append(vector, number))
            return (
                None if request[-1] < 0 else self._mean(functions[int(request[-1])](request[:-1]))
            )

        def solve() -> Any:
            try:
                return solver(*(partial(ask, number) for number in range(len(functions))))
            finally:
                ask(-1, np.zeros(width))

        while not self.ranks.leads and ask(0, np.zeros(width)) is not None:
            pass
        return self.ranks.on_leader(solve)
