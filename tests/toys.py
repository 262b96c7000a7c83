"""Small problems, with clients of unequal size and sorted labels."""

from dataclasses import replace

import numpy as np
from scipy import sparse

import thinwire as tw
from thinwire.engines.engine import Simulator
from thinwire.methods.cohort import Cohort, Roster
from thinwire.methods.plan import Round

SIZES = (7, 12, 3, 18)
WIDTH = 11
MODELS = {"logistic": tw.LogisticRegression, "softmax": tw.Softmax, "squares": tw.LeastSquares}


def clients(model="logistic", storage="dense", sizes=SIZES, width=WIDTH, seed=0):
    rng = np.random.default_rng(seed)
    shape = (sum(sizes), width)
    features = rng.normal(size=shape) * (rng.random(shape) < 0.5)
    features[1] = 0
    if storage == "ones":
        features = 1.0 * (features != 0)
    labels = {
        "logistic": np.arange(shape[0]) * 2 // shape[0],
        "softmax": np.arange(shape[0]) * 3 // shape[0],
        "squares": np.sort(rng.normal(size=shape[0])),
    }[model]
    cuts = np.cumsum(sizes)[:-1]
    store = np.asarray if storage == "dense" else sparse.csr_array
    pairs = zip(np.split(features, cuts), np.split(labels, cuts), strict=True)
    return [(store(a), y) for a, y in pairs]


def problem(model="logistic", storage="dense", **options):
    options = options if {"nonconvex", "kappa"} & set(options) else {"l2": 0.05} | options
    return MODELS[model](clients(model, storage), **options)


def simulator(problem, method, settings, seed=0):
    method = method.fitted(problem, settings[0])
    engine = Simulator(problem, method, method.plan(problem, settings, seed, rounds=100))
    engine.set_up()
    return engine


def squares_as_functions(**known):
    return tw.FiniteSum(
        lambda x, a, y: np.mean((a @ x - y) ** 2) / 2,
        lambda x, a, y: (a @ x - y) @ a / len(y),
        clients("squares"),
        np.zeros(WIDTH),
        **known,
    )


def steps_of(result):
    return {"step": result.step, "local_step": result.local_step or "auto"}


def rounds(problem, count=1, batches=1):
    """The cohort of all clients, with each of the first rounds."""
    plan = replace(tw.method("gd").plan(problem, [{"step": 1}], 0, count), batches=batches)
    cohort = Cohort(Roster(problem), plan.everyone)
    return [(cohort, Round(plan, number, plan.everyone)) for number in range(count)]
