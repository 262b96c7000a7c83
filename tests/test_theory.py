"""Certificates against real runs, and what is never certified."""

from dataclasses import dataclass, replace

import numpy as np
import plain
import pytest
import toys
from numpy.testing import assert_allclose

import thinwire as tw
from thinwire.methods.catalogue import CATALOGUE
from thinwire.methods.estimators import Sampled
from thinwire.theory.constants import measure

UNCERTIFIED = {"default", "diana-rr-1s", "fedavg", "fedpaq", "fedcom", "scaffold"}
CONVEX_ONLY = {name for name in CATALOGUE if "rr" in name or "nastya" in name}


def build(name, **options):
    compressor = None if CATALOGUE[name].compressor == "none" else "rand-k:50%"
    return tw.method(name, **{"compressor": compressor, "batch": "50%"} | options)


def wavy():
    """x² + 3 sin²x in two coordinates, which is PL but not convex, plus tilts that cancel."""
    return tw.FiniteSum(
        lambda x, tilts: np.sum(x**2 + 3 * np.sin(x) ** 2 + x * tilts.mean(axis=0)),
        lambda x, tilts: 2 * x + 3 * np.sin(2 * x) + tilts.mean(axis=0),
        [[[0.1, 0.1], [0.3, -0.2]], [[-0.3, 0.2], [-0.1, -0.1]]],
        start=[2.5, -1.0],
        smoothness=8,
        mu=1 / 32,
        minimiser=[0, 0],
        lower_bound=-0.04,
    )


PROBLEMS = {
    "convex": lambda: toys.problem(l2=0.5),
    "uniform": lambda: toys.problem("squares", l2=0.5, weights="uniform"),
    "pl": wavy,
    "nonconvex": lambda: toys.problem(nonconvex=0.1),
}


def assert_under_the_bound(problem, method, epochs=150, seeds=4):
    found = tw.certify(problem, method)
    assert found, found.reason
    gap = found.metric == "gap"
    if gap:
        runs = tw.sweep(problem, method, step="theory", epochs=epochs, seeds=seeds, gap=True).runs
        errors = np.mean([run.trace["gap"] for run in runs], axis=0)
        bounds = found.bound(runs[0].trace["rounds"])
        last = slice(-1, None) if str(method.schedule) == "theory" else slice(None)
        assert (errors <= bounds * (1 + 1e-9) + 1e-13)[last].all()
        assert errors[-1] < errors[0]
    else:
        run = {"step": "theory", "rounds": epochs, "iterate": "drawn"}
        norms = [tw.run(problem, method, **run, seed=seed).grad_norm for seed in range(2 * seeds)]
        assert np.sqrt(np.mean(np.square(norms))) <= found.bound(epochs) < np.inf


@pytest.mark.parametrize("kind", ["convex", "pl", "nonconvex"])
@pytest.mark.parametrize("name", CATALOGUE)
def test_the_mean_error_stays_under_the_bound(name, kind):
    problem, method = PROBLEMS[kind](), build(name)
    unbounded_variance = (name, kind) == ("ef21-sgd", "pl")
    if name in UNCERTIFIED or unbounded_variance or (name in CONVEX_ONLY and kind != "convex"):
        found = tw.certify(problem, method)
        assert (found.certified, found.step, bool(found.reason)) == (False, None, True)
    else:
        assert_under_the_bound(problem, method, 50 if kind == "pl" else 150)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("q-nastya-pp", {"participation": 2}),
        ("diana-nastya-pp", {"participation": 2}),
        ("dc-sgd", {"schedule": "theory"}),
        ("diana-sgd", {"sampling": "importance", "noise": 0.1}),
        ("diana-saga", {"sampling": "without-replacement"}),
        ("ef21", {"compressor": "top-k:2"}),
        ("q-rr", {"batch": 2}),
    ],
)
def test_so_it_does_with_other_options(name, options):
    assert_under_the_bound(PROBLEMS["uniform"](), build(name, **options))


@pytest.mark.parametrize("name", ["diana-gd", "diana-saga", "dc-gd", "diana-rr", "diana-nastya"])
def test_the_certified_rounds_reach_the_target_in_the_certified_bytes(name):
    problem, method = toys.problem(l2=1.0), build(name)
    found = tw.certify(problem, method, target=3e-3)
    steps = {"step": found.step, "local_step": found.local_step}
    runs = tw.sweep(problem, method, **steps, rounds=found.rounds, seeds=3, gap=True).runs
    assert np.mean([run.gap for run in runs]) <= 3e-3 < runs[0].trace["gap"][0]
    assert (runs[0].bytes_up, runs[0].bytes_down) == (found.bytes_up, found.bytes_down)


def test_constants_match_plain_numpy():
    problem = toys.problem("softmax", "sparse")
    f, c = plain.Objective("softmax", toys.clients("softmax"), l2=0.05), measure(problem)
    for m, n in enumerate(toys.SIZES):
        rows = np.array([f.row_gradient(m, j, problem.optimum.x) for j in range(n)])
        assert c.heterogeneity[m] == pytest.approx(rows.mean(axis=0) @ rows.mean(axis=0))
        assert c.variance[m] == pytest.approx(rows.var(axis=0).sum())
        assert c.start_gradient[m] == pytest.approx(sum(f.client_gradient(m, np.zeros(33)) ** 2))
    assert (c.mu, c.start_gap) == pytest.approx((0.1, np.log(3) - problem.optimum.loss))


def test_least_squares_is_pl_along_the_directions_that_it_sees():
    rows = ([[2.0, 0, 0], [0, 1, 0]], [1, 1])
    assert_allclose(tw.LeastSquares([rows], l2=0).convexity, (0.5, False, 0))
    assert_allclose(tw.LeastSquares([(np.diag([2.0, 1]), [1, 1])], l2=1).convexity, (2.5, True, 2))


def test_the_printed_theorem_5_lacks_a_condition():
    # DIANA-GD on ½‖x − c_m‖²: as printed, the step 0.368 would reach 1e-6 in 39 rounds.
    centres = np.tile([[1.0], [-1.0]], (500, 10)) / np.sqrt(10) + 1 / np.sqrt(10)
    problem = tw.LeastSquares([(np.sqrt(10) * np.eye(10), np.sqrt(10) * c) for c in centres], l2=0)
    method = tw.method("diana-gd", compressor="rand-k:1")
    assert tw.run(problem, method, step=0.368, rounds=39, gap=True).gap > 1e-5
    found = tw.certify(problem, method, target=1e-6)
    assert (found.step, found.rounds) == (pytest.approx(0.0249, abs=1e-4), 554)
    assert tw.run(problem, method, step=found.step, rounds=554, gap=True).gap < 1e-6


@pytest.mark.parametrize(
    ("name", "options", "numbers", "reason"),
    [
        ("diana-gd", {}, {"momentum": 0.5}, "momentum"),
        ("diana-gd", {"server": "adam"}, {}, "adam"),
        ("diana-gd", {"downlink": "natural"}, {}, "downlink"),
        ("diana-gd", {"compressor": "rotated:2"}, {}, "nearly unbiased"),
        ("ef21", {"compressor": "bfloat16"}, {}, "nearly unbiased"),
        ("diana-gd", {"schedule": "cosine"}, {}, "cosine"),
        ("diana-gd", {"participation": 2}, {}, "partial participation"),
        ("diana-gd", {}, {"alpha": 1}, "alpha must be below"),
        ("diana-gd", {}, {"step": 5}, "above the certified"),
        ("diana-rr", {}, {"alpha": 0.6}, "alpha must be at most"),
        ("diana-rr", {"batch": 2}, {}, "every batch"),
        ("diana-rr", {"noise": 1}, {}, "covers"),
        ("q-rr", {"schedule": "theory"}, {}, "decreasing"),
        ("q-nastya", {"local_epochs": 2}, {}, "one reshuffled epoch"),
        ("q-nastya", {}, {"local_step": 1}, "local step is above"),
        ("q-nastya-pp", {"participation": 2}, {}, "uniform weights"),
        ("diana-nastya", {"participation": 2}, {}, "diana-nastya-pp"),
        ("saga", {"sampling": "importance"}, {}, "uniform batches"),
        ("sgd", {"estimator": type("Mine", (Sampled,), {})}, {}, "Mine estimator declares no"),
    ],
)
def test_what_is_not_proved_is_not_certified(name, options, numbers, reason):
    found = tw.certify(toys.problem(), build(name, **options), **numbers)
    assert not found
    assert reason in found.reason


def test_theory_steps_in_runs_and_sweeps():
    problem, method = toys.problem(), build("q-nastya")
    found = tw.certify(problem, method)
    runs = tw.sweep(problem, method, step="2^0..2^1*theory", local_step="theory,0.5", rounds=1).runs
    steps = [(k * found.step, local) for k in (1, 2) for local in (found.local_step, 0.5)]
    assert [(run.step, run.local_step) for run in runs] == steps
    assert "uncertified" in tw.run(problem, "fedcom", step="4*theory", rounds=1).step_rule
    with pytest.raises(tw.InputError, match="smoothness L is not known"):
        tw.run(toys.squares_as_functions(), "gd", step="theory")


def test_the_theory_schedule_worked_by_hand():
    # μ = 1 and η = ½, so of six steps the last two shrink to 2η/2.5 and 2η/3.
    problem, method = tw.LeastSquares([([[1.0]], [1.0])], l2=0), tw.method("gd", schedule="theory")
    assert tw.run(problem, method, step=0.5, rounds=6).x == pytest.approx(1 - 0.5**4 * 0.6 * 2 / 3)


def test_the_drawn_iterate_has_theorem_1s_distribution():
    problem, method = toys.problem(nonconvex=0.1), build("dc-gd")
    found = tw.certify(problem, method)
    chances = (1 + problem.L * found.step**2 * found.terms["A_hat"]) ** -np.arange(3.0)
    run = {"step": found.step, "rounds": 3, "iterate": "drawn"}
    drawn = [tw.run(problem, method, **run, seed=seed).rounds for seed in range(200)]
    assert_allclose(np.bincount(drawn) / 200, chances / chances.sum(), atol=0.08)


@pytest.mark.parametrize("exchange", ["direct", "diana"])
@pytest.mark.parametrize(
    "options",
    [
        {"estimator": "full"},
        {"estimator": "sampled", "sampling": "without-replacement", "noise": 0.2},
        {"estimator": "sampled", "sampling": "importance"},
        {"estimator": "l-svrg"},
        {"estimator": "saga"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_audit_passes_the_built_in_parts(exchange, options):
    method = tw.method(exchange=exchange, compressor="rand-k:3", batch=2, **options)
    report = tw.audit(toys.problem(nonconvex=0.1), method, rounds=40, trials=60)
    assert report, str(report)


@pytest.mark.parametrize("name", ["dc-sgd", "diana-gd"])
def test_the_audit_fails_an_understated_omega(name):
    def coin(variance):
        encode, decode = (
            lambda x, rng: x.tobytes(),
            lambda b, d, rng: np.frombuffer(b) * rng.choice([0, 2]),
        )
        return tw.custom_compressor(encode, decode, nbytes=lambda d: 8 * d, variance=variance)

    audit = {"rounds": 3, "trials": 300}
    assert tw.audit(toys.problem(), tw.method(name, compressor=coin(1.0)), **audit)
    report = tw.audit(toys.problem(), tw.method(name, compressor=coin(0.3)), **audit)
    assert "compressor's variance: FAILS in round" in str(report)


@dataclass(frozen=True)
class Jittery(tw.Estimator):
    declared: float = 11.0
    gain: float = 1.0

    def gradient(self, state, cohort, x, round):
        return self.gain * cohort.everything(round).gradient(x) + round.draws("mine").normals(11)

    def constants(self, problem, step):
        return tw.EstimatorConstants(C=self.declared)


def test_an_estimator_that_declares_constants_is_certified_and_audited():
    problem, mine = toys.problem(), Jittery()
    found = tw.certify(problem, tw.method(estimator=mine))
    assert found.floor == tw.certify(problem, tw.method("diana-gd", noise=1)).floor
    for estimator, fault in [
        (mine, None),
        (replace(mine, declared=9), "estimator's E‖g_m‖²"),
        (replace(mine, gain=-2, declared=99), "estimator's bias²"),
    ]:
        report = tw.audit(problem, tw.method(estimator=estimator), rounds=2)
        assert fault in {finding.inequality for finding in report.faults} if fault else report


def test_the_command_lists_all_methods_and_takes_constants_alone(cli):
    table = cli("theory iris --target 1e-3").out
    assert table.index("diana-saga") < table.index("Uncertified") < table.index("fedcom")
    constants = "theory --constants clients=1,dimension=9,L=2,mu=0.5,start_gap=1 --method gd"
    found = cli(constants, "--target 0.01 --json").json
    assert (found["step"], found["rounds"], found["bytes_up"]) == (0.5, 22, 22 * 36)
    assert "above the certified" in cli(constants, "--step 2*theory").out
    assert "Rule of thumb" in cli("theory iris --method fedpaq --penalise-intercept").out
    assert "Did you mean 'mu'" in cli("theory --constants clients=1,muu=2").err


@pytest.mark.parametrize("name", ["rr", "diana-rr"])
def test_unequal_batches_do_not_average_out_over_clients(name):
    clients = [(np.ones((n, 1)), np.full(n, y)) for n, y in [(101, 1.0), (100, -1.0)]] * 100
    method = tw.method(name, batch="10%", compressor="float64")
    problem = tw.LeastSquares(clients, l2=1)
    result = tw.run(problem, method, step="theory", epochs=50, gap=True)
    assert 1e-7 < result.gap <= tw.certify(problem, method).bound(result.rounds)


@pytest.mark.parametrize("name", ["saga", "l-svrg", "rr", "diana-nastya", "sgd"])
def test_what_depends_on_the_rows_is_not_certified_without_them(name):
    known = {"clients": 4, "dimension": 20, "Lmax": 2, "mu": 0.1, "mu_row": 0.1, "convex": True}
    method = tw.method(name, batch="10%")
    assert "needs rows" in tw.certify(tw.Constants(**known), method).reason
    assert tw.certify(tw.Constants(**known, rows=50), method)


@pytest.mark.parametrize(
    ("build_it", "cause"),
    [
        (lambda: tw.Constants(clients=1, dimension=1, L=3, Lmax=2), "L cannot exceed"),
        (lambda: toys.squares_as_functions(smoothness=99, lower_bound=50), "lower bound 50"),
        (lambda: toys.squares_as_functions(smoothness=99, minimiser=np.ones(11)), "minimiser"),
    ],
)
def test_contradictory_constants_are_refused(build_it, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.certify(build_it(), "gd")


@pytest.mark.parametrize(
    "declared",
    [
        (0, 1),
        *(tw.EstimatorConstants(**k) for k in [{"C": -1}, {"rho": 2}, {"B": 0}, {"A": [1] * 9}]),
    ],
)
def test_impossible_declarations_are_refused(declared):
    class Declaring(Sampled):
        def constants(self, c, step):
            return declared

    with pytest.raises(tw.InputError, match=r"Declaring\.constants"):
        tw.certify(toys.problem(), tw.method(estimator=Declaring(), compressor="none"))


def test_the_step_rule_says_which_step_was_given():
    result = tw.run(toys.problem(), build("q-nastya"), step="theory", local_step=9.0, epochs=1)
    assert result.step_rule == "theory, local step given"


def test_the_drawn_iterate_takes_the_step_of_its_own_theorem():
    problem, method = toys.problem(l2=0.5), build("diana")
    result = tw.run(problem, method, step="theory", iterate="drawn", rounds=9)
    assert result.step == tw.certify(problem, method, mode="nonconvex").step
