"""Optimizers that need no step size: they steer by the loss, which the clients report."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from thinwire.arrays import Array, State
from thinwire.errors import InputError, whole_number
from thinwire.methods.exchange import LossReport
from thinwire.methods.method import Method
from thinwire.methods.optimizers import Constant, Descent, Optimizer
from thinwire.methods.plan import Plan, Round
from thinwire.methods.preconditioners import ColumnScaling, Preconditioner
from thinwire.problems.base import Shape

TOLERANCE = 1e-6
"""A run is worth examining once the loss stays within this share of itself, or of its fall."""
_NO_NUMBERS = "no step and no momentum to be given"


def unmet_needs(method: Method, given: Collection[str]) -> list[str]:
    """What stands in the way of steering by the loss."""
    unmet = {
        _NO_NUMBERS: "step" in given or "momentum" in given,
        "full gradients": not method.estimator.is_exact,
        "every client in every round": method.participation is not None,
        "no schedule": not isinstance(method.schedule, Constant),
        "no weight decay": method.weight_decay > 0,
    }
    return [need for need, is_unmet in unmet.items() if is_unmet]


def check_has_loss(server: Optimizer, shape: Shape) -> None:
    if shape.is_network:
        raise InputError(f"The {server} server step needs an exact loss, which a network lacks.")


@dataclass(frozen=True)
class SelfTuning(Optimizer):
    """Remembers the best point so far, and watches whether the loss has settled."""

    reports = (LossReport(),)
    step_rule = "adaptive"
    judged_by = ()
    stand_in: ClassVar[Optimizer | None] = None
    """What runs instead when the step is given, or the clients cannot report the whole loss."""
    needs_exact_gradients: ClassVar[bool] = False
    patience: ClassVar[int]
    """The fewest rounds over which the loss must stay put."""

    def hyperparameters(self) -> Mapping[str, float]:
        return {}

    def fitted(self, method: Method, given: Collection[str], asked: str = "") -> Method:
        """`asked` names the server step that this one itself stands in for."""
        needs = unmet_needs(method, given)
        if self.needs_exact_gradients and not method.compressor.lossless:
            needs.append('`compressor="none"`')
        if not needs:
            return method
        words = " and ".join(needs)
        if self.stand_in is None:
            raise InputError(f"The {self} server step needs {words}.")
        note = (
            f"descent with momentum replaced the {asked or self} server step, which needs {words}"
        )
        return replace(method, server=self.stand_in, notes=() if _NO_NUMBERS in needs else (note,))

    def preconditioner(self, shape: Shape) -> Preconditioner:
        check_has_loss(self, shape)
        return Preconditioner() if shape.linear is None else ColumnScaling(shape.linear.width)

    def standing(self, state: State) -> dict[str, Array]:
        return {"step": state["step"].ravel()}

    def endings(
        self, state: State, now: Mapping[str, Array], first: Mapping[str, float]
    ) -> dict[str, Array]:
        """It finds its way back from any finite loss."""
        settled, idle, count = (state[name].ravel() for name in ("settled", "idle", "count"))
        stalled = idle >= np.maximum(count / 2, 8 * self.patience)
        return {"diverged": ~np.isfinite(now["loss"]), "converged": settled > 0, "stalled": stalled}

    def restart(self, state: State) -> None:
        for array in state.values():
            array[...] = 0

    def server_state(self, plan: Plan) -> dict[str, int]:
        numbers = ["count", "step", "first", "least", "low", "high", "settled", "idle"]
        return {"best": plan.dimension} | dict.fromkeys(numbers, 1)

    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        y, loss = round.shared["copy"], round.reports["loss"]
        count = int(state["count"][0, 0, 0])
        if not count:
            for name in ("first", "least", "low", "high"):
                state[name] = loss.copy()
            # A small share of the way that would bring a straight line down to zero.
            slope = np.sqrt(_dot(g, g))
            way = np.where(loss, _ratio(0.03 * abs(loss), slope), 0.03)
            if round.plan.linear is None or x.any():  # The optimum may be close, at any loss.
                way = np.minimum(way, np.sqrt(_dot(x, x)).clip(1))
            state["step"] = _ratio(way, slope, otherwise=1)
        # The first loss of a client that has restarted is rounded, and may have been too low.
        is_repeat = (y == state["best"]).all(axis=2, keepdims=True)
        state["least"] = np.where(is_repeat, loss, state["least"])
        moved = self._move(state, x, y, g, loss, first=not count)
        state["best"] = np.where(loss <= state["least"], y, state["best"])
        gained = loss < state["least"] - 1e-14 * abs(loss)
        state["idle"] = np.where(gained, 0, state["idle"] + 1)
        state["least"] = np.fmin(state["least"], loss)
        self._watch(state, loss, count + 1)
        return moved

    @abstractmethod
    def _move(
        self, state: State, x: Array, y: Array, g: Array, loss: Array, *, first: bool
    ) -> Array: ...

    def _watch(self, state: State, loss: Array, count: int) -> None:
        state["count"] = state["count"] + 1
        state["low"], state["high"] = (
            np.minimum(state["low"], loss),
            np.maximum(state["high"], loss),
        )
        if count % max(self.patience, 1 << count.bit_length() >> 4):
            state["settled"] = np.zeros_like(loss)
            return
        fall = state["first"] - state["least"]
        scale = np.minimum(abs(loss), fall) + 1e-4 * fall + 1e-6 * abs(loss)
        state["settled"] = 1.0 * (state["high"] - state["low"] <= TOLERANCE * scale)
        state["low"], state["high"] = loss.copy(), loss.copy()


@dataclass(frozen=True)
class Adaptive(SelfTuning):
    """Nesterov's method, with a step that follows the angle between successive estimates.

    The step grows while they agree and shrinks when they zigzag, be it from curvature or from
    compression. The momentum is (t − 1)/(t + 2), and each rise of the loss halves t, after
    O'Donoghue & Candès 2015. A loss above the first sends the run back to its best point.
    """

    stand_in = Descent(0.9)
    patience = 16
    name = "adaptive"

    def server_state(self, plan: Plan) -> dict[str, int]:
        vectors = dict.fromkeys(["velocity", "heading"], plan.dimension)
        numbers = dict.fromkeys(["t", "momentum", "last", "cruising"], 1)
        return super().server_state(plan) | vectors | numbers

    def standing(self, state: State) -> dict[str, Array]:
        return super().standing(state) | {"momentum": state["momentum"].ravel()}

    def _move(
        self, state: State, x: Array, y: Array, g: Array, loss: Array, *, first: bool
    ) -> Array:
        heading = g * _ratio(1.0, np.sqrt(_dot(g, g)))
        cosine = np.full_like(loss, 0.2) if first else _dot(heading, state["heading"])
        rose = (loss > state["last"]) & (state["t"] > 2)
        kept = loss <= state["first"] + TOLERANCE * abs(state["first"])
        cruising = kept & ((state["cruising"] > 0) | rose | (cosine <= 0))
        change = np.exp(np.where(cruising, 0.2, 0.5) * (cosine - 0.2)) * np.where(rose, 0.8, 1)
        memory = np.where(rose, 0.5, 1) * kept

        step, t = state["step"] * np.where(kept, change, 0.25), memory * state["t"] + 1
        beta = (t - 1) / (t + 2)
        descent = kept * step * g
        velocity = beta * memory * state["velocity"] + descent
        state.update(step=step, t=t, momentum=beta, velocity=velocity, heading=heading)
        state.update(last=loss.copy(), cruising=1.0 * cruising)
        return np.where(kept, x, state["best"]) - descent - beta * velocity


@dataclass(frozen=True)
class Lbfgs(SelfTuning):
    """L-BFGS (Liu & Nocedal 1989), for when rounds cost more than bytes.

    Every round tries one point. If it is no better than the best, the next is closer to that.
    """

    pairs: int = 20
    needs_exact_gradients = True
    patience = 4
    name = "l-bfgs"

    def __post_init__(self) -> None:
        whole_number("The number of pairs", self.pairs, most=1000)

    def server_state(self, plan: Plan) -> dict[str, int]:
        history = dict.fromkeys(["moves", "changes"], self.pairs * plan.dimension)
        return super().server_state(plan) | history | {"slope": plan.dimension}

    def answer(self, state: State, x: Array) -> Array:
        return np.where(state["count"] > 0, state["best"], x)

    def standing(self, state: State) -> dict[str, Array]:
        least = {"loss": state["least"].ravel()} if state["count"].all() else {}
        return super().standing(state) | least

    def _move(
        self, state: State, x: Array, y: Array, g: Array, loss: Array, *, first: bool
    ) -> Array:
        moves, changes = (state[n].reshape(len(x), self.pairs, -1) for n in ("moves", "changes"))
        move, change = y - state["best"], g - state["slope"]
        better, bend = loss <= state["least"], _dot(move, change)
        learnt = better & (bend > 0) & (not first)
        for lane in np.flatnonzero(learnt):
            for history, newest in ((moves, move), (changes, change)):
                history[lane] = np.concatenate([history[lane, 1:], newest[lane]])
        unlearnt = state["step"] * np.where(better, 4, 0.25)
        state["step"] = np.where(learnt, _ratio(bend, _dot(change, change)), unlearnt)
        state["slope"] = np.where(better, g, state["slope"])

        fall = -_dot(move, state["slope"])  # The next try minimises a parabola through both.
        share = _ratio(fall, 2 * (loss - state["least"] + fall)).clip(0.1, 0.5)
        newton = _inverse_hessian_times(g, moves, changes, state["step"])
        return np.where(better, y - newton, state["best"] + share * move)


def _inverse_hessian_times(g: Array, moves: Array, changes: Array, scale: Array) -> Array:
    """The two-loop recursion. A pair of zeros counts for nothing."""
    pairs = [(moves[:, i, None], changes[:, i, None]) for i in range(moves.shape[1])]
    factors = []
    for move, change in reversed(pairs):
        factors.append(_ratio(_dot(move, g), _dot(move, change)))
        g = g - factors[-1] * change
    g = scale * g
    for move, change in pairs:
        g = g + (factors.pop() - _ratio(_dot(change, g), _dot(move, change))) * move
    return g


def _dot(first: Array, second: Array) -> Array:
    return np.vecdot(first, second)[..., None]


def _ratio(above: Array | float, below: Array, otherwise: float = 0.0) -> Array:
    return np.where(below > 0, above / np.where(below > 0, below, 1), otherwise)
