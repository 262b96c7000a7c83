"""The `thinwire` command: argument parsing and printing only."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from thinwire.cli.commands import app
from thinwire.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    from cyclopts import CycloptsError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has λ.
    try:
        sys.exit(app(arguments, exit_on_error=False))
    except CycloptsError:  # Already printed.
        sys.exit(BAD_INPUT)
    except (InputError, MemoryError) as error:
        print(f"thinwire: {str(error) or 'Out of memory.'}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        warnings.simplefilter("ignore")  # joblib would report the work that was cancelled.
        sys.exit(INTERRUPTED)
