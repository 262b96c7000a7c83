import numpy as np
import pytest

import thinwire as tw
from thinwire.compressors.message import Codec
from thinwire.randomness import Draws


@pytest.mark.parametrize(("spec", "size", "variance"), [("none", 40, 0), ("rand-k:20%", 8, 4)])
def test_mean_variance_and_size(spec, size, variance):
    x = np.arange(10.0)
    codec = Codec(tw.compressor(spec), 10, Draws(0, "test", 0, np.arange(40_000)))
    packed = codec.encode(np.tile(x, (1, 40_000, 1))).pack()
    decoded = codec.unpack(packed).decode()[0]
    assert packed.shape[2] == size
    np.testing.assert_allclose(decoded.mean(axis=0), x, rtol=0.05)
    assert ((decoded - x) ** 2).sum(axis=1).mean() / (x @ x) == pytest.approx(variance, rel=0.02)
