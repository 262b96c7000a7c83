"""Each method as the papers write it, fed the same draws as thinwire. See also plain.py."""

import numpy as np
from plain import float32, key, permutation, subset, uniform

BATCHES = 4  # The batch is 25%.
KEPT = 3
SEED = 5

RECIPES = {
    "default": ("full", "diana"),
    "gd": ("full", "uncompressed"),
    "sgd": ("sampled", "uncompressed"),
    "rr": ("reshuffled", "uncompressed"),
    "dc-gd": ("full", "direct"),
    "dc-sgd": ("sampled", "direct"),
    "qsgd": ("sampled", "direct"),
    "q-rr": ("reshuffled", "direct"),
    "diana-gd": ("full", "diana"),
    "diana-sgd": ("sampled", "diana"),
    "diana": ("sampled", "diana"),
    "diana-rr-1s": ("reshuffled", "diana"),
    "diana-rr": ("shuffled once", "diana per batch"),
}


def rand_k(v, t, m):
    kept = subset(key(SEED, "uplink", t, m), len(v), KEPT)
    sent = np.zeros(len(v))
    sent[kept] = float32(v[kept]) * len(v) / KEPT
    return sent


def estimate(kind, f, m, t, x):
    n = f.sizes[m]
    if kind == "full":
        return f.client_gradient(m, x)
    if kind == "sampled":
        size = max(1, n // BATCHES)
        rows = [int(uniform(key(SEED, "sample", t, m), i) * n) for i in range(size)]
        return f.row_sum(m, rows, x) / size
    epoch, j = divmod(t, BATCHES)
    order = permutation(key(SEED, "shuffle", epoch * (kind == "reshuffled"), m), n)
    return f.row_sum(m, order[j * n // BATCHES : (j + 1) * n // BATCHES], x) * BATCHES / n


def iterate(name, f, step, rounds):
    momentum = 0.9 * (name == "default")
    estimator, rule = RECIPES[name]
    x, velocity = np.zeros((2, f.dimension))
    shifts = np.zeros((BATCHES, len(f.sizes), f.dimension))
    alpha = KEPT / f.dimension if "diana" in rule else 0
    for t in range(rounds):
        g = np.zeros(f.dimension)
        for m, h in enumerate(shifts[t % BATCHES if "per batch" in rule else 0]):
            own = estimate(estimator, f, m, t, float32(x))
            e = float32(own) if rule == "uncompressed" else rand_k(own - h, t, m)
            g += f.weights[m] * (h + e)
            h += alpha * e
        velocity = momentum * velocity + g
        x = x - step * (g + momentum * velocity)
    return x
