"""The metric of the quasi-Newton method: a factor T of the inverse Hessian, H = T·Tᵀ.

T = σ·Π(I + a_i·b_iᵀ) is BFGS in the product form of Brodlie, Gourlay & Greenstadt 1973. In the
coordinates u with z = T·u, the model of the Hessian is the identity: a Newton step is minus the
gradient, and a compressor's error does as little harm in one direction as in another.

Every party keeps its own T. It is computed with basic operations in a fixed order, so that all
machines get the same bits.
"""

import math

import numpy as np

from thinwire.arrays import Array, State
from thinwire.jit import kernel


class Metric:
    """T, as a view of the shared state. Vectors are `[..., d]`."""

    def __init__(self, shared: State) -> None:
        self._shared, d = shared, shared["copy"].shape[2]
        self._a, self._b = shared["metric.a"].reshape(-1, d), shared["metric.b"].reshape(-1, d)

    @staticmethod
    def state(dimension: int, pairs: int) -> dict[str, int]:
        """All zeros are the identity."""
        lengths = {"metric.a": pairs * dimension, "metric.b": pairs * dimension}
        return lengths | {"metric.pairs": 1, "metric.scale": 1}

    @property
    def pairs(self) -> int:
        return int(self._shared["metric.pairs"].item())

    @property
    def scale(self) -> float:
        return self._shared["metric.scale"].item() or 1.0

    @property
    def is_full(self) -> bool:
        return self.pairs == len(self._a)

    def whiten(self, gradients: Array) -> Array:
        """Tᵀ·g: gradients in the coordinates u."""
        out = self.scale * gradients
        _multiply(out.reshape(-1, out.shape[-1]), self._a, self._b, self.pairs, False, False)
        return out

    def unwhiten(self, gradients: Array) -> Array:
        """The inverse of `whiten`."""
        out = gradients / self.scale
        _multiply(out.reshape(-1, out.shape[-1]), self._a, self._b, self.pairs, True, True)
        return out

    def move(self, step: Array) -> Array:
        """T·u: a step in the coordinates z."""
        out = self.scale * step
        _multiply(out.reshape(-1, out.shape[-1]), self._b, self._a, self.pairs, True, False)
        return out

    def rescale(self, factor: float) -> None:
        self._shared["metric.scale"][...] = self.scale * factor

    def forget(self, scale: float) -> None:
        """Start again from T = scale·I."""
        self._shared["metric.pairs"][...] = 0
        self._shared["metric.scale"][...] = scale

    def learn(self, step: Array, change: Array, gradient: Array) -> Array:
        """Make H·y = s for a step and its change of the gradient, and return `gradient` anew.

        All three are `[d]`, in the coordinates u as they were before.
        """
        length, bend = math.sqrt(dot(step, step)), dot(step, change)
        a = step / length
        b = a * (length / math.sqrt(bend)) - change * (length / bend)
        self._a[self.pairs], self._b[self.pairs] = a, b
        self._shared["metric.pairs"] += 1
        return gradient + dot(a, gradient) * b


@kernel
def dot(first: Array, second: Array) -> float:
    """Four running sums, in an order that no processor's vectors can change."""
    s0 = s1 = s2 = s3 = 0.0
    whole = np.uint64(len(first) - len(first) % 4)
    for i in range(np.uint64(0), whole, np.uint64(4)):
        s0 += first[i] * second[i]
        s1 += first[i + np.uint64(1)] * second[i + np.uint64(1)]
        s2 += first[i + np.uint64(2)] * second[i + np.uint64(2)]
        s3 += first[i + np.uint64(3)] * second[i + np.uint64(3)]
    for i in range(whole, np.uint64(len(first))):
        s0 += first[i] * second[i]
    return (s0 + s1) + (s2 + s3)


@kernel
def _multiply(
    rows: Array, reads: Array, adds: Array, pairs: int, backwards: bool, inverse: bool
) -> None:
    """Apply each I + adds_i·reads_iᵀ, or its inverse, to every row in place."""
    for turn in range(pairs):
        i = pairs - 1 - turn if backwards else turn
        read, add = reads[i], adds[i]
        gain = -1 / (1 + dot(read, add)) if inverse else 1.0
        for row in rows:
            amount = gain * dot(read, row)
            for j in range(len(row)):
                row[j] += amount * add[j]
