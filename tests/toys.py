"""Small problems, with clients of unequal size and sorted labels."""

import numpy as np
from scipy import sparse

import thinwire as tw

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
    from thinwire.engines.simulator import Simulator

    return Simulator(problem, method, method.plan(problem, settings, seed, rounds=100))
