"""The preconditioners of the quasi-Newton method, whose rounds are too cheap to pay for much."""

import math
from dataclasses import dataclass

import numpy as np

from thinwire.arrays import Array, State
from thinwire.compressors.base import Codec, Codecs, Compressor, Message, Payload
from thinwire.compressors.quantisers import FLOAT32
from thinwire.compressors.rotated import Rotated
from thinwire.compressors.wire import Codes, Dense, Fields, Layout, Numbers
from thinwire.methods.cohort import Cohort
from thinwire.methods.metric import dot
from thinwire.methods.plan import Plan, Round
from thinwire.methods.preconditioners import MEAN_LENGTH, ColumnScaling, Preconditioner
from thinwire.problems.base import LinearModel
from thinwire.problems.linear.problem import LinearProblem
from thinwire.randomness import Draws

_RESOLUTION = 3e-7
"""Columns that are closer than this to being collinear look exactly so in float32."""
_ALIKE = 2.5
_MEANS = Rotated(4, shrunk=True)
_QUARTER_OCTAVES = np.array([1.0, 1.189207, 1.414214, 1.681793])


def cheapest_for(model: LinearModel) -> Preconditioner:
    """Whitening, if that costs no more than about five rounds of float32."""
    classes = model.outputs if model.penalty.convex else 1
    kind = Whitening if model.width <= min(10 * model.outputs, 64) else CoarseScaling
    return kind(model.width, classes)


def _centred(x: Array, classes: int) -> Array:
    """Softmax ignores what its classes' weights have in common, so no error may gather there."""
    if classes == 1:
        return x
    by_class = x.reshape(*x.shape[:-1], classes, -1)
    return (by_class - by_class.mean(axis=-2, keepdims=True)).reshape(x.shape)


@dataclass(frozen=True)
class Whitening(Preconditioner):
    """P = R⁻¹, where RᵀR is the columns' Gram matrix plus the penalty's ridge.

    Clients send the triangle of their rows' QR factorisation, which has the digits that a Gram
    matrix would square away.
    """

    width: int
    classes: int
    name = "whitening"

    def server_state(self, plan: Plan) -> dict[str, int]:
        return {"factor": self.width**2}

    def shared_state(self, plan: Plan) -> dict[str, int]:
        return {"whitener": self.width**2}

    def payloads(self, round: Round) -> Codec:
        return round.codec("columns", math.comb(self.width + 1, 2), FLOAT32)

    def propose(self, state: State, cohort: Cohort, x: Array, round: Round) -> Payload:
        assert isinstance(cohort.problem, LinearProblem)
        factors = np.array([cohort.problem.triangular_factor(m) for m in cohort.clients])
        return self.compress(factors[None, :, *np.triu_indices(self.width)], round)

    def collect(self, state: State, sent: Payload, mean: Array, round: Round) -> None:
        factor = state["factor"].reshape(self.width, -1)
        for triangle, client in zip(sent.decode()[0], sent.clients, strict=True):
            own = math.sqrt(round.plan.weights[client]) * self._square(triangle)
            factor[...] = np.linalg.qr(np.vstack([factor, own]), "r")

    def aggregate(self, state: State, mean: Array, round: Round) -> None:
        assert round.plan.linear is not None
        factor = state["factor"].reshape(self.width, -1)
        rows = np.vstack([factor, np.diag(np.sqrt(round.plan.linear.ridges))])
        norms = np.where(rows.any(axis=0), np.linalg.norm(rows, axis=0), 1)
        _, sizes, axes = np.linalg.svd(rows / norms, full_matrices=False)
        sizes[sizes < _RESOLUTION] = 1  # Magnified, errors would drift along those without bound.
        factor[...] = np.linalg.qr(sizes[:, None] * axes, "r") * norms

    def broadcasts(self, round: Round) -> Codecs:
        size = math.comb(self.width + 1, 2)
        return Codecs(whitener=Codec(FLOAT32, size, round.shared_draws("columns")))

    def announce(self, state: State, round: Round) -> Message:
        inverse = np.linalg.inv(state["factor"].reshape(self.width, -1))
        triangle = inverse[None, None, *np.triu_indices(self.width)]
        return Message(whitener=self.broadcasts(round)["whitener"].encode(triangle))

    def receive(self, sent: Message, round: Round) -> None:
        round.shared["whitener"][0, 0] = self._square(sent["whitener"].decode()[0, 0]).ravel()

    def to_model(self, z: Array, shared: State) -> Array:
        x = z.reshape(-1, self.width) @ shared["whitener"].reshape(self.width, -1).T
        return _centred(x.reshape(z.shape), self.classes)

    def from_model(self, gradient: Array, shared: State) -> Array:
        rows = gradient.reshape(-1, self.width)
        return (rows @ shared["whitener"].reshape(self.width, -1)).reshape(gradient.shape)

    def model_gradient(self, gradient: Array, shared: State) -> Array:
        whitener = shared["whitener"].reshape(self.width, -1)
        return np.linalg.solve(whitener.T, gradient.reshape(-1, self.width).T).T.ravel()

    def _square(self, triangle: Array) -> Array:
        matrix = np.zeros((self.width, self.width))
        matrix[np.triu_indices(self.width)] = triangle
        return matrix


class Magnitudes(Compressor):
    """Positive values on 15 levels of a logarithmic scale that spans them, and zeros."""

    proven = False

    def layout(self, size: int) -> Layout:
        return {"span": Numbers(2, "<i2"), "codes": Codes(size, 4)}

    def encode(self, vectors: Array, draws: Draws) -> Fields:
        quarters = np.rint(4 * np.log2(np.where(vectors > 0, vectors, 1)))
        top = quarters.max(axis=2, keepdims=True)
        stride = np.ceil((top - quarters.min(axis=2, keepdims=True)) / 14).clip(1)
        codes = np.where(vectors > 0, 15 - np.rint((top - quarters) / stride), 0)
        return {"span": np.concat([top, stride], 2).astype(np.int16), "codes": codes.astype("u1")}

    def decode(self, fields: Fields, size: int, draws: Draws) -> Dense:
        span, codes = fields["span"].astype(np.int32), fields["codes"]
        quarters = span[..., :1] - span[..., 1:] * (15 - codes)
        return Dense(np.ldexp(_QUARTER_OCTAVES[quarters % 4], quarters // 4) * (codes > 0))

    def variance(self, size: int) -> float:
        return math.inf


@dataclass(frozen=True)
class CoarseScaling(ColumnScaling):
    """Column scaling in 8 bits a column: 4 for its magnitude, and 4 for its mean in that unit."""

    classes: int = 1
    name = "coarse column scaling"

    def payloads(self, round: Round) -> Codecs:
        return self._codecs(round.draws("columns"))

    def propose(self, state: State, cohort: Cohort, x: Array, round: Round) -> Message:
        assert isinstance(cohort.problem, LinearProblem)
        summaries = cohort.problem.column_summaries[cohort.clients]
        return _encoded(summaries[None, :, 0], summaries[None, :, 1], self.payloads(round))

    def collect(self, state: State, sent: Message, mean: Array, round: Round) -> None:
        means, magnitudes = _decoded(sent)
        columns = state["columns"].reshape(2, -1)
        columns[0] += round.plan.weights[sent.clients] @ means[0]
        columns[1] = np.maximum(columns[1], magnitudes[0].max(axis=0))

    def aggregate(self, state: State, mean: Array, round: Round) -> None:
        """Columns of about one size get the same: rescaled by chance, twins would part."""
        magnitudes = state["columns"].reshape(2, -1)[1]
        usual = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 1.0
        magnitudes[(magnitudes < _ALIKE * usual) & (usual < _ALIKE * magnitudes)] = usual

    def broadcasts(self, round: Round) -> Codecs:
        return self._codecs(round.shared_draws("columns"))

    def announce(self, state: State, round: Round) -> Message:
        means, magnitudes = state["columns"].reshape(2, 1, 1, -1)
        return _encoded(means, magnitudes, self.broadcasts(round))

    def receive(self, sent: Message, round: Round) -> None:
        assert round.plan.linear is not None
        mean, magnitude = (own.ravel() for own in _decoded(sent))
        magnitude[magnitude == 0] = 1
        scale = 1 / np.sqrt(magnitude * magnitude + round.plan.linear.ridges)
        length = max(math.sqrt(dot(scale * mean, scale * mean)), MEAN_LENGTH)
        round.shared["scale"][...] = scale
        round.shared["u"][...] = scale * mean / length * math.sqrt(1 - MEAN_LENGTH / length)

    def to_model(self, z: Array, shared: State) -> Array:
        return _centred(super().to_model(z, shared), self.classes)

    def _codecs(self, draws: Draws) -> Codecs:
        magnitudes = Codec(Magnitudes(), self.width, draws)
        return Codecs(magnitudes=magnitudes, means=Codec(_MEANS, self.width, draws))


def _encoded(means: Array, magnitudes: Array, codecs: Codecs) -> Message:
    sent = codecs["magnitudes"].encode(magnitudes)
    units = sent.decode()
    shares = np.divide(means, units, np.zeros_like(units), where=units > 0)
    return Message(magnitudes=sent, means=codecs["means"].encode(shares))


def _decoded(sent: Message) -> tuple[Array, Array]:
    magnitudes = sent["magnitudes"].decode()
    return sent["means"].decode() * magnitudes, magnitudes
