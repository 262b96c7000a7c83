"""Users' own parts and problems, named on the command line as FILE.py:NAME."""

import runpy
import sys
import traceback
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from thinwire.errors import InputError, look_up


def names_code(option: object) -> bool:
    return isinstance(option, str) and (option.endswith(".py") or ".py:" in option)


def resolve(option: Any) -> Any:
    """The object that `FILE.py:NAME` names. Any other option is returned as it is."""
    if not names_code(option):
        return option
    file, _, name = option.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"Say which name to take from the file, as in {option}:NAME.")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    return look_up(f"name in {file}:", name, _definitions(Path(file).resolve()))


def resolve_function(option: str) -> Any:
    """What `FILE.py:NAME` or `module:NAME` names."""
    if names_code(option):
        return resolve(option)
    module, _, name = option.partition(":")
    sys.path.append(str(Path.cwd()))
    try:
        return look_up(f"name in {module}:", name, vars(import_module(module)))
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"Cannot load {option}: {error}") from None


@cache
def _definitions(file: Path) -> Mapping[str, Any]:
    sys.path.append(str(file.parent))  # As for a script, its neighbours can be imported.
    try:
        defined = runpy.run_path(str(file))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        where = f"{file.name}{lines[-1] if lines else ''}"
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    return {name: value for name, value in defined.items() if not name.startswith("_")}
