"""The `thinwire` command: argument parsing and printing only."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from thinwire.cli.commands import app
from thinwire.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    from cyclopts import CycloptsError

    try:
        sys.exit(app(arguments, exit_on_error=False))
    except CycloptsError:  # Already printed.
        sys.exit(BAD_INPUT)
    except (InputError, MemoryError) as error:
        print(f"thinwire: {error or 'Out of memory.'}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
