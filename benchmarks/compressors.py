"""Time a vector's whole trip on one core: encode, pack, unpack, decode into a buffer.

python benchmarks/compressors.py
"""

from functools import partial

import numpy as np
from harness import print_header, print_row, seconds

import thinwire as tw
from thinwire.compressors.base import Codec
from thinwire.randomness import Draws

SIZE = 11_173_962  # ResNet-18 for CIFAR-10
SPECS = (
    *("rotated:1", "rotated:2", "rotated:4", "qsgd:7", "natural", "terngrad", "sign"),
    *("rand-k:5%", "rand-window:5%", "top-k:5%", "bfloat16", "float16"),
)


def trip(codec: Codec, vector: np.ndarray, buffer: np.ndarray) -> None:
    codec.unpack(codec.encode(vector).pack()).add_to(buffer)


def main() -> None:
    vector = np.random.default_rng(0).standard_normal((1, 1, SIZE), np.float32)
    buffer = np.zeros_like(vector)
    copy = seconds(vector.copy, 20)
    print_header("Compressor", "Bits a value", "Time", f"Copies of {1e3 * copy:.1f} ms")
    for spec in SPECS:
        codec = Codec(tw.compressor(spec), SIZE, Draws(0, "benchmark"))
        time = seconds(partial(trip, codec, vector, buffer), 5)
        bits = 8 * codec.nbytes / SIZE
        print_row([f"`{spec}`", f"{bits:.2f}", f"{1e3 * time:.1f} ms", f"{time / copy:.1f}"])


if __name__ == "__main__":
    main()
