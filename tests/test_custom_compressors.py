"""The public check has to fail compressors that break their word."""

import numpy as np
import pytest
from scipy.linalg import hadamard

import thinwire as tw


def coin(**changes):
    """Twice the vector or nothing, which is unbiased with a variance of 1."""
    parts = {
        "encode": lambda x, rng: x.tobytes(),
        "decode": lambda data, d, rng: np.frombuffer(data) * rng.choice([0, 2]),
        "nbytes": lambda d: 8 * d,
        "variance": 1,
    }
    return tw.custom_compressor(**parts | changes)


def test_an_honest_compressor_passes():
    check = tw.check_compressor(coin(), [3], trials=500)
    assert check
    assert check.cases[0].variance == pytest.approx(1)


private = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"variance": 0.9}, "variance is 1, above the declared 0.9"),
        ({"decode": lambda data, d, rng: 0.95 * np.frombuffer(data)}, "mean is off by 5.0%"),
        ({"nbytes": lambda d: 4 * d}, "declares 12 bytes for 3 values, but encoded 24"),
        ({"encode": lambda x, rng: x}, "must encode to bytes"),
        ({"decode": lambda data, d, rng: np.zeros(d + 1)}, "shape (4,)"),
        ({"decode": lambda data, d, rng: np.frombuffer(data) * private.random()}, "different"),
        ({"encode": lambda x, rng: (x * abs(x).max() / abs(x).max()).tobytes()}, "not finite"),
        ({"decode": lambda data, d, rng: np.frombuffer(data) + 1e-9}, "not decode to zero"),
    ],
)
def test_a_broken_promise_is_named(changes, fault):
    check = tw.check_compressor(coin(**changes), [3], trials=200)
    assert not check
    assert fault in str(check)


def test_one_pass_of_signs_and_hadamard_is_caught_on_spikes():
    matrix = hadamard(64) / 8

    def encode(x, rng):
        rotated = matrix @ (rng.choice([-1, 1], 64) * x)
        return (np.sign(rotated) * (x @ x) / (abs(rotated).sum() or 1)).tobytes()

    def decode(data, d, rng):
        return rng.choice([-1, 1], 64) * (matrix @ np.frombuffer(data))

    check = tw.check_compressor(coin(encode=encode, decode=decode), [64], trials=200)
    assert any(fault.startswith("two spikes, d = 64: its mean") for fault in check.faults)


def test_a_biased_compressor_must_contract():
    with pytest.raises(tw.InputError, match="below 1"):
        coin(unbiased=False).variance(3)


def test_a_small_bias_is_seen_through_a_large_variance():
    def decode(data, d, rng):
        return 0.9 * d * np.frombuffer(data) * (np.arange(d) == rng.integers(d))

    assert "mean is off" in str(tw.check_compressor(coin(decode=decode, variance=4), 5))


def test_the_check_takes_the_sizes_that_fit_and_refuses_nonsense():
    assert {case.size for case in tw.check_compressor("rand-k:2").cases} == {7, 100}
    for options in [{"sizes": []}, {"sizes": [1.5]}, {"tolerance": np.nan}]:
        with pytest.raises(tw.InputError):
            tw.check_compressor("natural", **options)
