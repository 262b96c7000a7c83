"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import sys
from typing import Annotated

from cyclopts import App, Parameter

from thinwire.cli.options import (
    BudgetOptions,
    DataOptions,
    GridOptions,
    Jobs,
    Json,
    MethodOptions,
    Seeds,
    StepOptions,
    TheoryOptions,
)

DIVERGED = 1

app = App(
    name="thinwire",
    help="Train one model across many data holders, sending about a bit per parameter.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

Sources = Annotated[
    list[str],
    Parameter(
        help="A LibSVM file, one such file for each client, a bundled data set (breast-cancer, "
        "diabetes, digits, iris, wine), or a problem of your own as FILE.py:NAME.",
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
    json: Json = False,
) -> int:
    """Train one model."""
    from thinwire import training
    from thinwire.cli import inputs, printing

    method = inputs.build_method(recipe)
    problem = inputs.build_problem(data, source, budget.seed)
    result = training.run(problem, method, **vars(steps), **vars(budget), progress=True)
    if json:
        printing.print_json(result.summary())
    else:
        printing.print_run(problem, method, result)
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


@app.command(sort_key=9)
def methods(*, json: Json = False) -> int:
    """List the catalogue, with each entry's parts and source."""
    from thinwire.cli import printing
    from thinwire.methods.catalogue import CATALOGUE

    entries = [
        {"name": name} | {part: str(value) for part, value in recipe._asdict().items()}
        for name, recipe in CATALOGUE.items()
    ]
    if json:
        printing.print_json({"methods": entries})
    else:
        columns = ["name", "estimator", "exchange", "compressor", "source"]
        rows = [[entry[column] for column in columns] for entry in entries]
        printing.print_table([[column.title() for column in columns], *rows])
    return 0
