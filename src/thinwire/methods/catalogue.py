"""Published methods, each a recipe of parts."""

from typing import NamedTuple

from thinwire.amounts import Amount
from thinwire.compressors import specs
from thinwire.compressors.base import Compressor
from thinwire.compressors.floats import FLOAT32
from thinwire.errors import look_up
from thinwire.methods import schedules
from thinwire.methods.downlink import Downlink
from thinwire.methods.estimators import Estimator, Full, Reshuffled, Sampled
from thinwire.methods.exchange import Diana, DianaPerBatch, Direct, Exchange
from thinwire.methods.method import Method
from thinwire.methods.schedules import Schedule
from thinwire.methods.server_steps import SERVER_STEPS, Descent, ServerStep

_LR = "Li & Richtárik 2020"
_S24 = "Sadiev et al. 2024"
_RAND_K = "rand-k:5%"


class Recipe(NamedTuple):
    estimator: Estimator
    exchange: Exchange
    compressor: str
    source: str
    downlink: str | None = None
    server: ServerStep = Descent()


CATALOGUE = {
    "default": Recipe(Full(), Diana(), "rotated:1", "thinwire", "rotated:1", Descent(0.9)),
    "gd": Recipe(Full(), Direct(), "none", _LR),
    "sgd": Recipe(Sampled(), Direct(), "none", _LR),
    "rr": Recipe(Reshuffled(), Direct(), "none", _S24),
    "dc-gd": Recipe(Full(), Direct(), _RAND_K, _LR),
    "dc-sgd": Recipe(Sampled(), Direct(), _RAND_K, _LR),
    "diana-gd": Recipe(Full(), Diana(), _RAND_K, _LR),
    "diana-sgd": Recipe(Sampled(), Diana(), _RAND_K, _LR),
    "q-rr": Recipe(Reshuffled(), Direct(), _RAND_K, _S24),
    "diana-rr": Recipe(Reshuffled(once=True), DianaPerBatch(), _RAND_K, _S24),
    "diana-rr-1s": Recipe(Reshuffled(), Diana(), _RAND_K, _S24),
}
CATALOGUE |= {"qsgd": CATALOGUE["dc-sgd"], "diana": CATALOGUE["diana-sgd"]}


def method(
    name: str = "default",
    *,
    compressor: str | Compressor | None = None,
    downlink: str | Compressor | None = None,
    batch: int | str | None = None,
    server: str | ServerStep | None = None,
    schedule: str | Schedule = "constant",
) -> Method:
    """A method from the catalogue, with any of its parts changed.

    >>> print(method("diana-rr", compressor="rand-k:2%", batch="10%").exchange)
    DIANA per batch
    """
    name = str(name).lower()
    recipe = look_up("method", name, CATALOGUE)
    estimator = recipe.estimator
    if batch is not None:
        estimator = estimator.with_batch(Amount.parse(batch, "The batch"))
    uplink = specs.compressor(compressor or recipe.compressor)
    if downlink is None:
        downlink = uplink if uplink.lossless else recipe.downlink or FLOAT32
    if isinstance(server, str):
        server = look_up("server step", server, SERVER_STEPS)
    return Method(
        name,
        estimator,
        recipe.exchange,
        uplink,
        server or recipe.server,
        schedules.schedule(schedule),
        Downlink(specs.compressor(downlink)),
    )
