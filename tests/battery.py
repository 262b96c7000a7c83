"""Seeded problems that trip optimisers, and a Newton solver that shares no code with thinwire."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse, special

import thinwire as tw


def normal(rng, rows, width):
    return rng.normal(size=(rows, width))


def correlated(rho):
    return lambda rng, n, d: rho**0.5 * normal(rng, n, 1) + (1 - rho) ** 0.5 * normal(rng, n, d)


def chained(rho):
    def make(rng, rows, width):
        lags = abs(np.subtract.outer(np.arange(width), np.arange(width)))
        return normal(rng, rows, width) @ np.linalg.cholesky(rho**lags).T

    return make


def low_rank(rng, rows, width):
    return normal(rng, rows, 5) @ normal(rng, 5, width) + 0.03 * normal(rng, rows, width)


def powers(rng, rows, width):
    return rng.uniform(0, 3, (rows, 1)) ** np.arange(1, width + 1)


def offset(mean):
    return lambda rng, rows, width: mean + normal(rng, rows, width)


def heavy(rng, rows, width):
    return rng.standard_t(1.5, (rows, width))


def words(rng, rows, width):
    return sparse.csr_array(rng.poisson(3 / (1 + np.arange(width)) ** 0.8, (rows, width)) * 1.0)


def dummies(rng, rows, width):
    """Every level has its column, so the columns of each factor add up to the intercept's."""
    return np.hstack([np.eye(4)[rng.integers(4, size=rows)] for _ in range(width // 4)])


def skewed(rng, rows, width):
    return np.exp(1.5 * chained(0.7)(rng, rows, width))


def units(rng, rows, width):
    return chained(0.5)(rng, rows, width) * 10.0 ** rng.uniform(-3, 4, width)


def twins(rng, rows, width):
    half = normal(rng, rows, width // 2)
    return np.hstack([half, half + 1e-3 * normal(rng, rows, width // 2)])


def products(rng, rows, width):
    """All products of up to three of a few positive columns."""
    base = np.hstack([np.ones((rows, 1)), rng.uniform(1, 2, (rows, 4))])
    triples = list(combinations_with_replacement(range(5), 3))[1 : width + 1]
    return np.stack([base[:, triple].prod(axis=1) for triple in triples], axis=1)


def decaying(rng, rows, width):
    turn = np.linalg.qr(normal(rng, width, width))[0]
    return normal(rng, rows, width) / np.arange(1, width + 1) @ turn


def ticks(rng, rows, width):
    return sparse.csr_array(1.0 * (rng.random((rows, width)) < rng.uniform(0.005, 0.1, width)))


def signal(rng, features, outputs=1):
    dense = features.toarray() if sparse.issparse(features) else features
    centred = dense - np.median(dense, axis=0)
    scores = centred / (abs(centred).mean(axis=0) + 1e-9) @ normal(rng, dense.shape[1], outputs)
    return scores / np.median(abs(scores))


def values(noise=0.3, mean=0.0, unit=1.0):
    return lambda rng, a: unit * (mean + signal(rng, a)[:, 0] + noise * rng.normal(size=a.shape[0]))


def events(base=0.0, strength=1.0):
    def make(rng, a):
        return 1 * (base + strength * signal(rng, a)[:, 0] + rng.logistic(size=a.shape[0]) > 0)

    return make


def classes(count, skew=0.0):
    def make(rng, a):
        scores = signal(rng, a, count) - skew * np.arange(count)
        return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

    return make


FREE, RAW, SORTED = {"l2": 0}, {"scale": False}, {"split": "sorted"}

TUNED_ON = {
    # name: (columns, rows, width, labels, clients, options)
    "plain values": (normal, 2000, 5, values(), 10, {}),
    "plain events": (normal, 3000, 60, events(), 200, {}),
    "one client": (normal, 3000, 60, values(), 1, {}),
    "one column": (normal, 500, 1, events(), 5, {}),
    "500 clients": (normal, 5000, 30, events(), 500, SORTED),
    "collinear 8": (correlated(0.999), 2000, 8, values(), 10, SORTED),
    "collinear 20": (correlated(0.999), 2000, 20, values(0.01), 20, SORTED),
    "collinear 100": (correlated(0.999), 2000, 100, values(), 20, {}),
    "collinear events": (correlated(0.99), 2000, 40, events(), 3, {}),
    "chained values": (chained(0.99), 2000, 100, values(), 20, SORTED),
    "chained events": (chained(0.99), 2000, 100, events(), 3, SORTED),
    "low rank": (low_rank, 3000, 150, values(), 4, {}),
    "low rank events": (low_rank, 3000, 30, events(), 50, SORTED),
    "powers": (powers, 1000, 5, values(), 10, {}),
    "free powers": (powers, 1000, 8, values(0.01), 10, FREE),
    "raw powers": (powers, 1000, 6, values(), 2, RAW),
    "powers events": (powers, 2000, 4, events(), 10, FREE),
    "offset 6": (offset(1e4), 1000, 6, values(), 10, RAW),
    "offset 50": (offset(1e3), 3000, 50, values(), 10, RAW),
    "offset events": (offset(100), 3000, 20, events(), 10, RAW | SORTED),
    "offset target": (normal, 1000, 30, values(mean=1e6), 10, {}),
    "tiny target": (chained(0.9), 1000, 30, values(unit=1e-25), 10, {}),
    "huge target": (chained(0.9), 1000, 30, values(unit=1e15), 10, {}),
    "heavy events": (heavy, 3000, 50, events(), 10, {}),
    "heavy values": (heavy, 3000, 20, values(), 100, SORTED),
    "heavy raw": (heavy, 2000, 7, events(), 10, RAW),
    "rare": (normal, 5000, 10, events(-6), 10, {}),
    "rare sorted": (chained(0.8), 5000, 40, events(-6), 20, SORTED),
    "rare classes": (normal, 3000, 15, classes(6, skew=1.2), 10, {}),
    "3 classes": (chained(0.9), 1000, 50, classes(3), 5, SORTED),
    "20 classes": (normal, 4000, 20, classes(20), 20, SORTED),
    "free classes": (normal, 3000, 6, classes(5), 10, FREE),
    "wide values": (normal, 50, 400, values(), 5, {"l2": 1e-8}),
    "wide events": (normal, 100, 500, events(), 10, {}),
    "wide classes": (correlated(0.5), 120, 200, classes(4), 4, {}),
    "sparse events": (words, 3000, 500, events(), 10, SORTED),
    "sparse values": (words, 3000, 200, values(), 30, {}),
    "sparse classes": (words, 2000, 150, classes(5), 10, SORTED),
    "free values": (chained(0.9), 2000, 40, values(), 10, FREE),
    "free events": (normal, 3000, 25, events(), 10, FREE | SORTED),
    "free dummies": (dummies, 2000, 8, values(), 10, FREE),
    "free dummy events": (dummies, 4000, 40, events(), 10, FREE),
}

HELD_OUT = {
    "twins 6": (twins, 1500, 6, values(), 7, {}),
    "twins 40": (twins, 1500, 40, values(), 12, SORTED),
    "twin events": (twins, 2500, 24, events(), 25, {}),
    "free twins": (twins, 1500, 8, events(), 4, FREE),
    "decaying values": (decaying, 2500, 80, values(0.1), 8, {}),
    "decaying events": (decaying, 2500, 120, events(strength=2), 16, SORTED),
    "decaying classes": (decaying, 2500, 45, classes(4), 2, {}),
    "products 9": (products, 1200, 9, values(0.05), 6, {}),
    "products 34": (products, 1200, 34, values(0.05), 6, SORTED),
    "product events": (products, 3000, 14, events(), 30, {}),
    "powers 12": (powers, 1500, 12, values(0.1), 3, {}),
    "power classes": (powers, 2000, 5, classes(3), 10, SORTED),
    "units values": (units, 2000, 25, values(), 10, RAW),
    "units events": (units, 2000, 70, events(), 40, RAW | SORTED),
    "units free": (units, 2000, 9, events(), 1, RAW | FREE),
    "offset 12": (offset(30), 2000, 12, values(mean=500), 100, RAW),
    "offset classes": (offset(50), 2000, 8, classes(4), 10, RAW),
    "offset free": (offset(1e5), 800, 3, values(), 8, RAW | FREE),
    "far target": (decaying, 900, 6, values(mean=1e9), 9, {}),
    "small target": (skewed, 900, 18, values(unit=1e-12), 9, SORTED),
    "skewed values": (skewed, 3000, 35, values(), 300, {}),
    "skewed events": (skewed, 3000, 35, events(), 15, SORTED),
    "skewed classes": (skewed, 3000, 10, classes(5), 15, {}),
    "heavy classes": (heavy, 2500, 30, classes(3), 5, {}),
    "heavy free": (heavy, 4000, 15, values(), 10, FREE),
    "very rare": (normal, 8000, 4, events(-8), 40, {}),
    "rare ticks": (ticks, 6000, 90, events(-5), 12, SORTED),
    "rare skewed": (skewed, 6000, 20, events(-9, 0.3), 500, {}),
    "long tail": (chained(0.6), 4000, 25, classes(12, skew=0.6), 24, SORTED),
    "40 classes": (normal, 4000, 8, classes(40), 40, SORTED | {"model": "softmax"}),
    "8 classes": (correlated(0.9), 2000, 90, classes(8), 1, {}),
    "wide ridge": (chained(0.8), 80, 600, values(), 8, {}),
    "wide weak": (normal, 60, 250, values(), 3, {"l2": 1e-3}),
    "wide strong": (decaying, 150, 300, events(), 150, {"l2": 1.0}),
    "wide ticks": (ticks, 300, 1200, events(), 6, SORTED),
    "ticks values": (ticks, 4000, 300, values(), 50, {}),
    "ticks classes": (ticks, 3000, 100, classes(7), 2, SORTED),
    "words weak": (words, 4000, 60, events(), 20, {"l2": 1e-6}),
    "free ticks": (ticks, 5000, 40, values(), 10, FREE | SORTED),
    "free decaying": (decaying, 4000, 30, events(), 400, FREE),
    "free dummy classes": (dummies, 5000, 12, classes(3), 10, FREE),
    "no intercept": (offset(2), 2000, 30, events(), 10, {"intercept": False}),
}
"""These were written once the method was fixed."""

PROBLEMS = TUNED_ON | HELD_OUT


def build(name, seed=0):
    columns, rows, width, labels, clients, options = PROBLEMS[name]
    rng = np.random.default_rng([seed, *name.encode()])
    features = columns(rng, rows, width)
    return tw.prepare((features, labels(rng, features)), clients=clients, seed=seed, **options)


class Reference:
    """The optimum of a prepared problem, by Newton's method on its pooled rows."""

    def __init__(self, problem):
        a, labels = problem.data.features, problem.data.labels
        self.a, self.kind = a.toarray() if sparse.issparse(a) else a, problem.name
        self.ridge = np.full(a.shape[1], 2 * problem.penalty.strength)
        self.ridge[-1] *= not problem.penalty.free_every
        if self.kind == "least-squares":
            self.y = labels[:, None].astype(float)
            rows = np.vstack([self.a, np.diag(np.sqrt(len(labels) * self.ridge))])
            norms = np.linalg.norm(rows, axis=0).clip(1e-300)
            targets = np.append(labels, np.zeros(a.shape[1]))
            self.x = np.linalg.lstsq(rows / norms, targets, rcond=1e-13)[0] / norms
        else:
            self.y = 1.0 * (labels[:, None] == np.unique(labels))
            self.x = self._newton(np.zeros(problem.dimension))

    def predictions(self, x):
        scores = self._scores(x)
        return scores if self.kind == "least-squares" else special.softmax(scores, axis=1)

    def loss(self, x):
        scores, penalty = self._scores(x), (self.ridge * x.reshape(-1, len(self.ridge)) ** 2).sum()
        if self.kind == "least-squares":
            return (np.mean((scores - self.y) ** 2) + penalty) / 2
        return penalty / 2 - (self.y * special.log_softmax(scores, axis=1)).sum() / len(scores)

    def is_reached_by(self, x):
        """In the loss, in every row's prediction, and on average in the predictions."""
        least, errors = self.loss(self.x), self.predictions(x) - self.predictions(self.x)
        unit = self.y.std() if self.kind == "least-squares" else 1.0
        is_low = self.loss(x) - least <= 2e-5 * least + 1e-12 * unit**2
        return is_low and abs(errors).max() <= 0.1 * unit and np.mean(errors**2) <= 1e-5 * unit**2

    def _scores(self, x):
        scores = self.a @ x.reshape(-1, self.a.shape[1]).T
        return np.hstack([0 * scores, scores]) if self.kind == "logistic" else scores

    def _newton(self, x):
        rows, width = self.a.shape
        outputs = len(x) // width
        for _ in range(100):
            p, ridge = self.predictions(x)[:, -outputs:], np.tile(self.ridge, outputs)
            gradient = ((p - self.y[:, -outputs:]).T @ self.a).ravel() / rows + ridge * x
            spread = (p[:, :, None] * self.a[:, None]).reshape(rows, -1)
            hessian = np.diag(ridge) - spread.T @ spread / rows
            for c in range(outputs):
                own = slice(c * width, (c + 1) * width)
                hessian[own, own] += spread[:, own].T @ self.a / rows
            scale = hessian.diagonal().clip(1e-300) ** -0.5
            inverse = np.linalg.pinv(hessian * scale * scale[:, None], 1e-13, hermitian=True)
            step = scale * (inverse @ (scale * gradient))
            if gradient @ step < 1e-13 * self.loss(x):
                return x
            while self.loss(x - step) > self.loss(x):
                step /= 2
            x = x - step
        raise AssertionError("Newton's method did not converge.")
