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
        api = import_module("thinwire.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'thinwire' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return list(import_module("thinwire.api").__all__)
