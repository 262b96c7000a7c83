"""A job: all that the lanes of one run have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from thinwire.distributed.launch import make_engine
from thinwire.engines.budget import NETWORK_EPOCHS, Budget
from thinwire.engines.driver import Driver, Referee, Watcher
from thinwire.engines.memory import lanes_that_fit
from thinwire.errors import InputError
from thinwire.methods.lanes import Setting
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan
from thinwire.problems.base import Problem
from thinwire.ranks import ALONE, Ranks
from thinwire.results.result import Result


@dataclass(frozen=True)
class Job:
    problem: Problem
    method: Method
    budget: Budget
    seed: int = 0
    gap: bool = False
    ranks: Ranks = ALONE

    def __post_init__(self) -> None:
        if self.problem.is_network and not self.budget.is_fixed:
            object.__setattr__(self, "budget", replace(self.budget, epochs=NETWORK_EPOCHS))
        if self.method.schedule.needs_budget and not self.budget.is_fixed:
            raise InputError(
                f"The {self.method.schedule} schedule ends with the budget: give epochs or rounds."
            )

    @property
    def rounds_per_epoch(self) -> int:
        return self.method.estimator.rounds_per_epoch(self.problem.sizes)

    @property
    def last_round(self) -> int:
        return self.budget.last_round(self.rounds_per_epoch)

    @property
    def effort(self) -> float:
        """Roughly how many scores one lane computes, if it runs to the end of the budget."""
        problem = self.problem
        if problem.is_network:  # torch already uses every core, so more processes would not help.
            return 0.0
        scores = problem.sizes.sum() * problem.floats_per_row / self.rounds_per_epoch
        return float(self.last_round * (scores + len(problem.sizes) * problem.dimension / 4))

    def prepare(self) -> None:
        """Solve for f* once, so that it travels to workers with the problem."""
        if self.gap or self.budget.target is not None:
            self.problem.optimum  # noqa: B018

    def plan(self, settings: Sequence[Setting]) -> Plan:
        return self.method.plan(self.problem, settings, self.seed, self.last_round)

    def room(self, settings: Sequence[Setting]) -> int:
        """How many lanes fit in memory. Settings that cannot run are refused here."""
        fit = partial(
            lanes_that_fit, self.problem, self.method, self.plan(settings), self.ranks.size
        )
        return min(self.ranks.each(fit))

    def driver(self, settings: Sequence[Setting]) -> Driver:
        self.room(settings)
        engine = make_engine(self.problem, self.method, self.plan(settings), self.ranks)
        return Driver(engine, self.budget, gap=self.gap)

    def run(
        self,
        settings: Sequence[Setting],
        watch: Watcher | None = None,
        referee: Referee | None = None,
    ) -> list[Result]:
        """Run the settings as lanes, in this process."""
        return self.driver(settings).run(watch, referee)
