"""Running experiments, and judging their claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thinwire.errors import look_up, unknown, whole_number
from thinwire.experiments import logistic, networks
from thinwire.experiments.experiment import Scale, Verdict
from thinwire.results import folder
from thinwire.results.history import progress_bar
from thinwire.results.report import write_report
from thinwire.results.result import Result
from thinwire.training.comparison import save_groups
from thinwire.training.workers import process_count, run_tasks

EXPERIMENTS = logistic.EXPERIMENTS | networks.EXPERIMENTS
_NAMES = {name: [name] for name in EXPERIMENTS} | {"sadiev": ["non-local", "local", "theoretical"]}


@dataclass(frozen=True)
class Outcome:
    """One experiment on one data set."""

    experiment: str
    data: str
    runs: dict[str, Result]
    verdicts: list[Verdict]

    @property
    def title(self) -> str:
        return f"{EXPERIMENTS[self.experiment].title}, on {self.data}"

    def summary(self) -> dict[str, Any]:
        runs = [run.summary() for run in self.runs.values()]
        claims = [verdict._asdict() for verdict in self.verdicts]
        return {"experiment": self.experiment, "data": self.data, "runs": runs, "claims": claims}


def reproduce(
    name: str,
    *,
    data_dir: folder.Folder | None = None,
    datasets: str | Sequence[str] | None = None,
    epochs: int | None = None,
    images: int | None = None,
    steps: str | None = None,
    device: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    out: folder.Folder | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> list[Outcome]:
    """Run an experiment, by default on all its data sets and at its full length."""
    source, work = None if data_dir is None else Path(data_dir), {}
    datasets = datasets.split(",") if isinstance(datasets, str) else datasets
    for each in look_up("experiment", name, _NAMES):
        experiment = EXPERIMENTS[each]
        for data in datasets or experiment.datasets:
            if data not in experiment.datasets:
                raise unknown("data set", data, experiment.datasets)
            length = experiment.epochs if epochs is None else epochs
            work[each, data] = experiment.entries(
                data, Scale(source, length, seed, images, steps, device)
            )
    paths = {}
    for key in work if out else ():
        paths[key] = folder.claim_for_many(Path(out or "", "-".join(key)), overwrite=overwrite)

    entries = [entry for own in work.values() for entry in own.values()]
    for entry in entries:
        entry.job.solve()
    if jobs is None:
        jobs = min(
            process_count(8 * sum(e.job.effort for e in entries)),
            *(e.job.most_lanes() for e in entries),
        )
    with progress_bar(f"Reproducing {name}", progress) as bar:
        tasks = [entry.task for entry in entries]
        results = iter(run_tasks(tasks, whole_number("The number of jobs", jobs), bar))

    outcomes = []
    for key, own in work.items():
        runs = {label: entry.job.completed(next(results)) for label, entry in own.items()}
        outcome = Outcome(*key, runs, [claim.judge(runs) for claim in EXPERIMENTS[key[0]].claims])
        if paths:
            jobs_of = {runs[label]: entry.job for label, entry in own.items()}
            groups = save_groups(paths[key], {label: [run] for label, run in runs.items()}, jobs_of)
            write_report(
                paths[key], groups, title=outcome.title, findings=list(map(str, outcome.verdicts))
            )
        outcomes.append(outcome)
    return outcomes
