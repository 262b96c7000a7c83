"""A compressor of your own: one bit a value, by rounding at random to the smallest or largest.

python examples/custom_compressor.py
thinwire run wine --compressor examples/custom_compressor.py:two_level
"""

import numpy as np

import thinwire as tw


def encode(x, rng):
    ends = np.array([x.min(), x.max()], np.float32)
    is_high = rng.uniform(ends[0], ends[1], len(x)) < x
    return ends.tobytes() + np.packbits(is_high).tobytes()


def decode(data, d, rng):
    low, high = np.frombuffer(data[:8], np.float32)
    is_high = np.unpackbits(np.frombuffer(data[8:], np.uint8), count=d)
    return np.where(is_high, high, low)


two_level = tw.custom_compressor(
    encode,
    decode,
    nbytes=lambda d: 8 + (d + 7) // 8,
    # A value's variance is at most (high − low)²/4, and (high − low)² is at most 2‖x‖².
    variance=lambda d: d / 2,
    name="two-level",
)

if __name__ == "__main__":
    print(tw.check_compressor(two_level, sizes=[1, 20], trials=500))

    clients = tw.split(tw.load("wine"), 5, "sorted")
    scaling = tw.Scaling.fit(clients)
    problem = tw.Softmax([scaling.apply(client) for client in clients])
    method = tw.method("diana-gd", compressor=two_level)
    best = tw.sweep(problem, method, step="2^-1..2^2", target=1e-6, rounds=1000).best
    print(f"{best.status} with the step {best.step}, in {best.bytes_up:,.0f} bytes up")
