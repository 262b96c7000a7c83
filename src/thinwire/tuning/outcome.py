"""Completing a result with what its report and its user need."""

import math
from dataclasses import replace

from thinwire.arrays import Array
from thinwire.results.result import About, Result
from thinwire.theory.certificate import certify
from thinwire.theory.constants import measure
from thinwire.tuning.job import Job


def completed(result: Result, job: Job) -> Result:
    problem = job.problem
    about = About(problem.facts() | {"Method": job.method.describe()})
    if mix := problem.label_mix():
        counts = dict(zip(problem.client_names, mix[1].tolist(), strict=True))
        about = about._replace(labels=mix[0], label_mix=counts)
    sites = {
        site: {name: value if math.isfinite(value) else None for name, value in scores.items()}
        for site, scores in (
            {} if result.status == "diverged" else problem.site_scores(result.x)
        ).items()
    }
    model = problem.model(result.x)
    return replace(result, about=about, model=model, sites=sites or None, notes=problem.notes)


def with_bound(result: Result, job: Job) -> Result:
    """With the certified bound as one more column of the history, if its settings have one."""
    return replace(result, trace=result.trace | _bound(result, job))


def _bound(result: Result, job: Job) -> dict[str, Array]:
    problem, method = job.problem, job.method
    # Measuring constants takes a while, and no theorem allows these.
    if method.tunes_itself or result.momentum or method.schedule.needs_budget or problem.is_network:
        return {}
    constants = measure(problem, solve=result.gap is not None)
    numbers = {name: getattr(result, name) for name in ("step", "local_step", "momentum", "alpha")}
    found = certify(constants, method, **numbers)
    if found.metric != "gap" or result.gap is None:
        found = certify(constants, method, mode="nonconvex", **numbers)
    return {f"{found.metric}_bound": found.bound(result.trace["rounds"])} if found else {}
