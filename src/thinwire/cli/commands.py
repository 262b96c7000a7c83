"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import re
import sys
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from thinwire.cli import options
from thinwire.cli.options import METHOD, Data, Jobs, Json, MethodOptions, NumberOptions, Seeds
from thinwire.options import DataOptions

DIVERGED = 1
_ITERATE = "Or drawn, to end at the random iterate that the nonconvex theorems speak of."
_EXPERIMENTS = "non-local, local, theoretical, or sadiev for those; nonconvex; resnet, last-layer."

app = App(
    name="thinwire",
    help="Train one model across many data holders, in few rounds and few bits.",
    help_format="plaintext",
    default_parameter=Parameter(negative=(), name_transform=lambda name: name.replace("_", "-")),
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
    source: Data = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    numbers: NumberOptions = NumberOptions(),
    iterate: Annotated[str, Parameter(group=METHOD, help=_ITERATE)] = "last",
    budget: options.BudgetOptions = options.BudgetOptions(),
    folder: options.FolderOptions = options.FolderOptions(),
    json: Json = False,
) -> int:
    """Train one model."""
    from thinwire.cli import inputs, printing
    from thinwire.results import formatting
    from thinwire.training import runs
    from thinwire.training.preparing import current_ranks

    method, changes = inputs.method_and_changes(recipe)
    problem = inputs.build_problem(data, source, budget.seed)
    given = vars(numbers) | vars(budget) | vars(folder) | changes
    result = runs.run(problem, method, **given, iterate=iterate, progress=True)
    if not current_ranks().leads:
        return 0
    if json:
        printing.print_json(result.summary())
    else:
        printing.print_labelled(formatting.summary_lines(result, folder.out))
    if result.status == "diverged":
        print(f"thinwire: {printing.divergence(result)}", file=sys.stderr)
        return DIVERGED
    return 0


@app.command(sort_key=2)
def sweep(
    data: Sources,
    /,
    *,
    source: Data = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    grids: NumberOptions = NumberOptions(),
    budget: options.BudgetOptions = options.BudgetOptions(),
    seeds: Seeds = 1,
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Run one method over a grid of settings.

    Numbers take a comma list or powers of two, and the step is 2^-12..2^3 by default. The method's
    parts, its batch and any --set.NAME take comma lists too.
    """
    from thinwire.cli import inputs, printing
    from thinwire.training import runs

    method, changes = inputs.method_and_changes(recipe, grids=True)
    problem = inputs.build_problem(data, source, budget.seed)
    given = vars(grids) | vars(budget) | changes
    swept = runs.sweep(problem, method, **given, seeds=seeds, jobs=jobs, progress=True)
    if json:
        printing.print_json(swept.summary())
    else:
        printing.print_sweep(problem, swept)
    return 0


@app.command(sort_key=3)
def compare(
    data: Sources = [],  # noqa: B006
    /,
    *,
    methods: Annotated[
        str | None, Parameter(group=METHOD, help="A comma list. By default, one of each family.")
    ] = None,
    source: Data = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    budget: options.BudgetOptions = options.BudgetOptions(),
    seeds: Seeds = 3,
    jobs: Jobs = None,
    link: options.LinkOptions = options.LinkOptions(),
    output: options.OutputOptions = options.OutputOptions(),
    json: Json = False,
) -> int:
    """Tune several methods, rank them by bytes, and write a report.

    With no DATA it uses the bundled breast-cancer data. Method options go to each method that
    takes them.
    """
    from thinwire.cli import inputs, printing
    from thinwire.training import comparison

    named = recipe.method if methods is None else methods
    names = ",".join(comparison.METHODS) if named is None else named
    entrants = inputs.build_each(list(map(str.strip, names.split(","))), recipe)
    problem = inputs.build_problem(*inputs.or_example(data, source), budget.seed)
    folder = output.out or _new_folder("thinwire-comparison")
    limits = {name: value for name, value in vars(budget).items() if name != "gap"}
    given: dict[str, Any] = limits | vars(link) | vars(output) | {"out": folder}
    found = comparison.compare(problem, entrants, **given, seeds=seeds, jobs=jobs, progress=True)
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
    source: Data = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    numbers: NumberOptions = NumberOptions(),
    asked: options.TheoryOptions = options.TheoryOptions(),
    json: Json = False,
) -> int:
    """Give a method's certified step and bound, or with no --method a table of all.

    With --step or another of the method's numbers, that is certified instead.
    """
    from thinwire.cli import certificates, printing

    one = (recipe.method, recipe.estimator, recipe.exchange) != (None, None, None)
    found = certificates.certify_all(data, source, recipe, numbers, asked, one)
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
    run: Annotated[str, Parameter(help="A run folder.")],
    data: Annotated[str, Parameter(help="Rows like the training rows. A table needs no label.")],
    /,
    *,
    probabilities: Annotated[bool, Parameter(help="Add each class's probability.")] = False,
    model: Annotated[str | None, Parameter(help="The module:function of your own network.")] = None,
    decimal: Annotated[str | None, Parameter(help="The decimal mark, if it is in doubt.")] = None,
) -> int:
    """Print one prediction a row, as CSV."""
    from thinwire.cli import printing

    printing.print_predictions(run, data, model, decimal, probabilities=probabilities)
    return 0


@app.command(sort_key=6)
def report(
    runs: Annotated[list[str], Parameter(help="Run folders, or folders that compare wrote.")],
    /,
    *,
    link: options.LinkOptions = options.LinkOptions(),
    output: options.OutputOptions = options.OutputOptions(),
) -> int:
    """Write report.html and figures as PDF and PNG. For one folder, they go into it."""
    from thinwire.results import report
    from thinwire.results.folder import check_free

    if (out := output.out) is not None and not output.overwrite and out not in runs:
        check_free(Path(out))
    folder = out or (runs[0] if len(runs) == 1 else _new_folder("thinwire-report"))
    print(report.report(runs, folder, **vars(link)))
    return 0


@app.command(sort_key=7)
def reproduce(
    name: Annotated[str, Parameter(help=_EXPERIMENTS)],
    /,
    *,
    scale: options.ScaleOptions = options.ScaleOptions(),
    jobs: Jobs = None,
    output: options.OutputOptions = options.OutputOptions(),
    json: Json = False,
) -> int:
    """Run an experiment of the papers, and say whether each claim held."""
    from thinwire.cli import printing
    from thinwire.experiments import reproduction

    folder = output.out or _new_folder("thinwire-reproduction")
    given: dict[str, Any] = vars(scale) | vars(output) | {"out": folder}
    outcomes = reproduction.reproduce(name, **given, jobs=jobs, progress=True)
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
    from thinwire.methods.catalogue import RECIPES

    entries = [
        {"name": name} | {part: str(getattr(recipe, part)) for part in recipe._fields[:6]}
        for name, recipe in RECIPES.items()
    ]
    if json:
        printing.print_json({"methods": entries})
    else:
        columns = ["name", "estimator", "exchange", "compressor", "source"]
        rows = [[entry[column] for column in columns] for entry in entries]
        printing.print_table([[column.title() for column in columns], *rows])
    return 0


def with_flags(message: str) -> str:
    """The library's words, with the command's flags for its keywords.

    >>> with_flags('Give `model="cnn"`, `resume=True` or `data_dir`, but no `unicorn`.')
    'Give --model cnn, --resume or --data-dir, but no `unicorn`.'
    """

    def as_flag(keyword: re.Match[str]) -> str:
        flag, value = "--" + keyword[1].replace("_", "-"), keyword[2]
        commands = (app[name].assemble_argument_collection() for name in ("run", "reproduce"))
        if not any(flag in argument.names for own in commands for argument in own):
            return keyword[0]
        return flag if value in (None, "True") else f"{flag} {value}"

    return re.sub(r'`(\w+)(?:="?([^"`]+)"?)?`', as_flag, message)


def _new_folder(stem: str) -> str:
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if not Path(name).exists())
