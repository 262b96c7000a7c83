"""A problem of your own, from two functions: robust regression on stored rows, and on a stream.

python examples/custom_problem.py
thinwire run examples/custom_problem.py:stored
thinwire run examples/custom_problem.py:streaming --method diana --epochs 20
"""

from functools import partial

import numpy as np

import thinwire as tw

TRUTH = np.linspace(-1, 1, 20)


def loss(x, features, targets):
    return np.mean(np.hypot(1, features @ x - targets) - 1)


def gradient(x, features, targets):
    errors = features @ x - targets
    return errors / np.hypot(1, errors) @ features / len(targets)


def draw(offset, count, rng):
    features = offset + rng.normal(size=(count, len(TRUTH)))
    return features, features @ TRUTH + 0.1 * rng.standard_t(2, count)


sources = [partial(draw, offset) for offset in (-0.5, 0, 0.5)]
rows = [source(200, np.random.default_rng(seed)) for seed, source in enumerate(sources)]
stored = tw.FiniteSum(loss, gradient, rows, start=np.zeros(20))
streaming = tw.Stream(loss, gradient, sources, start=np.zeros(20))

if __name__ == "__main__":
    for problem, name in [(stored, "diana-saga"), (streaming, "diana")]:
        method = tw.method(name, compressor="rand-k:25%")
        result = tw.run(problem, method, step=0.05, rounds=500)
        print(f"{name}: the largest error in a weight is {abs(result.x - TRUTH).max():.2f}")
