"""The `thinwire` command: argument parsing and printing only."""

import atexit
import gc
import io
import os
import re
import signal
import sys
import tomllib
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NoReturn

from cyclopts import App, ArgumentCollection, CycloptsError, Parameter, Token
from cyclopts.config import Dict

from thinwire.cli.commands import app, with_flags
from thinwire.errors import InputError, LinkError

BAD_INPUT = 2
LINK_LOST = 3


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:  # The process is ours. Its libraries make many objects, and few die.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has λ.
    try:
        sys.exit(app.meta(arguments, exit_on_error=False))
    except LinkError as error:
        _complain(error)
        os._exit(LINK_LOST)  # Closing the process group in order would wait for the dead.
    except CycloptsError:  # Already printed.
        sys.exit(BAD_INPUT)
    except (InputError, MemoryError) as error:
        _complain(str(error) or "Out of memory.")
        sys.exit(BAD_INPUT)
    except BrokenPipeError:  # As under `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt as stop:
        if stop.args:
            _complain(stop)
        warnings.simplefilter("ignore")  # joblib would report the work that was cancelled.
        sys.exit(128 + getattr(stop, "signal", signal.SIGINT))


@app.meta.default
def _launch(
    *words: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    config: Annotated[Path | None, Parameter(help="A TOML file of options.")] = None,
) -> Any:
    if words[:1] != ("run",) and "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("Only `thinwire run` works across ranks. Start this without torchrun.")
    options = {} if config is None else _read(config)
    app.config = [partial(_fill_from, options, str(config))] if options else []
    try:
        return app(_with_sets(words, options.pop("set", {})), exit_on_error=False)
    finally:
        app.config = []


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _with_sets(words: Sequence[str], table: Any) -> list[str]:
    """Add a file's `[set]` key by key. ROLE.NAME becomes ROLE/NAME, which cyclopts keeps whole."""
    if not isinstance(table, dict):
        raise InputError("`set` must be a table, as in [set].")
    pairs = dict[str, Any]()
    for name, value in table.items():
        nested = {f"{name}.{n}": v for n, v in value.items()} if isinstance(value, dict) else None
        pairs |= nested or {name: value}
    given = {word.partition("=")[0].replace("_", "-") for word in words}
    missing = {n: own for n, own in pairs.items() if f"--set.{n}".replace("_", "-") not in given}
    words = [*words, *(f"--set.{name}={_as_text(own)}" for name, own in missing.items())]
    return [re.sub(r"^(--set\.\w+)\.", r"\1/", word) for word in words]


def _as_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _fill_from(
    options: dict[str, Any], source: str, app: App, commands: Any, arguments: ArgumentCollection
) -> None:
    """Let cyclopts add the file's options to those that the command line lacks."""
    options = dict(options)
    by_name = {argument.name.lstrip("-").lower(): argument for argument in arguments}
    if any(by_name[name].tokens for name in ("epochs", "rounds") if name in by_name):
        options = {name: own for name, own in options.items() if name not in ("epochs", "rounds")}
    if "data" in by_name and (data := options.pop("data", [])) and not by_name["data"].tokens:
        for file in data if isinstance(data, list) else [data]:  # DATA has no flag to match.
            by_name["data"].append(Token(value=str(file), source=source))
    for name, value in options.items():
        if isinstance(value, list) and name not in ("drop", "category"):
            options[name] = _as_text(value)
    Dict(options, source=source)(app, (), arguments)


def _complain(message: object) -> None:
    print(f"thinwire: {with_flags(str(message))}", file=sys.stderr, flush=True)
