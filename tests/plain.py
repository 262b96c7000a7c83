"""The draws, the losses and the methods again, in plain Python and NumPy, one client at a time.

Nothing here imports thinwire, so agreement with it means something.
"""

from zlib import crc32

import numpy as np
from scipy import sparse
from scipy.special import expit, logsumexp, softmax

MASK = 2**64 - 1


def bits(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
    return z ^ z >> 31


def key(seed, purpose, round, client=-1, segment=0):
    mixed = 0
    for part in (seed, crc32(purpose.encode()), round, segment, client):
        mixed = bits(mixed, part)
    return mixed


def uniform(key, counter):
    return (bits(key, counter) >> 11) / 2**53


def subset(key, size, count):
    chosen = set()
    for last in range(size - count, size):
        pick = int(uniform(key, last) * (last + 1))
        chosen.add(last if pick in chosen else pick)
    return sorted(chosen)


def permutation(key, size):
    order = list(range(size))
    for i in range(size):
        j = int(uniform(key, i) * (i + 1))
        order[i], order[j] = order[j], order[i]
    return order


def float32(values):
    return np.asarray(values, np.float32).astype(float)


class Objective:
    def __init__(self, model, clients, l2=0.0, nonconvex=0.0, weights="rows"):
        self.model, self.l2, self.nonconvex = model, l2, nonconvex
        self.features = [a.toarray() if sparse.issparse(a) else a for a, _ in clients]
        self.labels = [y for _, y in clients]
        self.sizes = [len(y) for y in self.labels]
        shares = np.array(self.sizes if weights == "rows" else [1] * len(clients))
        self.weights = shares / shares.sum()
        self.dimension = self.features[0].shape[1] * (3 if model == "softmax" else 1)

    def row_loss(self, m, j, x):
        a, y = self.features[m][j], self.labels[m][j]
        z = x.reshape(-1, len(a)) @ a
        penalty = self.l2 * x @ x + self.nonconvex * np.sum(x**2 / (1 + x**2))
        if self.model == "softmax":
            return logsumexp(z) - z[y] + penalty
        if self.model == "logistic":
            return np.logaddexp(0, -(2 * y - 1) * z[0]) + penalty
        return (z[0] - y) ** 2 / 2 + penalty

    def row_gradient(self, m, j, x):
        a, y = self.features[m][j], self.labels[m][j]
        z = x.reshape(-1, len(a)) @ a
        if self.model == "softmax":
            slope = softmax(z) - np.eye(3)[y]
        else:
            slope = (expit(z) if self.model == "logistic" else z) - y
        return np.outer(slope, a).ravel() + self.penalty_gradient(x)

    def penalty_gradient(self, x):
        return 2 * self.l2 * x + 2 * self.nonconvex * x / (1 + x**2) ** 2

    def loss(self, x):
        means = [
            np.mean([self.row_loss(m, j, x) for j in range(n)]) for m, n in enumerate(self.sizes)
        ]
        return self.weights @ means

    def row_sum(self, m, rows, x):
        return sum((self.row_gradient(m, j, x) for j in rows), np.zeros(len(x)))

    def client_gradient(self, m, x):
        return self.row_sum(m, range(self.sizes[m]), x) / self.sizes[m]
