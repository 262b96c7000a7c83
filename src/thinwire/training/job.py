"""A job: all that the lanes of one run have in common, and how many of them fit in memory."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from thinwire.amounts import count, size
from thinwire.engines.driver import Budget, Driver, Referee, Watcher
from thinwire.engines.engine import Engine, Simulator
from thinwire.errors import InputError
from thinwire.methods.method import Method
from thinwire.methods.plan import Hyperparameters, Plan
from thinwire.methods.round import LocalClients, declared
from thinwire.problems.base import Problem, Shape, as_evaluator
from thinwire.ranks import ALONE, Ranks
from thinwire.results.result import NUMBERS, About, Result
from thinwire.theory.certificate import certify
from thinwire.theory.constants import measure

NETWORK_EPOCHS = 20
"""Ends a network's run that was given no budget, for it has no point at which it has converged."""


@dataclass(frozen=True)
class Job:
    problem: Shape
    method: Method
    budget: Budget
    seed: int = 0
    gap: bool = False
    ranks: Ranks = ALONE
    engine: Callable[[Any, Method, Plan], Engine] = Simulator

    def __post_init__(self) -> None:
        if self.problem.is_network and not self.budget.is_fixed:
            object.__setattr__(self, "budget", replace(self.budget, epochs=NETWORK_EPOCHS))
        if self.method.schedule.needs_budget and not self.budget.is_fixed:
            raise InputError(
                f"The {self.method.schedule} schedule ends with the budget: give epochs or rounds."
            )

    @property
    def rounds_per_epoch(self) -> int:
        return self.method.rounds_per_epoch(self.problem.sizes)

    @property
    def last_round(self) -> int:
        return self.budget.last_round(self.rounds_per_epoch)

    @property
    def effort(self) -> float:
        """Roughly how many scores one lane computes, if it runs to the end of the budget."""
        problem = self.problem
        if problem.is_network:  # torch already uses every core, so more processes would not help.
            return 0.0
        outputs = problem.linear.outputs if problem.linear else 1
        scores = problem.sizes.sum() * outputs / self.rounds_per_epoch
        return float(self.last_round * (scores + len(problem.sizes) * problem.dimension / 4))

    def solve(self) -> None:
        """Find f* once, if it is wanted, so that it travels to workers with the problem."""
        if self.gap or self.budget.target is not None:
            as_evaluator(self.problem, "optimum").optimum  # noqa: B018

    def plan(self, settings: Sequence[Hyperparameters]) -> Plan:
        return self.method.plan(self.problem, settings, self.seed, self.last_round)

    def most_lanes(self, settings: Sequence[Hyperparameters] = ({},)) -> int:
        """How many fit in memory. Settings that cannot run are refused here."""
        plan, ranks = self.plan(settings), self.ranks
        return min(ranks.each(lambda: lanes_that_fit(self.problem, self.method, plan, ranks.size)))

    def driver(self, settings: Sequence[Hyperparameters]) -> Driver:
        self.most_lanes(settings)
        engine = self.engine(self.problem, self.method, self.plan(settings))
        return Driver(engine, self.budget, gap=self.gap)

    def run(
        self,
        settings: Sequence[Hyperparameters],
        watch: Watcher | None = None,
        referee: Referee | None = None,
    ) -> list[Result]:
        """Run the settings as lanes, in this process."""
        return self.driver(settings).run(watch, referee)

    def settings(self, asked: Mapping[str, Any], **others: Any) -> dict[str, Any]:
        """All that must be the same for a run to be resumed. The budget may grow."""
        method = self.method
        if method.schedule.needs_budget or others.get("iterate") == "drawn":
            others["budget in rounds"] = self.last_round
        if self.ranks.size > 1:
            others["ranks"] = self.ranks.size
        return self.problem.identity() | method.spec(asked) | {"seed": self.seed} | others

    def completed(self, result: Result) -> Result:
        """With what its report and its user need."""
        problem = self.problem
        about = About({**problem.facts(), **result.about.facts})
        if mix := problem.label_mix():
            counts = dict(zip(problem.client_names, mix[1].tolist(), strict=True))
            about = about._replace(labels=mix[0], label_mix=counts)
        scores = {} if result.status == "diverged" else problem.site_scores(result.x)
        sites = {
            site: {name: value if math.isfinite(value) else None for name, value in own.items()}
            for site, own in scores.items()
        }
        notes, model = [*problem.notes, *result.notes], problem.model(result.x)
        return replace(result, about=about, model=model, sites=sites or None, notes=notes)

    def with_bound(self, result: Result) -> Result:
        """With the certified bound as one more column of the history, if its settings have one."""
        problem, method = self.problem, self.method
        # Measuring constants takes a while, and no theorem allows these.
        is_plain = result.momentum == 0 and "momentum" in method.hyperparameters
        if not (is_plain and isinstance(problem, Problem)) or method.schedule.needs_budget:
            return result
        constants = measure(problem, solve=result.gap is not None)
        numbers = {name: getattr(result, name) for name in NUMBERS}
        found = certify(constants, method, **numbers)
        if found.metric != "gap" or result.gap is None:
            found = certify(constants, method, mode="nonconvex", **numbers)
        bound = {f"{found.metric}_bound": found.bound(result.trace["rounds"])} if found else {}
        return replace(result, trace=result.trace | bound)


_WORKING_VECTORS = 12
"""The model, its copies and the temporaries of a round."""

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    left = math.inf if limit == "max" else int(limit) - psutil.Process().memory_info().rss
    return int(min(psutil.virtual_memory().available, left))


def lanes_that_fit(shape: Shape, method: Method, plan: Plan, ranks: int = 1) -> int:
    """At least one, or else an error that gives the size and a cheaper choice."""
    floats, working = Counter[str](), _WORKING_VECTORS * plan.dimension
    sides = [declared(method.parts, kind, plan) for kind in ("server_state", "shared_state")]
    free = free_bytes()
    if (local := shape.local) is not None:
        sides.append(LocalClients.shapes(method, plan, local, -(-len(shape.sizes) // ranks)))
        largest, free = int(local.sizes.max()), local.free_device_bytes() or free
        floats["estimator"] += 2 * largest * sum(method.estimator.row_state(local).values())
        working += 3 * local.floats_per_row * largest // plan.batches
    for role, arrays in (item for side in sides for item in side.items()):
        floats[role if role in method.parts else "estimator"] += sum(
            map(math.prod, arrays.values())
        )
    needed = (floats.total() + working) * plan.kind.itemsize
    if needed <= 0.9 * free:
        return max(1, int(free / 2 // needed))  # Dropping a lane copies the others.
    [(largest_role, _)] = floats.most_common(1)
    cheaper = method.parts[largest_role].cheaper if working < floats.total() else "a smaller model"
    raise InputError(
        f"{method.name} needs {size(needed)} of memory for {plan.dimension:,} weights on "
        f"{count(len(shape.sizes), 'client')}, and {size(free)} is free. Use {cheaper}."
    )
