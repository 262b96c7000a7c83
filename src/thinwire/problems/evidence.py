"""Whether a point is the optimum: bounds on f − f*, from the gradient and the curvature.

Every question to those who hold the rows is answered by a weighted mean over them, so the same
reasoning serves in one process, across ranks and in a federation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from thinwire.arrays import Array
from thinwire.problems.base import Problem, Shape
from thinwire.problems.linear.problem import LinearProblem, LinearShape

TOLERANCE = 1e-5
"""A run has converged once f − f* is at most this share of f."""
_EXACT_FIT = 1e-13
"""A loss below this share of a constant model's is as near to zero as float32 weights get."""
WIDEST = 2000
"""The most weights for which the Hessian is formed."""
_TRUSTED_MOVE = 0.5
"""While no score moves further, a row's curvature stays within a factor of e."""
_FLAT = 1e-15
"""An eigenvalue below this share of the largest is lost in rounding."""

Ask: TypeAlias = Callable[[str, Array], Array]


class Finding(NamedTuple):
    status: str = ""
    """Empty if the run may yet get there."""
    remedy: str | None = None


_CONVERGED = Finding("converged")
_SEPARATED = Finding(
    "no-optimum",
    "the features separate some rows' classes perfectly, so the weights grow for ever. "
    "Give a penalty with `l2`",
)
_UNBOUNDED = Finding(
    "stalled",
    f"the run has settled, but past {WIDEST:,} weights only a known curvature can bound its error. "
    "Give a penalty with `l2`, or a problem of your own its `mu`",
)


def _slope(problem: Problem, x: Array) -> Array:
    """f, ∇f and, for a linear model, what `Examiner._by_the_penalty` needs."""
    first_order = np.append(problem.loss(x), problem.gradient(x))
    if not isinstance(problem, LinearProblem):
        return first_order
    trace, corner = problem.intercept_curvature(x)
    return np.concatenate([first_order, [problem.constant_loss, trace], corner.ravel()])


def _hessian(problem: Problem, x: Array) -> Array:
    """Its upper triangle."""
    if isinstance(problem, LinearProblem):
        return problem.hessian(x)[np.triu_indices(len(x))]
    reach = 1e-5 * np.maximum(abs(x), 1e-2 * abs(x).max() or 1)
    rise = problem.gradient(x + np.diag(reach)) - problem.gradient(x - np.diag(reach))
    hessian = rise / (2 * reach[:, None])
    return (hessian + hessian.T)[np.triu_indices(len(x))] / 2


def _margins(problem: Problem, direction: Array) -> Array:
    """The mean gain of a row's class on the others, the mean loss, and the share that move far."""
    assert isinstance(problem, LinearProblem)
    margins = problem.margins(direction)
    parts = (margins.clip(min=0), -margins.clip(max=0), abs(margins) > _TRUSTED_MOVE)
    return np.array([part.sum(axis=0) @ problem.row_weights for part in parts])


QUESTIONS: dict[str, Callable[[Problem, Array], Array]] = {
    "slope": _slope,
    "hessian": _hessian,
    "margins": _margins,
}


def answer_length(question: str, shape: LinearShape) -> int:
    d, corner = shape.dimension, shape.linear.outputs**2 if shape.penalty.free_every else 0
    return {"slope": 3 + d + corner, "hessian": d * (d + 1) // 2, "margins": 3}[question]


class _Curvature:
    """A symmetric matrix, by the eigenvectors that it has once its diagonal is scaled to 1."""

    def __init__(self, matrix: Array) -> None:
        diagonal = abs(matrix.diagonal())
        self.scale = np.where(diagonal > 0, diagonal, 1) ** -0.5
        self.values, self.vectors = np.linalg.eigh(matrix * self.scale * self.scale[:, None])
        self.floor = _FLAT * max(self.values[-1], 1)

    @property
    def is_saddle(self) -> bool:
        return bool(self.values[0] < -1e-6)

    def newton(self, gradient: Array) -> tuple[Array, float]:
        """Newton's step, and by how much the quadratic falls along it."""
        along = (self.scale * gradient) @ self.vectors
        step = -along / self.values.clip(self.floor)
        return self.scale * (self.vectors @ step), float(-along @ step / 2)

    def hidden_gain(self, gradient: Array) -> float:
        """Along what looks flat, a slope above rounding shows columns that are not quite twins."""
        along = (self.scale * gradient) @ self.vectors[:, self.values < 10 * self.floor]
        return float(along @ along / 1e-22)

    def flat_part(self, x: Array) -> Array:
        flat = self.vectors[:, self.values < 1e4 * self.floor]
        return self.scale * (flat @ ((x / self.scale) @ flat))


class Examiner:
    """Tries the cheapest evidence first: a penalty needs no more than one gradient."""

    def __init__(self, shape: Shape, first_loss: float) -> None:
        self.shape, self.first_loss = shape, first_loss
        linear = shape.linear
        self._has_classes = linear is not None and linear.loss.has_classes
        self._may_separate = self._has_classes and not shape.penalty.strength
        self._latest: _Curvature | None = None

    def examine(self, x: Array, ask: Ask, *, last: bool) -> Finding:
        """`last` says that the run ends here in any case, so no effort is spared."""
        answer = ask("slope", x)
        if not np.isfinite(answer).all():
            return Finding()
        gradient, allowed = answer[1 : 1 + len(x)], self._allowed(answer[0], answer[1 + len(x) :])
        if self._may_separate and _separates(ask("margins", x)):
            return _SEPARATED
        if allowed == math.inf or (self._mu and self._by_the_penalty(x, answer, allowed, ask)):
            return _CONVERGED
        if len(x) > WIDEST:
            return Finding() if self._mu else _UNBOUNDED
        # An earlier Hessian is good enough to tell that the run still has far to go.
        if self._latest and not last and self._latest.newton(gradient)[1] > 100 * allowed:
            return Finding()
        return self._by_the_hessian(x, gradient, allowed, ask)

    def _allowed(self, loss: float, rest: Array) -> float:
        """The largest f − f* that passes."""
        if self.shape.linear is not None:
            is_exact = loss <= _EXACT_FIT * rest[0] + 1e-28 * self.first_loss
            return math.inf if is_exact and not self._has_classes else TOLERANCE * loss
        # A constant that is added to the loss must not loosen the test.
        fall = max(self.first_loss - loss, 0)
        return TOLERANCE * min(abs(loss), fall) + _EXACT_FIT * fall + 1e-15 * abs(loss)

    @property
    def _mu(self) -> float:
        """The curvature that is known in advance, along all but a free intercept."""
        shape = self.shape
        if shape.linear is None:
            return shape.convexity.mu
        return 2 * shape.penalty.strength if shape.penalty.convex else 0.0

    def _by_the_penalty(self, x: Array, answer: Array, allowed: float, ask: Ask) -> bool:
        """f − f* ≤ ‖∇f‖²/2μ, once a free intercept is at its best place.

        If moving it there gains q, the other weights' gradient changes by at most √(2q·T), where T
        is the trace of the Hessian. Where that is too rough, the intercept is really moved.
        """
        linear, d = self.shape.linear, len(x)
        if linear is None or not linear.penalty.free_every:
            return bool(answer[1 : 1 + d] @ answer[1 : 1 + d] <= 2 * self._mu * allowed)
        loss, moved = answer[0], x.reshape(linear.outputs, -1).copy()
        for may_move in (True, False):
            gradient = answer[1 : 1 + d].reshape(moved.shape)
            corner = answer[3 + d :].reshape(linear.outputs, -1)
            step, gain = _Curvature(corner).newton(gradient[:, -1])
            room = math.sqrt(2 * self._mu * max(allowed - gain - (loss - answer[0]), 0))
            slope, is_far = np.linalg.norm(gradient[:, :-1]), abs(step).max() > _TRUSTED_MOVE / 2
            if not slope < room or (is_far and self._has_classes):
                break
            if slope + math.sqrt(2 * gain * answer[2 + d]) <= room:
                return True
            moved[:, -1] += step
            if not (may_move and np.isfinite(answer := ask("slope", moved.ravel())).all()):
                break
        return False

    def _by_the_hessian(self, x: Array, gradient: Array, allowed: float, ask: Ask) -> Finding:
        """Newton's decrement, where the curvature holds for the whole of Newton's step."""
        if not (curvature := self._measured(x, ask)):
            return Finding()
        step, gain = curvature.newton(gradient)
        if gain > allowed or curvature.is_saddle:
            return Finding()
        if self.shape.linear is None:  # The slope must turn, as it does not on the way to infinity.
            further = ask("slope", x + 4 * step)[1 : 1 + len(x)]
            return _CONVERGED if further @ step >= 0 or gain <= 1e-9 * allowed else Finding()
        is_resolved = curvature.hidden_gain(gradient) <= allowed
        if not self._has_classes:
            return _CONVERGED if is_resolved else Finding()
        # Rows that are certain add no curvature, so weights that only they hold look flat.
        escapes = [step, curvature.flat_part(x)] if self._may_separate else [step]
        moves = [ask("margins", direction) for direction in escapes]
        if is_resolved and not any(far for _, _, far in moves):
            return _CONVERGED
        return self._separation(x, curvature, step, ask) if self._may_separate else Finding()

    def _separation(self, x: Array, curvature: _Curvature, step: Array, ask: Ask) -> Finding:
        """A few Newton steps settle all weights but those that have no optimum."""
        for _ in range(4):
            moves = [ask("margins", direction) for direction in (step, curvature.flat_part(x))]
            if any(move[2] and _separates(move) for move in moves):
                return _SEPARATED
            x = x + step
            if not (later := self._measured(x, ask)):
                break
            curvature, step = later, later.newton(ask("slope", x)[1 : 1 + len(x)])[0]
        return Finding()

    def _measured(self, x: Array, ask: Ask) -> _Curvature | None:
        hessian = np.zeros((len(x), len(x)))
        hessian[np.triu_indices(len(x))] = ask("hessian", x)
        if not np.isfinite(hessian).all():
            return None
        self._latest = _Curvature(hessian + np.triu(hessian, 1).T)
        return self._latest


def _separates(margins: Array) -> bool:
    """Whether some rows gain along a direction, and none loses."""
    gained, lost, _ = margins
    return bool(lost < 1e-12 * gained)
