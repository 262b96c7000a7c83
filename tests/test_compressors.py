import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import thinwire as tw
from thinwire.compressors.base import Codec, Codecs
from thinwire.compressors.rotated import LLOYD_MAX, draw_rotation, rotate, rotate_back
from thinwire.compressors.wire import Codes
from thinwire.randomness import Draws

# The bytes of 100 and of 5,000 values, worked by hand, and the variance at 100.
TABLE = {
    "none": (400, 20_000, 0),
    "float64": (800, 40_000, 0),
    "float16": (200, 10_000, 2**-22),
    "bfloat16": (200, 10_000, 2**-16),
    "rand-k:10%": (40, 2000, 9),
    "rand-window:10%": (40, 2000, 9),
    "qsgd:1": (4 + 25, 40 + 1250, 10),
    "qsgd:7": (4 + 50, 40 + 2500, 10 / 7),
    "qsgd:200": (4 + 113, 40 + 5625, 100 / 200**2),
    "terngrad": (4 + 25, 4 + 1250, 4.5),
    "natural": (113, 5625, 1 / 8),
    "rotated:1": (4 + 13, 8 + 625, 0.571),
    "rotated:2": (4 + 25, 8 + 1250, 0.1332),
    "rotated:3": (4 + 38, 8 + 1875, 0.0358),
    "rotated:4": (4 + 50, 8 + 2500, 0.0096),
    "top-k:10%": (40 + 9, 2000 + 813, 0.9),
    "sign": (4 + 13, 4 + 625, 0.99),
}
every_compressor = pytest.mark.parametrize("spec", TABLE)


def codec_for(spec, size, clients=1, round=0):
    return Codec(tw.compressor(spec), size, Draws(0, "test", round, np.arange(clients)))


def samples(spec, x, count):
    return codec_for(spec, len(x), count).encode(np.tile(x, (1, count, 1))).decode()[0]


@every_compressor
def test_size_and_declared_variance(spec):
    sizes = [codec_for(spec, d).encode(np.ones((1, 1, d))).pack().size for d in (100, 5000)]
    assert sizes == [tw.compressor(spec).nbytes(d) for d in (100, 5000)]
    assert (*sizes, tw.compressor(spec).variance(100)) == pytest.approx(TABLE[spec])
    assert str(tw.compressor(spec)) == spec


@every_compressor
def test_mean_and_variance_hold_on_awkward_vectors(spec):
    check = tw.check_compressor(spec, [1, 2, 7, 65, 129])
    out_of_range = ("tiny", "huge") if spec == "float16" else ()
    assert not [fault for fault in check.faults if not fault.startswith(out_of_range)]


@pytest.mark.parametrize("spec", ["qsgd:7", "rotated:1", "rotated:3"])
def test_mean_and_variance_hold_across_blocks(spec):
    assert tw.check_compressor(spec, [3101], trials=200)


@every_compressor
def test_the_contractive_form_contracts(spec):
    compressor = tw.compressor(spec).contractive
    assert compressor.variance(50) < 1
    assert compressor.nbytes(50) == tw.compressor(spec).nbytes(50)
    assert tw.check_compressor(compressor, [50], trials=500) or spec == "float16"


@pytest.mark.parametrize(
    "spec", ["rand-k:10%", "rand-window:10%", "rotated:1", "rotated:2", "rotated:3", "rotated:4"]
)
def test_variance_is_no_lower_than_declared_where_the_bound_is_tight(spec):
    x = np.random.default_rng(0).normal(size=1000)
    variance = ((samples(spec, x, 2000) - x) ** 2).sum(axis=1).mean() / (x @ x)
    assert variance == pytest.approx(tw.compressor(spec).variance(1000), rel=0.02)


@pytest.mark.parametrize("size", [2, 3, 4, 8, 33, 65, 128, 129, 300])
def test_the_rotated_quantiser_is_unbiased_on_spikes(size):
    x = np.zeros(size)
    x[[0, size // 2]] = 1, 0.6
    count = 40_000
    bias = np.linalg.norm(samples("rotated:1", x, count).mean(axis=0) - x) / np.linalg.norm(x)
    assert bias < 3 * math.sqrt(0.571 / count)


@every_compressor
@given(
    arrays(
        np.float64,
        st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 70)),
        elements=st.floats(-6e4, 6e4),
    ),
    st.integers(0, 99),
)
def test_bytes_decode_to_what_the_sender_has(spec, vectors, round):
    lanes, clients, size = vectors.shape
    codec, before = codec_for(spec, size, clients, round), vectors.copy()
    sent = codec.encode(vectors)
    packed, decoded = sent.pack(), sent.decode()
    assert_array_equal(vectors, before)
    assert packed.shape == (lanes, clients, codec.nbytes)
    assert np.isfinite(decoded).all()
    assert_array_equal(codec.unpack(packed).decode(), decoded)

    # The last client's bytes mean the same with no other client or lane beside them.
    alone = codec._replace(draws=codec.draws._replace(clients=np.array([clients - 1])))
    assert_array_equal(alone.unpack(packed[-1, -1].tobytes()).decode()[0, 0], decoded[-1, -1])
    assert_array_equal(alone.encode(vectors[-1:, -1:].copy()).decode()[0, 0], decoded[-1, -1])

    weights, total = np.arange(1.0, clients + 1).reshape(1, -1, 1), np.ones((lanes, 1, size))
    sent.add_to(total, weights)
    assert_allclose(total, 1 + (weights * decoded).sum(axis=1, keepdims=True), atol=1e-8)


@every_compressor
@pytest.mark.parametrize("extra", [-1, 1])
def test_a_buffer_of_the_wrong_length_is_refused(spec, extra):
    codec = codec_for(spec, 30)
    for unpack in (codec.unpack, Codecs(only=codec).unpack):
        with pytest.raises(
            tw.InputError, match=f"{codec.nbytes} bytes, not {codec.nbytes + extra}"
        ):
            unpack(bytes(codec.nbytes + extra))


def test_an_index_past_the_end_is_refused():
    with pytest.raises(tw.InputError, match="index past 4"):
        codec_for("top-k:1", 5).unpack(bytes(4) + b"\x07").decode()


@pytest.mark.parametrize("spec", [spec for spec in TABLE if not spec.startswith("rand")])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_only_random_sparsifiers_can_hide_a_bad_value(spec, bad):
    with np.errstate(all="ignore"):
        decoded = samples(spec, np.array([1, bad, 0, 2, 3]), 20)
    assert not np.isfinite(decoded).all(axis=1).any()


@pytest.mark.parametrize(
    ("spec", "x", "expected"),
    [
        ("top-k:2", [1, -5, 3, 2], [0, -5, 3, 0]),
        ("sign", [1, -5, 0, 2], [2, -2, 2, 2]),
        ("terngrad", [4, -4, 0], [4, -4, 0]),
        ("qsgd:5", [3, 0, -4], [3, 0, -4]),
        ("natural", [0.25, -8, 0], [0.25, -8, 0]),
        ("bfloat16", [1 + 2**-8, 1 + 3 * 2**-8, 257.1], [1, 1 + 2**-6, 258]),
        ("float16", [2049, 1 / 3], [2048, 1365 / 4096]),
    ],
)
def test_values_worked_by_hand(spec, x, expected):
    assert_array_equal(samples(spec, np.array(x, float), 5), 5 * [expected])


def test_a_window_is_one_cyclic_slice():
    kept = {tuple(np.flatnonzero(row)) for row in samples("rand-window:2", np.ones(4), 100)}
    assert kept == {(0, 1), (1, 2), (2, 3), (0, 3)}


@given(st.integers(1, 32), st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=40))
def test_codes_pack_as_one_little_endian_number(bits, numbers):
    field, numbers = Codes(len(numbers), bits), [number % 2**bits for number in numbers]
    packed = field.pack(np.array([[numbers]], field.dtype))
    whole = sum(number << bits * i for i, number in enumerate(numbers))
    assert packed.tobytes() == whole.to_bytes(math.ceil(bits * len(numbers) / 8), "little")
    assert field.unpack(packed).ravel().tolist() == numbers


@given(st.integers(1, 150), st.integers(0, 99))
def test_the_rotation_is_orthonormal_at_any_length(size, key):
    rotation, spare = draw_rotation(np.uint64(key), size), np.empty(size, np.float32)
    forward, back = (
        np.array([turn(unit, spare, rotation).copy() for unit in np.eye(size, dtype=np.float32)])
        for turn in (rotate, rotate_back)
    )
    assert_allclose(forward @ forward.T, np.eye(size), atol=1e-5)
    assert_allclose(back, forward.T, atol=1e-5)


@pytest.mark.parametrize("bits", LLOYD_MAX)
def test_each_level_is_the_mean_of_its_cell(bits):
    levels, omega = np.array(LLOYD_MAX[bits][0]), LLOYD_MAX[bits][1]
    edges = np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [np.inf]])
    chances = np.diff(norm.cdf(edges))
    assert_allclose(-np.diff(norm.pdf(edges)) / chances, levels, atol=2e-5)
    assert 0 <= omega - (1 / (2 * chances @ levels**2) - 1) < 3e-4
