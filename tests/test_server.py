"""Server steps, schedules and the compressed downlink."""

import math

import numpy as np
import plain
import pytest
import toys
from numpy.testing import assert_allclose

import thinwire as tw

OBJECTIVE = plain.Objective("logistic", toys.clients(), l2=0.05)


def gradient(x):
    return sum(w * OBJECTIVE.client_gradient(m, x) for m, w in enumerate(OBJECTIVE.weights))


def lanes(**parts):
    method = tw.method("gd", compressor="float64", **parts)
    return tw.sweep(toys.problem(), method, step=[0.03, 0.1], momentum=[0, 0.8], rounds=12).runs


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        ("constant", lambda t: 1),
        ("inverse", lambda t: 1 / (t + 1)),
        ("inverse:4", lambda t: 1 if t < 4 else 1 / (t - 3)),
        ("inverse-sqrt:4", lambda t: 1 if t < 4 else 1 / math.sqrt(t - 3)),
        ("cosine", lambda t: math.cos(math.pi * t / 24) ** 2),
    ],
)
def test_nesterov_momentum_under_each_schedule(schedule, factor):
    for run in lanes(schedule=schedule):
        x, v = np.zeros((2, OBJECTIVE.dimension))
        for t in range(12):
            g = gradient(x)
            v = run.momentum * v + g
            x = x - run.step * factor(t) * (g + run.momentum * v)
        assert_allclose(run.x, x, rtol=1e-9)


def test_decay_goes_by_epochs_not_rounds():
    problem = tw.LeastSquares([([[1.0], [1.0]], [1.0, 1.0])], l2=0)
    result = tw.run(problem, tw.method("rr", batch=1, schedule="inverse"), step=0.5, epochs=2)
    assert result.x.tolist() == [1 - 0.5**2 * 0.75**2]


def test_adam():
    for run in lanes(server="adam"):
        x, m, v = np.zeros((3, OBJECTIVE.dimension))
        for t in range(1, 13):
            g = gradient(x)
            m, v = run.momentum * m + (1 - run.momentum) * g, 0.999 * v + 0.001 * g**2
            x = x - run.step * m / (1 - run.momentum**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        assert_allclose(run.x, x, rtol=1e-9)


@pytest.mark.parametrize("downlink", ["top-k:3", "rand-k:3"])
def test_gradients_are_taken_at_the_clients_copy(downlink):
    for run in lanes(downlink=downlink):
        x, y, v = np.zeros((3, OBJECTIVE.dimension))
        for t in range(12):
            g = gradient(y)
            v = run.momentum * v + g
            x = x - run.step * (g + run.momentum * v)
            kept = plain.subset(plain.key(0, "downlink", t), len(x), 3)
            kept = np.argsort(abs(x - y))[-3:] if downlink == "top-k:3" else kept
            y[kept] = plain.float32(y[kept] + plain.float32(x - y)[kept])
        assert_allclose(run.x, x, rtol=1e-9)
        assert run.bytes_down == 12 * (12 + 2 * (downlink == "top-k:3"))


@pytest.mark.parametrize(
    "spec", ["rotated:1", "rotated:3", "qsgd:3", "terngrad", "natural", "rand-window:5", "bfloat16"]
)
def test_compression_in_both_directions_still_converges_exactly(spec):
    method = tw.method(compressor=spec, downlink=spec)
    assert tw.run(toys.problem(), method, step=0.05, target=1e-12).status == "converged"


def test_a_lane_of_the_default_equals_the_run_alone():
    swept = tw.sweep(toys.problem(), step=[0.1, 0.3], momentum=[0.5, 0.9], alpha=0.5, rounds=20)
    alone = tw.run(toys.problem(), step=0.3, momentum=0.5, alpha=0.5, rounds=20)
    assert_allclose(swept.runs[2].x, alone.x, rtol=1e-9)
