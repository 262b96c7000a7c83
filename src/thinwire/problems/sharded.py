"""A problem whose rows stay with the ranks that own them."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from thinwire.arrays import Array
from thinwire.problems.base import Convexity, Evaluator, Optimum, Problem, pooled_scores
from thinwire.problems.evidence import QUESTIONS, Ask
from thinwire.problems.linear.problem import LinearProblem
from thinwire.problems.linear.solvers import largest_of, minimise
from thinwire.ranks import Ranks

_OWN = ("training data", "test data", "split among clients", "first loss")
_INHERITED = ("name", "kind", "penalty", "linear", "streaming", "is_network", "closing_bytes")
_DELEGATED = ("start", "model", "saved")


class Sharded(Evaluator):
    """Every rank must make the same calls, with the same points."""

    def __init__(self, local: Problem, ranks: Ranks) -> None:
        self._local, self.ranks = local, ranks
        classes = [str(own) for own in getattr(local, "classes", ())]
        shared = {name: value for name, value in local.identity().items() if name not in _OWN}
        ranks.check_alike(shared | {"weighting": local.weighting, "labels": classes})
        self._identities = ranks.each(local.identity)
        sizes, names, notes = zip(
            *ranks.each(lambda: [local.sizes.tolist(), local.client_names, local.notes]),
            strict=True,
        )
        super().__init__(local.dimension, np.concatenate(sizes), local.weighting)
        vars(self).update({name: getattr(local, name) for name in _INHERITED + _DELEGATED})
        self.client_names = [name for own in names for name in own]
        self.notes = list(dict.fromkeys(note for own in notes for note in own))
        self.shares = [range(*ends) for ends in pairwise(accumulate(map(len, sizes), initial=0))]
        self.has_optimum = local.has_optimum and isinstance(local, LinearProblem)
        # Each reading of the gradient sends a whole vector.
        self.read_at = {n: 2.0 if n == "grad_norm" else own for n, own in local.read_at.items()}
        self._weight = self.weights[self.shares[ranks.rank]].sum()
        local.pool_with(self._mean)

    @property
    def local(self) -> Problem:
        return self._local

    def loss(self, x: Array) -> Array:
        return self._mean(self.local.loss(x))[()]

    def gradient(self, x: Array) -> Array:
        return self._mean(self.local.gradient(x))

    def scores(self, x: Array) -> dict[str, Array]:
        return pooled_scores(self.ranks.each(lambda: self.local.tallies(x)))

    def site_scores(self, x: Array) -> dict[str, dict[str, float]]:
        each = self.ranks.each(lambda: self.local.site_scores(x))
        return {site: scores for own in each for site, scores in own.items()}

    def identity(self) -> dict[str, Any]:
        return self._identities[0] | {
            name: [own.get(name) for own in self._identities] for name in _OWN
        }

    def facts(self) -> dict[str, str]:
        return self.local.facts() | {"Data": super().facts()["Data"]}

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

            x, least = minimise(self.start(), loss, gradient, hessian_at, diagonal)
            return [x.tolist(), least]

        x, least = self._lead(
            solve, self.dimension, local.loss, local.gradient, move_to, lambda v: hessian[0](v)
        )
        return Optimum(np.array(x), least)

    def answering(self, examine: Callable[[Ask], Any]) -> Any:
        """What `examine` makes, on rank 0, of all ranks' answers to its questions."""

        def solve(*functions: Callable[[Array], Array]) -> Any:
            by_name = dict(zip(QUESTIONS, functions, strict=True))
            return examine(lambda question, x: by_name[question](x))

        answers = [partial(answer, self.local) for answer in QUESTIONS.values()]
        return self._lead(solve, self.dimension, *answers)

    @cached_property
    def convexity(self) -> Convexity:
        """What is declared holds for all ranks. A linear problem's is measured on its own rows."""
        return Convexity() if self.linear else self.local.convexity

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
