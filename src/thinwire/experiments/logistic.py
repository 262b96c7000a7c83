"""The logistic-regression experiments: three of Sadiev et al. 2024, and one for Li & Richtárik."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from thinwire.data.dataset import Dataset, split
from thinwire.data.sources import load
from thinwire.engines.driver import Budget, Watcher
from thinwire.errors import InputError, look_up
from thinwire.experiments.experiment import Claim, Entry, Experiment, Scale
from thinwire.methods.catalogue import method
from thinwire.problems.linear.models import LogisticRegression
from thinwire.results.result import Result
from thinwire.training.job import Job
from thinwire.training.search import search, won_against
from thinwire.training.steps import Steps, TimesTheory

DATA = {"mushrooms": (112, 1.293e-4), "a9a": (123, 7.859e-5), "w8a": (300, 3.306e-5)}
"""Each set's width, and the λ that gives it a condition number of about 10⁴."""

_MULTIPLES = {"step": range(-7, 13)}
_TWO_STEPS = {"step": range(18), "local_step": range(-9, 9)}


@dataclass(frozen=True)
class Sadiev(Experiment):
    """20 label-sorted clients, batches of 10% and Rand-k at 2%."""

    methods: Mapping[str, Mapping[str, range]]
    """For each, the powers of two that multiply its theoretical steps, if it is tuned."""

    def entries(self, data: str, scale: Scale) -> dict[str, Entry]:
        problem = LogisticRegression(_clients(data, scale.folder), l2=DATA[data][1])
        jobs = {}
        for name in self.methods:
            recipe = method(name, compressor="rand-k:2%", batch="10%")
            jobs[name] = Job(problem, recipe, Budget(scale.epochs), scale.seed, gap=True)
        return {
            name: Entry(job, partial(_tuned, job, self.methods[name])) for name, job in jobs.items()
        }


@dataclass(frozen=True)
class LiRichtarik(Experiment):
    """The same clients and batches, the nonconvex penalty at 0.1, and Rand-k at 5%."""

    def entries(self, data: str, scale: Scale) -> dict[str, Entry]:
        problem, entries = LogisticRegression(_clients(data, scale.folder), nonconvex=0.1), {}
        for name in (
            f"{rule}-{estimator}" for rule in ("dc", "diana") for estimator in _ESTIMATORS
        ):
            job = Job(problem, method(name, batch="10%"), Budget(scale.epochs), scale.seed)
            entries[name] = Entry(job, partial(_least_gradient, job))
            entries[f"{name}, certified"] = Entry(job, partial(_tuned, job, {}))
        return entries


def _tuned(job: Job, multiples: Mapping[str, range], watch: Watcher | None = None) -> Result:
    # DIANA-RR-1S has no theorem, so its grid is DIANA-RR's.
    twin = method("diana-rr", compressor=job.method.compressor, batch="10%")
    steps = Steps(replace(job, method=twin) if job.method.name == "diana-rr-1s" else job)
    theory = steps.setting({"step": TimesTheory(1.0)})
    if not multiples:
        return replace(job.run([theory], watch)[0], step_rule=steps.rule)
    grids = {name: [theory[name] * 2.0**k for k in own] for name, own in multiples.items()}
    return search(job, theory, watch, grids)


def _least_gradient(job: Job, watch: Watcher | None = None) -> Result:
    """Near a stationary point the loss cannot tell the steps apart, so no lane is dropped."""
    steps = Steps(job)
    runs = job.run([steps.setting({"step": TimesTheory(2.0**k)}) for k in range(-7, 17)], watch)
    # A huge step also finds a small gradient, far out where the bounded penalty is flat.
    healthy = [run for run in runs if run.trace["loss"][-1] <= run.trace["loss"][0]]
    return won_against(min(healthy, key=lambda run: run.grad_norm or 0.0), runs)


def _clients(name: str, folder: Path | None) -> list[Dataset]:
    width, _ = look_up("data set", name, DATA)
    if folder is not None:
        found = [
            path for end in ("", ".bz2", ".gz", ".xz") if (path := folder / (name + end)).is_file()
        ]
        if not found:
            raise InputError(f"There is no file {name} in {folder}.")
        return split(load(found[0]), 20, "sorted")
    from libsvmdata.libsvm import LibsvmDataset

    try:
        return split(LibsvmDataset(name, name, "binary", width).get_X_y(), 20, "sorted")
    except (OSError, RuntimeError) as error:
        raise InputError(f"{name} could not be downloaded ({error}). Give `data_dir`.") from None


_ESTIMATORS = ("gd", "sgd", "lsvrg", "saga")
_NON_LOCAL = ("qsgd", "q-rr", "diana", "diana-rr-1s")
_LOCAL = ("q-nastya", "fedcom", "fedpaq")

EXPERIMENTS: dict[str, Experiment] = {
    "non-local": Sadiev(
        "Sadiev et al. 2024: methods without local steps",
        tuple(DATA),
        5000,
        [
            Claim("Q-RR is no better than QSGD", ["q-rr"], ["qsgd"], beat=False),
            Claim("DIANA-RR-1S is no better than DIANA", ["diana-rr-1s"], ["diana"], beat=False),
            Claim("DIANA-RR beats them all", ["diana-rr"], _NON_LOCAL),
        ],
        dict.fromkeys([*_NON_LOCAL, "diana-rr"], _MULTIPLES),
    ),
    "local": Sadiev(
        "Sadiev et al. 2024: methods with local steps",
        tuple(DATA),
        5000,
        [Claim("DIANA-NASTYA beats Q-NASTYA, FedCOM and FedPAQ", ["diana-nastya"], _LOCAL)],
        dict.fromkeys([*_LOCAL, "diana-nastya"], _TWO_STEPS) | {"fedpaq": {"step": range(20)}},
    ),
    "theoretical": Sadiev(
        "Sadiev et al. 2024: theoretical steps",
        tuple(DATA),
        5000,
        [Claim("DIANA-RR and DIANA beat EF21-SGD", ["diana-rr", "diana"], ["ef21-sgd"])],
        {name: {} for name in ("diana-rr", "diana", "ef21-sgd")},
    ),
    "nonconvex": LiRichtarik(
        "Li & Richtárik 2020: DC against DIANA on a nonconvex loss",
        ("mushrooms", "a9a"),
        500,
        [
            Claim(
                "DIANA with GD, L-SVRG or SAGA drives the gradient to zero where DC does not",
                ["diana-gd", "diana-lsvrg", "diana-saga"],
                ["dc-gd", "dc-lsvrg", "dc-saga"],
                metric="grad_norm",
                margin=100,
            )
        ],
    ),
}
