"""The `thinwire` command: argument parsing and printing only."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from thinwire.cli.commands import app
from thinwire.cli.config import with_config
from thinwire.errors import InputError, RankLost

BAD_INPUT = 2
RANK_LOST = 3


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    from cyclopts import CycloptsError

    if arguments is None:  # The process is ours. Its libraries make many objects, and few die.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has λ.
    try:
        words = with_config(sys.argv[1:] if arguments is None else arguments)
        if words[:1] != ["run"] and "TORCHELASTIC_RUN_ID" in os.environ:
            raise InputError("Only `thinwire run` works across ranks. Start this without torchrun.")
        sys.exit(app(words, exit_on_error=False))
    except RankLost as error:
        print(f"thinwire: {error}", file=sys.stderr, flush=True)
        os._exit(RANK_LOST)  # Closing the process group in order would wait for the dead.
    except CycloptsError:  # Already printed.
        sys.exit(BAD_INPUT)
    except (InputError, MemoryError) as error:
        print(f"thinwire: {str(error) or 'Out of memory.'}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except BrokenPipeError:  # As under `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt as stop:
        if stop.args:
            print(f"thinwire: {stop}", file=sys.stderr)
        warnings.simplefilter("ignore")  # joblib would report the work that was cancelled.
        sys.exit(128 + getattr(stop, "signal", signal.SIGINT))
