"""How many lanes fit in memory, worked out before anything is allocated."""

import math
from pathlib import Path

import psutil

from thinwire.amounts import count, size
from thinwire.errors import InputError
from thinwire.methods.halves import ClientHalf, ServerHalf
from thinwire.methods.method import Method
from thinwire.methods.plan import Plan
from thinwire.problems.base import Problem

_WORKING_VECTORS = 12
"""The model, its copies and the temporaries of a round."""

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

_FEWER = "fewer clients, or a method with no shifts, such as q-rr"
_CHEAPER = {
    "diana-per-batch": "a larger batch, or diana-rr-1s, which keeps one shift a client",
    "diana-mirrored": "diana-nastya, whose server keeps one shift",
    "saga": "L-SVRG, which keeps two vectors a client and none a row",
    "l-svrg": "fewer clients, or plain sampling",
}


def free_bytes() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    left = math.inf if limit == "max" else int(limit) - psutil.Process().memory_info().rss
    return int(min(psutil.virtual_memory().available, left))


def lanes_that_fit(problem: Problem, method: Method, plan: Plan, ranks: int = 1) -> int:
    """At least one, or else an error that gives the size and a cheaper choice."""
    held = -(-len(problem.sizes) // ranks)
    halves = ClientHalf.shapes(method, plan, problem, held), ServerHalf.shapes(method, plan)
    floats = {"estimator": 0, "exchange": 0}
    for part, shapes in (item for half in halves for item in half.items()):
        owner = "estimator" if part in ("estimator", "rows") else "exchange"
        floats[owner] += sum(map(math.prod, shapes.values()))
    largest = int(problem.sizes.max())
    floats["estimator"] += 2 * largest * sum(method.estimator.row_state(problem).values())
    working = (
        _WORKING_VECTORS * plan.dimension + 3 * problem.floats_per_row * largest // plan.batches
    )
    needed, free = (
        (sum(floats.values()) + working) * problem.kind.itemsize,
        problem.free_device_bytes() or free_bytes(),
    )
    if needed <= 0.9 * free:
        return max(1, int(free / 2 // needed))  # Dropping a lane copies the others.
    culprit = method.estimator if floats["estimator"] > floats["exchange"] else method.exchange
    cheaper = _CHEAPER.get(str(culprit).split()[0], _FEWER)
    raise InputError(
        f"{method.name} needs {size(needed)} of memory for {plan.dimension:,} weights on "
        f"{count(len(problem.sizes), 'client')}, and {size(free)} is free. "
        f"Use {cheaper if working < sum(floats.values()) else 'a smaller model'}."
    )
