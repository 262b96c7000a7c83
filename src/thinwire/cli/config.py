"""`--config FILE`: options from a TOML file, under the names that they have on the command line."""

import tomllib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from thinwire.errors import InputError

_BUDGETS = {"--epochs", "--rounds"}
_SWITCHES = {"--augment", "--gap", "--json", "--overwrite", "--probabilities", "--resume"}
_SWITCHES |= {"--no-intercept", "--no-scale"}


def with_config(arguments: Sequence[str]) -> list[str]:
    """The arguments with the file's options added, but for those that are already given."""
    words = [
        part
        for word in arguments
        for part in (word.split("=", 1) if word.startswith("--config=") else [word])
    ]
    if "--config" not in words:
        return words
    at = words.index("--config")
    if at + 1 == len(words):
        raise InputError("--config needs a TOML file.")
    path, rest = Path(words[at + 1]), words[:at] + words[at + 2 :]
    try:
        return rest + as_arguments(tomllib.loads(path.read_text("utf-8-sig")), rest)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from None


def as_arguments(options: Mapping[str, object], given: Sequence[str]) -> list[str]:
    taken, words = {word.partition("=")[0] for word in given}, list[str]()
    taken |= _BUDGETS if taken & _BUDGETS else set()
    has_data = any(
        not word.startswith("-")
        and (not before.startswith("-") or "=" in before or before in _SWITCHES)
        for before, word in pairwise(given)
    )
    for name, value in options.items():
        option, values = (
            f"--{name.replace('_', '-')}",
            value if isinstance(value, list) else [value],
        )
        if isinstance(value, bool) and option not in _SWITCHES:
            raise ValueError(f"{name} is no switch; those are {', '.join(sorted(_SWITCHES))}")
        if isinstance(value, dict):
            raise ValueError(f"options stand at the top, not under [{name}]")
        if name == "data":
            words[:0] = [] if has_data else map(str, values)
        elif option in taken or value is False:
            continue
        elif value is True:
            words.append(option)
        elif name in ("drop", "category"):
            words += [f"{option}={own}" for own in values]
        else:
            words.append(f"{option}={','.join(map(str, values))}")
    return words
