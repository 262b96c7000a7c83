"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import sys
from typing import Annotated

from cyclopts import App, Parameter

from thinwire.cli.options import BUDGET, METHOD, BudgetOptions, DataOptions, Json, MethodOptions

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
        help="A LibSVM file, one such file for each client, or a bundled data set: "
        "breast-cancer, diabetes, digits, iris, wine.",
    ),
]


@app.command(sort_key=1)
def run(
    data: Sources,
    /,
    *,
    source: DataOptions = DataOptions(),
    recipe: MethodOptions = MethodOptions(),
    step: Annotated[str, Parameter(group=METHOD)] = "auto",
    momentum: Annotated[str | None, Parameter(group=METHOD)] = None,
    alpha: Annotated[str | None, Parameter(group=METHOD)] = None,
    budget: BudgetOptions = BudgetOptions(),
    json: Json = False,
) -> int:
    """Train one model.

    Args:
        step: The server's step, or auto to search for one.
        momentum: The server's momentum. Published methods have none.
        alpha: The rate at which DIANA's shifts learn. 1/(1 + ω) by default.
    """
    from thinwire import training
    from thinwire.cli import inputs, printing

    method = inputs.build_method(recipe)
    problem = inputs.build_problem(data, source, budget.seed)
    result = training.run(
        problem, method, step=step, momentum=momentum, alpha=alpha, **vars(budget), progress=True
    )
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
    step: Annotated[str, Parameter(group=METHOD)] = "2^-12..2^3",
    momentum: Annotated[str | None, Parameter(group=METHOD)] = None,
    alpha: Annotated[str | None, Parameter(group=METHOD)] = None,
    budget: BudgetOptions = BudgetOptions(),
    jobs: Annotated[int | None, Parameter(group=BUDGET)] = None,
    json: Json = False,
) -> int:
    """Run one method over a grid of settings.

    Args:
        step: Powers of two (2^-12..2^3) or a comma list (0.1,0.3,1).
        momentum: A grid of the same kind.
        alpha: A grid of the same kind.
        jobs: How many processes to use. By default a long sweep uses every core.
    """
    from thinwire import training
    from thinwire.cli import inputs, printing

    method = inputs.build_method(recipe)
    problem = inputs.build_problem(data, source, budget.seed)
    swept = training.sweep(
        problem,
        method,
        step=step,
        momentum=momentum,
        alpha=alpha,
        **vars(budget),
        jobs=jobs,
        progress=True,
    )
    if json:
        printing.print_json(swept.summary())
    else:
        printing.print_sweep(problem, method, swept)
    return 0
