"""Published methods, each a recipe of parts."""

from typing import NamedTuple

from thinwire.methods.diana import Diana, DianaMirrored, DianaPerBatch, Scaffold
from thinwire.methods.estimators import Estimator, Full, Reshuffled, Sampled
from thinwire.methods.exchange import Direct, Exchange
from thinwire.methods.lanes import Setting
from thinwire.methods.local import Local
from thinwire.methods.self_tuning import Adaptive, Lbfgs
from thinwire.methods.server_steps import Adam, Clipped, Descent, ServerStep
from thinwire.methods.tracking import Ef21, Marina
from thinwire.methods.variance_reduction import LSvrg, Saga

_LR = "Li & Richtárik 2020"
_S24 = "Sadiev et al. 2024"
_EF21 = "Richtárik, Sokolov & Fatkhullin 2021"
_RAND_K = "rand-k:5%"


class Recipe(NamedTuple):
    estimator: Estimator
    exchange: Exchange
    compressor: str
    source: str
    downlink: str = "none"
    server: ServerStep = Descent()
    schedule: str = "constant"
    weight_decay: float = 0.0
    usual: Setting = Setting()


CATALOGUE = {
    "default": Recipe(Full(), Diana(), "rotated:1", "thinwire", "rotated:1", Adaptive()),
    "gd": Recipe(Full(), Direct(), "none", _LR),
    "sgd": Recipe(Sampled(), Direct(), "none", _LR),
    "l-svrg": Recipe(LSvrg(), Direct(), "none", _LR),
    "saga": Recipe(Saga(), Direct(), "none", _LR),
    "dc-gd": Recipe(Full(), Direct(), _RAND_K, _LR),
    "dc-sgd": Recipe(Sampled(), Direct(), _RAND_K, _LR),
    "dc-lsvrg": Recipe(LSvrg(), Direct(), _RAND_K, _LR),
    "dc-saga": Recipe(Saga(), Direct(), _RAND_K, _LR),
    "diana-gd": Recipe(Full(), Diana(), _RAND_K, _LR),
    "diana-sgd": Recipe(Sampled(), Diana(), _RAND_K, _LR),
    "diana-lsvrg": Recipe(LSvrg(), Diana(), _RAND_K, _LR),
    "diana-saga": Recipe(Saga(), Diana(), _RAND_K, _LR),
    "qsgd": Recipe(Sampled(), Direct(), _RAND_K, "Alistarh et al. 2017; the same as dc-sgd"),
    "diana": Recipe(Sampled(), Diana(), _RAND_K, "Mishchenko et al. 2019; the same as diana-sgd"),
    "rr": Recipe(Reshuffled(), Direct(), "none", _S24),
    "q-rr": Recipe(Reshuffled(), Direct(), _RAND_K, _S24),
    "diana-rr": Recipe(Reshuffled(once=True), DianaPerBatch(), _RAND_K, _S24),
    "diana-rr-1s": Recipe(Reshuffled(), Diana(), _RAND_K, _S24),
    "q-nastya": Recipe(Local(Reshuffled()), Direct(), _RAND_K, _S24),
    "q-nastya-pp": Recipe(Local(Reshuffled()), Direct(), _RAND_K, _S24),
    "diana-nastya": Recipe(Local(Reshuffled()), Diana(), _RAND_K, _S24),
    "diana-nastya-pp": Recipe(Local(Reshuffled()), DianaMirrored(), _RAND_K, _S24),
    "nastya": Recipe(Local(Reshuffled()), Direct(), "none", "Malinovsky et al. 2022"),
    "fedrr": Recipe(Local(Reshuffled(), tied=True), Direct(), "none", "Mishchenko et al. 2021"),
    "fedavg": Recipe(Local(Sampled(), tied=True), Direct(), "none", "McMahan et al. 2017"),
    "fedpaq": Recipe(Local(Sampled(), tied=True), Direct(), _RAND_K, "Reisizadeh et al. 2020"),
    "fedcom": Recipe(Local(Sampled()), Direct(), _RAND_K, "Haddadpour et al. 2021"),
    "scaffold": Recipe(Local(Sampled()), Scaffold(), "none", "Karimireddy et al. 2020"),
    "ef21": Recipe(Full(), Ef21(), _RAND_K, _EF21),
    "ef21-sgd": Recipe(Sampled(), Ef21(), _RAND_K, _EF21),
    "marina": Recipe(Full(), Marina(), _RAND_K, "Gorbunov et al. 2021"),
}

FOR_NETWORKS = Recipe(
    *(Reshuffled(), Diana(), "rotated:2", "thinwire", "rotated:2", Clipped(), "warm-cosine"),
    weight_decay=5e-4,
    usual=Setting(step=0.1, alpha=0.1),
)
"""What `default` means for a network."""

ESTIMATORS = {
    str(part): part
    for part in (
        *(Full(), Sampled(), Reshuffled(), Reshuffled(once=True), LSvrg(), Saga()),
        *(Local(Full()), Local(Sampled()), Local(Reshuffled())),
    )
}

EXCHANGES = {str(recipe.exchange): recipe.exchange for recipe in CATALOGUE.values()}

SERVER_STEPS = {str(part): part for part in (Descent(), Clipped(), Adam(), Adaptive(), Lbfgs())}
