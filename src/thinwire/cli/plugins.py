"""Users' own parts, named on the command line as FILE.py:NAME."""

import runpy
from pathlib import Path
from typing import Any

from thinwire.errors import InputError, look_up


def resolve(option: object) -> Any:
    """The object that `FILE.py:NAME` names. Any other option is returned as it is."""
    if not isinstance(option, str) or not (option.endswith(".py") or ".py:" in option):
        return option
    file, _, name = option.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"Say which name to take from the file, as in {option}:NAME.")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    defined = runpy.run_path(file)
    return look_up(f"name in {file}:", name, {k: v for k, v in defined.items() if k[0] != "_"})
