"""Each method as the papers write it, fed the same draws as thinwire. See also plain.py."""

import numpy as np
from plain import float32, key, permutation, subset, uniform

BATCHES = 4  # The batch is 25%.
KEPT = 3
SEED = 5
LOCAL_STEP = 0.03

RECIPES = {
    "default": ("full", "diana"),
    "gd": ("full", "uncompressed"),
    "sgd": ("sampled", "uncompressed"),
    "rr": ("reshuffled", "uncompressed"),
    "l-svrg": ("l-svrg", "uncompressed"),
    "saga": ("saga", "uncompressed"),
    "dc-gd": ("full", "direct"),
    "dc-sgd": ("sampled", "direct"),
    "dc-lsvrg": ("l-svrg", "direct"),
    "dc-saga": ("saga", "direct"),
    "qsgd": ("sampled", "direct"),
    "q-rr": ("reshuffled", "direct"),
    "diana-gd": ("full", "diana"),
    "diana-sgd": ("sampled", "diana"),
    "diana-lsvrg": ("l-svrg", "diana"),
    "diana-saga": ("saga", "diana"),
    "diana": ("sampled", "diana"),
    "diana-rr-1s": ("reshuffled", "diana"),
    "diana-rr": ("shuffled once", "diana per batch"),
    "q-nastya": ("local reshuffled", "direct"),
    "q-nastya-pp": ("local reshuffled", "direct"),
    "diana-nastya": ("local reshuffled", "diana"),
    "diana-nastya-pp": ("local reshuffled", "diana mirrored"),
    "nastya": ("local reshuffled", "uncompressed"),
    "fedcom": ("local sampled", "direct"),
    "fedrr": ("averaged reshuffled", "uncompressed"),
    "fedavg": ("averaged sampled", "uncompressed"),
    "fedpaq": ("averaged sampled", "direct"),
    "scaffold": ("local sampled", "scaffold"),
    "ef21": ("full", "ef21"),
    "ef21-sgd": ("sampled", "ef21"),
    "marina": ("full", "marina"),
}


def coin(purpose, t, probability):
    return key(SEED, purpose, t) / 2**64 < probability


def sparsify(v, t, m):
    kept = subset(key(SEED, "uplink", t, m), len(v), KEPT)
    sent = np.zeros(len(v))
    sent[kept] = float32(v[kept])
    return sent


class Client:
    def __init__(self, f, m, kind, step, local_epochs):
        self.f, self.m, self.n = f, m, f.sizes[m]
        self.kind, self.step, self.local_steps = kind, step, BATCHES * local_epochs
        self.anchor = np.zeros(f.dimension)
        self.stored = np.zeros((self.n, f.dimension))  # SAGA's point for each row.

    def sample(self, t):
        size = max(1, self.n // BATCHES)
        return [int(uniform(key(SEED, "sample", t, self.m), i) * self.n) for i in range(size)]

    def batch_gradient(self, kind, t, x):
        f, m, n = self.f, self.m, self.n
        if kind == "sampled":
            return f.row_sum(m, self.sample(t), x) / len(self.sample(t))
        epoch, j = divmod(t, BATCHES)
        order = permutation(key(SEED, "shuffle", epoch * (kind == "reshuffled"), m), n)
        return f.row_sum(m, order[j * n // BATCHES : (j + 1) * n // BATCHES], x) * BATCHES / n

    def l_svrg(self, t, x):
        y = self.anchor
        self.anchor = x if coin("anchor", t, 1 / BATCHES) else y
        difference = self.batch_gradient("sampled", t, x) - self.batch_gradient("sampled", t, y)
        return difference + self.f.client_gradient(self.m, y)

    def saga(self, t, x):
        f, rows = self.f, self.sample(t)
        table = np.array(
            [
                f.row_gradient(self.m, j, y) - f.penalty_gradient(y)
                for j, y in enumerate(self.stored)
            ]
        )
        self.stored[rows] = x
        return self.batch_gradient("sampled", t, x) - table[rows].mean(0) + table.mean(0)

    def estimate(self, t, x, correction=0):
        match self.kind.split():
            case ["full"]:
                return self.f.client_gradient(self.m, x)
            case ["l-svrg"]:
                return self.l_svrg(t, x)
            case ["saga"]:
                return self.saga(t, x)
            case ["local" | "averaged" as form, inner]:
                size, y = LOCAL_STEP if form == "local" else self.step, x
                for s in range(t * self.local_steps, (t + 1) * self.local_steps):
                    y = y - size * (self.batch_gradient(inner, s, y) + correction)
                return (x - y) / size / (self.local_steps if form == "local" else 1)
        return self.batch_gradient(self.kind, t, x)


def iterate(name, f, step, rounds, cohort=None, local_epochs=1):
    momentum = 0.9 * (name == "default")
    kind, rule = RECIPES[name]
    count, d = len(f.sizes), f.dimension
    clients = [Client(f, m, kind, step, local_epochs) for m in range(count)]
    x, velocity, g, previous = np.zeros((4, d))
    all_shifts = np.zeros((BATCHES, count, d))
    for t in range(rounds):
        y, shifts = float32(x), all_shifts[t % BATCHES if "per batch" in rule else 0]
        h = f.weights @ shifts
        present = subset(key(SEED, "participation", t), count, cohort or count)
        in_full = t == 0 or coin("in full", t, KEPT / d)
        total = np.zeros(d)
        for m in present:
            correction = float32(h) - shifts[m] if rule == "scaffold" else 0
            own = clients[m].estimate(t, y, correction) - correction
            if rule == "marina" and not in_full:
                own = own - clients[m].estimate(t, previous)
            if rule in ("uncompressed", "scaffold") or (rule == "marina" and in_full):
                e = float32(own - shifts[m])
            else:
                e = sparsify(own - shifts[m], t, m) * (1 if rule == "ef21" else d / KEPT)
            total += f.weights[m] * (e + shifts[m] * ("mirrored" in rule))
            shifts[m] += e * (KEPT / d if "diana" in rule else rule in ("ef21", "scaffold"))
        if rule == "marina":
            g, previous = total + (0 if in_full else g), y
        elif rule == "ef21":
            g = f.weights @ shifts
        else:
            g = h * ("mirrored" not in rule) + total * count / len(present)
        velocity = momentum * velocity + g
        x = x - step * (g + momentum * velocity)
    return x
