"""Every catalogue entry goes through the same tests."""

import numpy as np
import plain
import plain_methods
import pytest
import toys
from numpy.testing import assert_allclose, assert_array_equal
from plain_methods import KEPT, LOCAL_STEP, RECIPES, SEED

import thinwire as tw
from thinwire.methods import round as rounds
from thinwire.methods.catalogue import CATALOGUE
from thinwire.methods.cohort import Cohort, Roster
from thinwire.methods.plan import Round

pytestmark = pytest.mark.parametrize("name", CATALOGUE)

STEP = 0.1


def build(name, **options):
    compressor = None if RECIPES[name][1] in ("uncompressed", "scaffold") else f"rand-k:{KEPT}"
    return tw.method(name, compressor=compressor, downlink="none", batch="25%", **options)


def steps(name):
    return {"step": STEP} | ({"local_step": LOCAL_STEP} if "local" in RECIPES[name][0] else {})


def engine_for(name, lanes=2):
    settings = [{"step": STEP / (1 + lane)} for lane in range(lanes)]
    return toys.simulator(toys.problem(), build(name), settings, SEED)


def snapshot(engine):
    return {name: array.copy() for name, array in engine.snapshot().items()}


def assert_same_state(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert_array_equal(first[name], second[name], err_msg=str(name))


@pytest.mark.parametrize(
    ("model", "storage", "options"),
    [
        ("logistic", "ones", {"l2": 0.05}),
        ("logistic", "dense", {"nonconvex": 0.1, "weights": "uniform"}),
        ("softmax", "sparse", {"l2": 0.05}),
        ("squares", "sparse", {"l2": 0.05}),
    ],
)
def test_iterates_match_plain_numpy(name, model, storage, options):
    problem = toys.problem(model, storage, **options)
    objective = plain.Objective(model, toys.clients(model, storage), **options)
    result = tw.run(problem, build(name), **steps(name), rounds=21, seed=SEED)
    expected = plain_methods.iterate(name, objective, STEP, 21)
    assert np.abs(expected).max() > 0.01
    assert_allclose(result.x, expected, rtol=1e-9, atol=1e-12)
    assert result.loss == pytest.approx(objective.loss(expected), rel=1e-9)


def test_partial_participation_and_local_epochs_match_plain_numpy(name):
    if name == "marina":
        with pytest.raises(tw.InputError, match="marina exchange needs every client"):
            build(name, participation=2)
        return
    local = {"local_epochs": 2} if RECIPES[name][0].startswith(("local", "averaged")) else {}
    method = build(name, participation=2, **local)
    result = tw.run(toys.problem(), method, **steps(name), rounds=21, seed=SEED)
    objective = plain.Objective("logistic", toys.clients(), l2=0.05)
    expected = plain_methods.iterate(name, objective, STEP, 21, cohort=2, **local)
    assert_allclose(result.x, expected, rtol=1e-9, atol=1e-12)


def test_plain_functions_give_the_built_in_models_run(name):
    built_in, functions = (
        tw.run(problem, build(name), **steps(name), rounds=9)
        for problem in (toys.problem("squares", l2=0), toys.squares_as_functions())
    )
    assert_allclose(functions.x, built_in.x, rtol=1e-9, atol=1e-12)
    assert_allclose(functions.history["loss"], built_in.history["loss"], rtol=1e-9)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_a_lane_equals_the_same_run_alone(name, storage):
    problem, method = toys.problem("logistic", storage), build(name)
    lanes = tw.sweep(problem, method, step="2^-11..2^-2", rounds=20).runs
    for lane in (lanes[0], lanes[7], lanes[9]):
        alone = tw.run(problem, method, **toys.steps_of(lane), rounds=20)
        assert_allclose(lane.x, alone.x, rtol=1e-9, atol=1e-12)
        assert lane.bytes_total == alone.bytes_total


def test_a_diverging_lane_stops_and_leaves_the_others_alone(name):
    problem, method = toys.problem("squares", "sparse"), build(name)
    low, wild, high = tw.sweep(problem, method, step=[0.01, 1e30, 0.02], epochs=6).runs
    assert (low.status, wild.status, high.status) == ("budget", "diverged", "budget")
    assert wild.rounds < low.rounds
    for lane in (low, high):
        alone = tw.run(problem, method, **toys.steps_of(lane), epochs=6)
        assert_allclose(lane.x, alone.x, rtol=1e-9, atol=1e-12)
        assert_allclose(lane.history, alone.history, rtol=1e-9)


def test_cohorts_of_any_size_give_the_same_run(name, monkeypatch):
    together = tw.sweep(toys.problem(), build(name), step=[0.05, 0.1], rounds=20)
    monkeypatch.setattr(rounds, "COHORT_FLOATS", 50)
    in_pieces = tw.sweep(toys.problem(), build(name), step=[0.05, 0.1], rounds=20)
    for first, second in zip(together.runs, in_pieces.runs, strict=True):
        assert_allclose(first.x, second.x, rtol=1e-9, atol=1e-12)
        assert first.bytes_total == second.bytes_total


def test_the_servers_shift_is_the_mean_of_the_clients(name):
    engine = engine_for(name)
    own, theirs = engine.server.state["exchange"], engine.clients.state["exchange"]
    shifts = [shift for shift in own if shift.startswith("shift")]
    assert bool(shifts) == (RECIPES[name][1] in ("diana", "diana per batch", "ef21", "scaffold"))
    for _ in range(20):
        engine.run_round()
        for shift in shifts:
            assert_allclose(own[shift][:, 0], engine.plan.weights @ theirs[shift], atol=1e-14)
    assert all(own[shift].any() for shift in shifts)


def test_a_discarded_proposal_changes_nothing(name, monkeypatch):
    engine = engine_for(name)
    for _ in range(10):
        before = snapshot(engine)
        with monkeypatch.context() as patch:
            for part in (engine.method.estimator, engine.method.exchange):
                patch.setattr(type(part), "commit", lambda *_: None)
            assert list(engine.clients.replies(engine.next_round()))
        assert_same_state(snapshot(engine), before)
        engine.run_round()


def test_ends_that_share_only_bytes_match_the_simulator(name):
    engine, ours, theirs = (engine_for(name, lanes=1) for _ in range(3))
    server, parts, bytes_up, bytes_down = ours.server, ours.method.parts, 0, 0
    for number in range(20):
        round = Round(ours.plan, number, np.arange(4), ours.shared)
        at_clients = Round(ours.plan, number, np.arange(4), theirs.shared)
        for client in np.arange(4)[:, None]:
            cohort = Cohort(Roster(theirs.problem), client)
            wire = theirs.clients.reply(cohort, at_clients.of(client))[0].pack().tobytes()
            server.collect(server.expects(round.of(client)).unpack(wire), round)
            bytes_up += len(wire)
        server.advance(server.aggregate(round), round)
        wire = server.announce(round).pack().tobytes()
        for end in (round, at_clients):
            codecs = rounds.broadcast_codecs(ours.method.announcers(end), end)
            rounds.receive(parts, codecs.unpack(wire), end)
        bytes_down += 4 * len(wire)
        engine.run_round()
    assert_allclose(ours.model(), engine.model(), rtol=1e-9, atol=1e-12)
    assert (bytes_up, bytes_down) == (engine.traffic.up, engine.traffic.down)


def test_a_snapshot_is_the_whole_state(name):
    engine, resumed = engine_for(name), engine_for(name)
    for _ in range(7):
        engine.run_round()
    resumed.restore(snapshot(engine))
    for _ in range(9):
        engine.run_round()
        resumed.run_round()
    assert_same_state(snapshot(resumed), snapshot(engine))
