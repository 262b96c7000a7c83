"""The default for linear models: self-scaling BFGS on gradients that are compressed both ways.

Each iteration tries one point. Clients send how their gradient differs from that at the best point
so far, and the server broadcasts how the mean does. From that every party makes the same update of
the metric and takes the same step, so the model itself is never sent.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from thinwire.arrays import Array, State
from thinwire.compressors.base import Codec, Codecs, Message
from thinwire.compressors.quantisers import FLOAT32, BFloat16
from thinwire.errors import InputError, whole_number
from thinwire.methods.exchange import Direct, Downlink
from thinwire.methods.in_metric import (
    Auto,
    InMetric,
    RootLossReport,
    compressors,
    heading_of,
    with_slope,
)
from thinwire.methods.judge import ACCEPTED, FEW, FINE, MEMORY, Judge
from thinwire.methods.method import Method
from thinwire.methods.metric import Metric, dot
from thinwire.methods.optimizers import Optimizer
from thinwire.methods.plan import Plan, Round
from thinwire.methods.preconditioners import Preconditioner
from thinwire.methods.self_tuning import Adaptive, check_has_loss, unmet_needs
from thinwire.methods.shifts import Diana
from thinwire.methods.whitening import cheapest_for
from thinwire.problems.base import LinearModel, Shape
from thinwire.problems.evidence import TOLERANCE

_MOST_GROWTH = 1e3
"""The most by which one step can scale H up."""
_VERDICT = BFloat16()


@dataclass(frozen=True)
class NoDownlink(Downlink):
    """Every party takes the step itself."""

    @property
    def announces(self) -> bool:
        return False


@dataclass(frozen=True)
class QuasiNewton(Optimizer):
    """BFGS that scales H up whenever a step was too short (Al-Baali 1998), in limited memory.

    The server judges each point by its loss. A worse point still gives a curvature pair, and the
    next step is shorter.
    """

    pairs: int | None = None
    """After so many it forgets them. By default 100, or down to 20 for a large model."""
    fine: bool = False
    """Whether to send 8 bits from the start."""
    preconditioned: bool = True
    name = "quasi-newton"
    reports = (RootLossReport(),)
    step_rule = "adaptive"
    judged_by = ()

    def __post_init__(self) -> None:
        if self.pairs is not None:
            whole_number("The number of pairs", self.pairs, most=1000)

    def hyperparameters(self) -> Mapping[str, float]:
        return {}

    def fitted(self, method: Method, given: Collection[str]) -> Method:
        """It brings its own exchange rule and precision. Given others, `adaptive` stands in."""
        is_exact = method.compressor.lossless and method.downlink.compressor.lossless
        is_open = method.given.get("name") == "default" and not method.given.keys() & {
            "compressor",
            "downlink",
        }
        is_own = (is_exact or is_open) and type(method.exchange) in (Direct, Diana)
        if is_own and not given and not unmet_needs(replace(method, participation=None), given):
            compressor = method.compressor if is_exact else Auto()
            downlink = NoDownlink(compressor)
            return replace(method, exchange=InMetric(), compressor=compressor, downlink=downlink)
        if changed := [name for name in self.options() if self.is_notable(name)]:
            raise InputError(f"{changed[0]} is for {self}, which cannot run with these options.")
        note = f"the adaptive server step replaced {self}, which chooses its own compression"
        adaptive = Adaptive()
        return adaptive.fitted(replace(method, server=adaptive, notes=(note,)), given, str(self))

    def preconditioner(self, shape: Shape) -> Preconditioner:
        check_has_loss(self, shape)
        return self._preconditioner(shape.linear)

    def restart(self, state: State) -> None:
        for array in state.values():
            array[...] = 0

    def server_state(self, plan: Plan) -> dict[str, int]:
        numbers = dict.fromkeys([*MEMORY, "due", "checked"], 1)
        return numbers | {"change": plan.dimension, "verdict": 4}

    def shared_state(self, plan: Plan) -> dict[str, int]:
        """`gradient`, at the `best` point, and the `step` from there are in the metric."""
        d = plan.dimension
        pairs = self.pairs or min(max(2**21 // d, 20), 100)
        vectors = dict.fromkeys(["best", "gradient", "step"], d)
        return vectors | dict.fromkeys(["accepted", "fine", "few"], 1) | Metric.state(d, pairs)

    def advance(self, state: State, x: Array, g: Array, round: Round) -> Array:
        """Judge the point that was tried. x is the best point."""
        if not round.is_last_turn:
            return x
        judge = Judge({name: state[name].item() for name in MEMORY}, g, round)
        verdict = judge.verdict(fine=self.fine)
        for name, value in judge.memory.items():
            state[name][...] = value
        state["change"][0, 0], state["verdict"][0, 0] = judge.change, verdict
        # A check that fails is repeated only when much has been gained since.
        has_gained = judge.left < (state["checked"].item() or math.inf) / 30
        due = has_gained and _looks_done(judge, self._preconditioner(round.plan.linear), round)
        state["due"][...] = due
        if due:
            state["checked"][...] = judge.left
        return round.shared["copy"].copy() if int(verdict.flags) & ACCEPTED else x

    def broadcasts(self, round: Round) -> Codecs:
        draws, d = round.shared_draws("downlink"), round.plan.dimension
        change = Codec(compressors(round)[1], d, draws)
        return Codecs(change=change, verdict=Codec(_VERDICT, 4, draws))

    def announce(self, state: State, round: Round) -> Message:
        codecs = self.broadcasts(round)
        across = with_slope(state["change"], 0, heading_of(round.shared))
        return Message(
            change=codecs["change"].encode(across),
            verdict=codecs["verdict"].encode(state["verdict"]),
        )

    def receive(self, sent: Message, round: Round) -> None:
        """Update the metric, and take the next step."""
        shared, metric = round.shared, Metric(round.shared)
        slope, curvature, length, flags = sent["verdict"].decode().ravel().tolist()
        step, gradient, heading = shared["step"][0, 0], shared["gradient"][0, 0], heading_of(shared)
        across = sent["change"].decode()[0, 0]
        across -= dot(across, heading) * heading
        if int(flags) & ACCEPTED:
            shared["best"] = shared["copy"].copy()
            gradient = gradient + across + (slope - dot(gradient, heading)) * heading
        elif curvature:  # The slope at the best point is now known exactly.
            back = curvature * math.sqrt(dot(step, step))
            gradient = gradient + (slope - back - dot(gradient, heading)) * heading
        if curvature and heading.any():
            gradient = _learn(metric, step, across + curvature * step, gradient, curvature)
        elif curvature:
            metric.rescale(factor := 1 / math.sqrt(curvature))
            gradient = factor * gradient
        shared["gradient"][0, 0], shared["step"][0, 0] = gradient, -length * gradient
        shared["copy"] = shared["best"] + metric.move(shared["step"])
        for name, flag in [("accepted", ACCEPTED), ("fine", FINE), ("few", FEW)]:
            shared[name][...] = int(flags) & flag

    def standing(self, state: State) -> dict[str, Array]:
        return {"loss": state["least"].ravel()} if state["count"].all() else {}

    def endings(
        self, state: State, now: Mapping[str, Array], first: Mapping[str, float]
    ) -> dict[str, Array]:
        due, idle = (state[name].ravel() > 0 for name in ("due", "idle"))
        return {"diverged": ~np.isfinite(now["loss"]), "converged": due, "stalled": idle}

    def _preconditioner(self, linear: LinearModel | None) -> Preconditioner:
        return cheapest_for(linear) if linear and self.preconditioned else Preconditioner()


def for_rows(method: Method, linear: LinearModel | None, rows: int) -> Method:
    """A fitted method, with more bits if there are fewer rows than columns.

    Plain gradients stay in the span of the rows. Only the penalty removes what compression or a
    preconditioner adds outside it, and next to no penalty would take hundreds of rounds.
    """
    server = method.server
    is_open = isinstance(server, QuasiNewton) and isinstance(method.compressor, Auto)
    if not (is_open and linear and rows < linear.width):
        return method
    if 2 * rows * linear.penalty.strength >= 1e-2:
        return replace(method, server=server.with_option("fine", True))
    return replace(
        method,
        server=server.with_option("preconditioned", False),
        preconditioner=Preconditioner(),
        compressor=FLOAT32,
        downlink=NoDownlink(),
        notes=("sent float32, as there are fewer rows than columns and next to no penalty",),
    )


def _looks_done(judge: Judge, preconditioner: Preconditioner, round: Round) -> bool:
    """Whether a check is likely to pass. With a penalty, one that needs no Hessian."""
    linear, loss, first = round.plan.linear, abs(judge.loss), abs(judge.memory["first"])
    allowed = TOLERANCE * (loss + 1e-16 * first)  # An exact fit has no loss to compare with.
    if linear is None or not (linear.penalty.strength and linear.penalty.convex):
        may_be_separated = linear is not None and linear.loss.has_classes and loss < 1e-3 * first
        return may_be_separated or judge.left <= allowed / 100
    if judge.left > allowed / 10:
        return False
    in_z = Metric(round.shared).unwhiten(judge.g)
    gradient = preconditioner.model_gradient(in_z, round.shared)
    bound = gradient @ gradient / (4 * linear.penalty.strength)
    return bool(bound <= allowed / 4 or judge.left <= 1e-6 * allowed)


def _learn(metric: Metric, step: Array, change: Array, gradient: Array, curvature: float) -> Array:
    """Rescale the metric and add a pair. Returns `gradient` in the new coordinates."""
    if metric.is_full:
        step = metric.move(step)
        change, gradient = metric.unwhiten(change), metric.unwhiten(gradient)
        factor = math.sqrt(math.sqrt(dot(step, step) / dot(change, change)))
        metric.forget(factor)
    else:
        # BFGS soon corrects an H that is too large, and only slowly one that is too small.
        growth = 1 / (curvature if curvature < 1 else math.sqrt(math.sqrt(curvature)))
        factor = math.sqrt(min(growth, _MOST_GROWTH))
        metric.rescale(factor)
    return metric.learn(step / factor, change * factor, gradient * factor)
