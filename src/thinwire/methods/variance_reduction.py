"""Estimators that remember old gradients, so that their variance vanishes at the optimum."""

from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array, State
from thinwire.errors import chance
from thinwire.methods.cohort import Cohort
from thinwire.methods.estimators import Sampled
from thinwire.methods.plan import Plan, Round
from thinwire.problems.base import Problem


@dataclass(frozen=True)
class LSvrg(Sampled):
    """g_m = batch(x) − batch(y) + ∇f_m(y). On a shared coin, the anchor y becomes x.

    Kovalev, Horváth & Richtárik 2020.
    """

    probability: float | None = None
    """Of the coin. By default it falls once an epoch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.probability is not None:
            chance("The probability", self.probability)

    def __str__(self) -> str:
        return "l-svrg"

    @property
    def needs_rows(self) -> bool:
        return True

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"anchor": plan.dimension, "anchor_gradient": plan.dimension}

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:
        state["anchor"] = x
        state["anchor_gradient"] = cohort.everything(round).gradient(x)

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        batch = self.draw(cohort, round)
        return batch.gradient(x) - batch.gradient(state["anchor"]) + state["anchor_gradient"]

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:
        if round.coin("anchor", self.probability or 1 / round.plan.batches):
            self.start(state, cohort, x, round)


@dataclass(frozen=True)
class Saga(Sampled):
    """g_m = batch(x) − the batch's stored gradients + the mean of all stored gradients.

    The batch's rows are then stored anew. Defazio, Bach & Lacoste-Julien 2014.
    """

    def __str__(self) -> str:
        return "saga"

    @property
    def needs_rows(self) -> bool:
        return True

    def client_state(self, plan: Plan) -> dict[str, int]:
        return {"table_mean": plan.dimension}

    def row_state(self, problem: Problem) -> dict[str, int]:
        return {"table": problem.term_length}

    def start(self, state: State, cohort: Cohort, x: Array, round: Round) -> None:
        batch = cohort.everything(round)
        state["table"][..., batch.selection.rows] = terms = batch.terms(x)
        state["table_mean"] = batch.combine(terms, batch.selection.weights)

    def gradient(self, state: State, cohort: Cohort, x: Array, round: Round) -> Array:
        batch = self.draw(cohort, round)
        terms = batch.terms(x)
        change = terms - state["table"][..., batch.selection.rows]
        round.notes["saga"] = batch, terms, change
        correction = batch.combine(change, batch.selection.weights)
        return correction + state["table_mean"] + cohort.problem.penalty.gradient(x)

    def commit(self, state: State, cohort: Cohort, x: Array, g: Array, round: Round) -> None:
        batch, terms, change = round.notes["saga"]
        _, bounds, rows, _ = batch.selection
        shares = np.repeat(1 / cohort.sizes, bounds[1:] - bounds[:-1])
        state["table_mean"] += batch.combine(change, shares * _once_each(rows, cohort.problem))
        state["table"][..., rows] = terms


def _once_each(rows: Array, problem: Problem) -> Array:
    """True at just one of the places that each row has."""
    places = np.arange(len(rows))
    winners = np.empty(problem.first_rows[-1] + problem.sizes[-1], np.int64)
    winners[rows] = places
    return winners[rows] == places
