"""Train one model across many data holders, sending about a bit per parameter."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thinwire.api import *  # noqa: F403
else:
    # The interface loads on first use, so that `thinwire --help` waits for no numerical library.
    def __getattr__(name: str) -> Any:
        if name.isalpha() and find_spec(f"thinwire.{name}"):  # As in `tw.torch.Problem`.
            return import_module(f"thinwire.{name}")
        if name == "__all__":
            return __dir__()
        if name not in __dir__():
            raise AttributeError(f"module 'thinwire' has no attribute {name!r}")
        return getattr(import_module("thinwire.api"), name)

    def __dir__() -> list[str]:
        return [name for name in dir(import_module("thinwire.api")) if not name.startswith("_")]
