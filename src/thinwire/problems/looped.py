"""Batches of problems that are evaluated one lane and one client at a time."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from thinwire.arrays import Array, like, zeros
from thinwire.errors import InputError
from thinwire.problems.base import Batch, Problem, Selection
from thinwire.randomness import Draws


class LoopedProblem(Problem):
    @abstractmethod
    def add_gradient(
        self, out: Array, x: Array, client: int, rows: Array, weights: Array, key: int
    ) -> None:
        """Add Σ weight·∇f_mj(x), less the penalty, to `out[d]`.

        `rows` count from the client's first. All that is random must follow from `key`.
        """

    def client_loss(self, x: Array, client: int) -> float:
        """f_m at `x[d]`, for the server steps that steer by it."""
        raise InputError("The clients of this problem cannot report their loss.")

    def batch(self, selection: Selection) -> Batch:
        return LoopedBatch(self, selection, np.zeros(len(selection.clients), np.uint64))


@dataclass
class LoopedBatch(Batch):
    problem: LoopedProblem
    selection: Selection
    keys: Array

    def seeded(self, draws: Callable[[str], Draws]) -> Batch:
        return replace(self, keys=draws("model").keys())

    def gradient(self, x: Array) -> Array:
        out = zeros((len(x), len(self.keys), self.problem.dimension), x)
        for lane, i, span in self._stretches(len(x)):
            self._add(out[lane, i], x[lane], i, span, self.selection.weights[span])
        if self.problem.penalty.strength:
            out += like(self.selection.mass()[:, None], x) * self.problem.penalty.gradient(x)
        return out

    def gradient_and_loss(self, x: Array) -> tuple[Array, Array]:
        clients = self.selection.clients.tolist()
        losses = [[[self.problem.client_loss(own[0], m)] for m in clients] for own in x]
        return self.gradient(x), np.array(losses)

    def terms(self, x: Array) -> Array:
        out = zeros((len(x), len(self.selection.rows), self.problem.dimension), x)
        for lane, i, span in self._stretches(len(x)):
            for place in range(span.start, span.stop):
                self._add(out[lane, place], x[lane], i, slice(place, place + 1), np.ones(1))
        return out.mT

    def combine(self, terms: Array, weights: Array) -> Array:
        out = zeros((len(terms), len(self.keys), self.problem.dimension), terms)
        for lane, i, span in self._stretches(len(terms)):
            out[lane, i] = terms[lane, :, span] @ like(weights[span], terms)
        return out

    def _stretches(self, lanes: int) -> Iterator[tuple[int, int, slice]]:
        bounds = self.selection.bounds
        for lane, i in np.ndindex(lanes, len(self.keys)):
            if bounds[i] < bounds[i + 1]:
                yield lane, i, slice(bounds[i], bounds[i + 1])

    def _add(self, out: Array, points: Array, i: int, span: slice, weights: Array) -> None:
        client = int(self.selection.clients[i])
        rows = self.selection.rows[span] - self.problem.first_rows[client]
        point = points[min(i, len(points) - 1)]
        self.problem.add_gradient(out, point, client, rows, weights, int(self.keys[i]))
