"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import sys
from itertools import count
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from thinwire.cli.options import (
    METHOD,
    BudgetOptions,
    DataOptions,
    FolderOptions,
    GridOptions,
    Jobs,
    Json,
    LinkOptions,
    MethodOptions,
    Out,
    Overwrite,
    Seeds,
    StepOptions,
    TheoryOptions,
)

DIVERGED = 1

app = App(
    name="thinwire",
    help="Train one model across many data holders, sending about a bit per parameter.",
    help_epilogue="Every command takes --config FILE, a TOML file of options.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

Sources = Annotated[
    list[str],
    Parameter(
        help="A table (CSV, TSV, Parquet) or LibSVM file, one file for each client, a bundled "
        "data set (breast-cancer, diabetes, digits, iris, wine), or a problem as FILE.py:NAME.",
    ),
]


@app.command(sort_key=1)
def run(
    data: Sources,
    /,
    *,
    source: DataOptions = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    steps: StepOptions = StepOptions(),
    budget: BudgetOptions = BudgetOptions(),
    folder: FolderOptions = FolderOptions(),
    json: Json = False,
) -> int:
    """Train one model."""
    from thinwire import training
    from thinwire.cli import inputs, printing
    from thinwire.distributed.launch import current_ranks

    method = inputs.build_method(recipe)
    problem = inputs.build_problem(data, source, budget.seed)
    result = training.run(
        problem, method, **vars(steps), **vars(budget), **vars(folder), progress=True
    )
    if not current_ranks().leads:
        return 0
    if json:
        printing.print_json(result.summary())
    else:
        printing.print_run(result, folder.out)
    if result.status == "diverged":
        print(f"thinwire: {printing.divergence(result)}", file=sys.stderr)
        return DIVERGED
    return 0


@app.command(sort_key=2)
def sweep(
    data: Sources,
    /,
    *,
    source: DataOptions = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    grids: GridOptions = GridOptions(),
    budget: BudgetOptions = BudgetOptions(),
    seeds: Seeds = 1,
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Run one method over a grid of settings.

    --compressor, --downlink, --server and --schedule take comma lists here too.
    """
    from thinwire import training
    from thinwire.cli import inputs, printing

    methods = inputs.build_variants(recipe)
    problem = inputs.build_problem(data, source, budget.seed)
    swept = training.sweep(
        problem, methods, **vars(grids), **vars(budget), seeds=seeds, jobs=jobs, progress=True
    )
    if json:
        printing.print_json(swept.summary())
    else:
        printing.print_sweep(problem, methods, swept)
    return 0


@app.command(sort_key=3)
def compare(
    data: Sources = [],  # noqa: B006
    /,
    *,
    methods: Annotated[
        str | None, Parameter(group=METHOD, help="A comma list. By default, one of each family.")
    ] = None,
    source: DataOptions = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    budget: BudgetOptions = BudgetOptions(),
    seeds: Seeds = 3,
    jobs: Jobs = None,
    link: LinkOptions = LinkOptions(),
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> int:
    """Tune several methods, rank them by bytes, and write a report.

    With no DATA it uses the bundled breast-cancer data. Method options go to each method that
    takes them.
    """
    from thinwire import comparison
    from thinwire.cli import inputs, printing

    names = methods or recipe.method or ",".join(comparison.METHODS)
    entrants = inputs.build_each(list(map(str.strip, names.split(","))), recipe)
    problem = inputs.build_problem(*inputs.or_example(data, source), budget.seed)
    folder = out or _new_folder("thinwire-comparison")
    limits = {name: value for name, value in vars(budget).items() if name != "gap"}
    found = comparison.compare(
        problem,
        entrants,
        **limits,
        **vars(link),
        seeds=seeds,
        jobs=jobs,
        out=folder,
        overwrite=overwrite,
        progress=True,
    )
    if json:
        printing.print_json(found.summary())
    else:
        printing.print_comparison(found, Path(folder, "report.html"))
    return 0


@app.command(sort_key=4)
def theory(
    data: Sources = [],  # noqa: B006
    /,
    *,
    source: DataOptions = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    asked: TheoryOptions = TheoryOptions(),
    json: Json = False,
) -> int:
    """Give a method's certified step and bound, or with no --method a table of all."""
    from thinwire.cli import certificates, printing

    one = bool(recipe.method or recipe.estimator or recipe.exchange)
    found = certificates.certify_all(data, source, recipe, asked, one)
    if json:
        summaries = [each.summary() for each in found]
        printing.print_json(summaries[0] if one else {"methods": summaries})
    elif one:
        certificates.print_certificate(found[0])
    else:
        certificates.print_certificates(found)
    return 0


@app.command(sort_key=5)
def predict(
    run: str,
    data: str,
    /,
    *,
    probabilities: bool = False,
    model: str | None = None,
    decimal: str | None = None,
) -> int:
    """Print one prediction a row, as CSV.

    Parameters
    ----------
    run
        A run folder.
    data
        Rows of the kind that the model was trained on. A table needs no label column.
    probabilities
        Add each class's probability.
    model
        The module:function of a network of your own.
    decimal
        The decimal mark, . or , where a table leaves it in doubt.
    """
    from thinwire.cli import predictions

    predictions.print_predictions(run, data, model, decimal, probabilities=probabilities)
    return 0


@app.command(sort_key=6)
def report(
    runs: Annotated[list[str], Parameter(help="Run folders, or folders that compare wrote.")],
    /,
    *,
    link: LinkOptions = LinkOptions(),
    out: Out = None,
    overwrite: Overwrite = False,
) -> int:
    """Write report.html and figures as PDF and PNG. For one folder, they go into it."""
    from thinwire.results import report
    from thinwire.results.folder import check_free

    if out is not None and not overwrite and out not in runs:
        check_free(Path(out))
    folder = out or (runs[0] if len(runs) == 1 else _new_folder("thinwire-report"))
    print(report.report(runs, folder, **vars(link)))
    return 0


@app.command(sort_key=7)
def reproduce(
    name: str,
    /,
    *,
    data_dir: str | None = None,
    datasets: str | None = None,
    epochs: int | None = None,
    images: int | None = None,
    steps: str | None = None,
    device: str | None = None,
    seed: int = 0,
    jobs: Jobs = None,
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> int:
    """Run an experiment of the papers, and say whether each claim held.

    Parameters
    ----------
    name
        non-local, local, theoretical, or sadiev for those three; nonconvex; resnet, last-layer.
    data_dir
        The folder that holds the data. By default it is downloaded.
    datasets
        A comma list, instead of all.
    epochs
        Instead of the full length.
    images
        For networks: train on so many, instead of all.
    steps
        For resnet: the grid to search.
    device
        For networks: cpu or cuda.
    seed
        Fixes every random draw.
    """
    from thinwire.cli import printing
    from thinwire.experiments import reproduction

    folder = out or _new_folder("thinwire-reproduction")
    outcomes = reproduction.reproduce(
        name,
        data_dir=data_dir,
        datasets=datasets.split(",") if datasets else None,
        epochs=epochs,
        images=images,
        steps=steps,
        device=device,
        seed=seed,
        jobs=jobs,
        out=folder,
        overwrite=overwrite,
        progress=True,
    )
    if json:
        printing.print_json({"experiments": [outcome.summary() for outcome in outcomes]})
    else:
        for outcome in outcomes:
            printing.print_outcome(outcome.title, outcome.runs, outcome.verdicts)
        print(f"Reports: {folder}")
    return 0


@app.command(sort_key=9)
def methods(*, json: Json = False) -> int:
    """List the catalogue, with each entry's parts and source."""
    from thinwire.cli import printing
    from thinwire.methods.catalogue import CATALOGUE

    entries = [
        {"name": name} | {part: str(getattr(recipe, part)) for part in recipe._fields[:6]}
        for name, recipe in CATALOGUE.items()
    ]
    if json:
        printing.print_json({"methods": entries})
    else:
        columns = ["name", "estimator", "exchange", "compressor", "source"]
        rows = [[entry[column] for column in columns] for entry in entries]
        printing.print_table([[column.title() for column in columns], *rows])
    return 0


def _new_folder(stem: str) -> str:
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if not Path(name).exists())
