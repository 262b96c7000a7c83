"""Published methods, each a recipe of parts."""

from dataclasses import replace
from typing import NamedTuple

from thinwire.compressors import specs
from thinwire.compressors.base import Compressor
from thinwire.compressors.floats import FLOAT32
from thinwire.errors import look_up
from thinwire.methods.downlink import Downlink
from thinwire.methods.estimators import Batched, Estimator, Full, Reshuffled, Sampled
from thinwire.methods.exchange import Diana, DianaPerBatch, Direct, Exchange
from thinwire.methods.method import Method

_LR = "Li & Richtárik 2020"
_S24 = "Sadiev et al. 2024"
_RAND_K = "rand-k:5%"


class Recipe(NamedTuple):
    estimator: Estimator
    exchange: Exchange
    compressor: str
    source: str


CATALOGUE = {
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
    name: str = "diana-gd",
    *,
    compressor: str | Compressor | None = None,
    batch: int | str | None = None,
) -> Method:
    """A method from the catalogue, with any of its parts changed.

    >>> print(method("diana-rr", compressor="rand-k:2%", batch="10%").exchange)
    DIANA per batch
    """
    name = name.lower()
    recipe = look_up("method", name, CATALOGUE)
    estimator = recipe.estimator
    if batch is not None and isinstance(estimator, Batched):
        estimator = replace(estimator, batch=batch)
    uplink = specs.compressor(compressor or recipe.compressor)
    downlink = Downlink(uplink if uplink.lossless else FLOAT32)
    return Method(name, estimator, recipe.exchange, uplink, downlink=downlink)
