"""Federations, with and without faults."""

import copy

import numpy as np
import pandas as pd
import pytest
import toys
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from test_tables import houses
from transports import Transport, aggregator, exchange

import thinwire as tw
from thinwire.engines.federation.protocol import FRESH, recall
from thinwire.engines.federation.site import Site
from thinwire.flower.updates import Terms, UpdateServer, respond
from thinwire.methods.catalogue import CATALOGUE
from thinwire.training.federated import federate

ROWS = [(a, (y + (np.arange(len(y)) % 3 == 0)) % 3) for a, y in toys.clients("softmax")]

pytestmark = pytest.mark.usefixtures("no_report")


def assert_same_result(found, expected):
    assert_allclose(found.x, expected.x, rtol=1e-7, atol=1e-9)
    ours, theirs = (run.summary() | {"seconds": 0} for run in (found, expected))
    sites, expected_sites = (pd.DataFrame(own.pop("sites")) for own in (ours, theirs))
    pd.testing.assert_frame_equal(sites, expected_sites)
    for name, value in theirs.items():
        near = pytest.approx(value, rel=1e-6, abs=1e-9) if isinstance(value, float) else value
        assert ours[name] == near, name
    clocks = ["rounds", "epochs", "bytes_up", "bytes_down"]
    assert_allclose(found.history[clocks], expected.history[clocks])
    if found.downlink == "none":  # Otherwise sites measure at their copy, along the way.
        assert_allclose(found.history.loss, expected.history.loss, rtol=1e-6)


@pytest.mark.parametrize("name", sorted(set(CATALOGUE) - {"marina"}))
def test_with_no_faults_it_gives_the_simulators_whole_result(name, tmp_path):
    options = {"method": name, "batch": "50%", "rounds": 8 if name == "default" else 15}
    options |= {n: 0.05 for n in ("step", "local_step") if n in tw.method(name).hyperparameters}
    found = federate(options, transport := Transport(ROWS), tmp_path, sites=4)
    assert_same_result(found, tw.run(tw.prepare(ROWS), **options))
    # The last broadcast is counted, and the final model is sent in its place.
    up, down = transport.payload_bytes / 4
    assert up == found.bytes_up
    assert 0.8 * found.bytes_down < down < found.bytes_down


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gd", "step": 1},
        {"method": "gd", "step": 100},
        {"method": "diana-gd", "step": 0.5, "compressor": "natural", "downlink": "rotated:3"},
        {},
        {"server": "l-bfgs", "compressor": "none", "pairs": 3},
        {"method": "sgd", "server": "adam", "beta2": 0.9, "step": 0.1, "epochs": 3, "noise": 0.1},
    ],
    ids=str,
)
def test_it_ends_where_and_as_the_simulator_does(options, tmp_path):
    found = federate(options | {"l2": 0.05}, Transport(ROWS), tmp_path, sites=4)
    assert found.rounds < 1000
    assert_same_result(found, tw.run(tw.prepare(ROWS, l2=0.05), **options))


def test_so_do_tables_with_their_notes_and_their_sites_scores(tmp_path):
    files, table = [tmp_path / "north.csv", tmp_path / "south.csv"], houses()
    table.loc[[3, 200], "price"] = None
    for file, rows in zip(files, (table[:120], table[120:]), strict=True):
        rows.to_csv(file, index=False)
    data, method = {"label": "price", "holdout": "20%"}, {"method": "default"}
    found = federate(data | method, Transport({f: f for f in files}), tmp_path / "run", sites=2)
    assert "left out 1 row with no label" in found.notes
    assert_same_result(found, tw.run(tw.prepare(files, **data), **method))


def test_a_gradient_that_overflows_ends_the_run_as_diverged(tmp_path):
    rows, options = toys.clients("squares"), {"method": "rr", "batch": 2, "step": 1e20}
    assert federate(options, Transport(rows), tmp_path, sites=4).status == "diverged"


def assert_shifts_match(engine, transport):
    members, kept = engine.members, engine.method.exchange.client_state(engine.plan)
    shifts = {name: engine.server.state["exchange"][name] for name in kept}
    for site, memory in transport.online.values():
        if member := members.get(site.name):
            base, state = recall(memory, member.tag)
            for name in shifts if base != FRESH else ():
                assert_equal(state[f"exchange.{name}"], member.mirror["exchange"][name])
    for name, shift in shifts.items():
        mirrors = [own.mirror["exchange"][name][0, 0] for own in members.values()]
        weights = engine.plan.weights
        assert_allclose(shift[0, 0], weights @ mirrors[: len(weights)], atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "l-bfgs"},
        {"server": "adaptive"},
        {"method": "diana-gd", "step": 0.3, "compressor": "rand-k:30%", "downlink": "rotated:2"},
        {"method": "diana-saga", "step": 0.2, "batch": 3, "compressor": "rotated:1"},
        {"method": "ef21", "step": 0.3, "compressor": "top-k:30%"},
    ],
    ids=lambda options: options.get("method", "usual"),
)
@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 20))]
)
def test_through_every_fault_shifts_match_and_the_optimum_is_reached(options, seed):
    transport, plain = Transport(ROWS[:3], 0.3, seed), {"l2": 0.05, "scale": False}
    engine = aggregator(options | plain, transport, sites=3)
    for number in range(1000):
        if number == 100:
            transport.start(Site("late", ROWS[3]))
        if number < 500 and transport.rng.random() < 0.03:
            transport.restart(keep_number=transport.rng.random() < 0.5)
        transport.silent = 300 <= number < 340
        exchange(engine)
        assert_shifts_match(engine, transport)
    problem = tw.prepare(ROWS, **plain)
    assert problem.loss(engine.model()[0]) - problem.optimum.loss < 1e-9


def test_a_site_that_stays_away_is_evicted_and_the_others_converge(tmp_path):
    class Shrinking(Transport):
        def nodes(self):
            return list(self.online)[: 4 if self.exchanges < 5 else 3]

    result = federate({"l2": 0.05, "scale": False}, Shrinking(ROWS), tmp_path, sites=4)
    assert result.loss == pytest.approx(tw.prepare(ROWS[:3], l2=0.05, scale=False).optimum.loss)
    assert result.notes == ["'3' was evicted, and its rows do not count"]


def test_silence_is_its_own_kind_of_error(tmp_path):
    (transport := Transport(ROWS)).silent = True
    with pytest.raises(tw.LinkError, match="Too few sites") as error:
        federate({}, transport, tmp_path, sites=4)
    assert isinstance(error.value, tw.InputError)


DAMAGE = {
    "empty": lambda reply: {},
    "wrong type": lambda reply: reply | {"message": "text"},
    "wrong size": lambda reply: reply | {"message": reply["message"][:-1]},
    "not finite": lambda reply: reply | {"message": b"\xff" * len(reply["message"])},
    "another run": lambda reply: reply | {"run": "other"},
    "another round": lambda reply: reply | {"round": 0},
    "another state": lambda reply: reply | {"base": 5},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_reply_is_dropped_and_logged_and_changes_nothing(damage, caplog):
    engine = aggregator({"method": "default"}, transport := Transport(ROWS), sites=4)
    for _ in range(4):
        exchange(engine)
    before, honest = copy.deepcopy(engine.snapshot()), transport.exchange
    transport.exchange = lambda sent: [(node, DAMAGE[damage](own)) for node, own in honest(sent)]
    assert not exchange(engine)
    assert_equal(engine.snapshot(), before)
    assert caplog.text.count("Dropped a reply") == 4


@pytest.mark.parametrize("options", [{}, {"method": "l-bfgs"}])
def test_the_server_resumes_from_its_checkpoint(options, tmp_path):
    class Dying(Transport):
        def exchange(self, requests):
            if self.exchanges == 8:
                raise KeyboardInterrupt
            return super().exchange(requests)

    with pytest.raises(KeyboardInterrupt):
        federate(options, Dying(ROWS), tmp_path, sites=4)
    with pytest.raises(tw.InputError, match="l2 was"):
        federate(options | {"l2": 1}, Transport(ROWS), tmp_path, sites=4, resume=True)
    result = federate(options, transport := Transport(ROWS), tmp_path, sites=4, resume=True)
    assert transport.exchanges < result.rounds
    assert result.status == "converged"
    assert result.loss == pytest.approx(tw.prepare(ROWS).optimum.loss)
    assert tw.open_run(tmp_path).history.rounds.tolist() == list(range(result.rounds + 1))


def test_four_hospitals_reach_the_pooled_optimum_in_few_rounds(public, tmp_path):
    table, options = pd.read_csv(public("heart_disease_uci.csv")), {"label": "HeartDisease"}
    transport = Transport([rows for _, rows in table.groupby("dataset")])
    result = federate(options | {"drop": "id,dataset", "rounds": 200}, transport, tmp_path, sites=4)
    assert result.loss - tw.prepare(table, drop=["id", "dataset"], **options).optimum.loss < 1e-6
    assert transport.exchanges <= 60


def test_a_sites_error_stays_at_the_site(tmp_path, caplog):
    table = pd.DataFrame({"a": ["1", "2", "secret"], "y": [0, 1, 0]})
    with pytest.raises(tw.InputError, match="site '0' cannot use its data") as error:
        federate({"label": "y"}, Transport([table]), tmp_path, sites=1)
    assert "secret" in caplog.text
    assert "secret" not in str(error.value)


@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32))
def test_compressed_updates_stay_in_step_through_losses_and_restarts(seed):
    rng, server = np.random.default_rng(seed), UpdateServer(Terms("rotated:1", "rotated:1", 0.3, 0))
    goals, memories = rng.normal(size=(3, 40)), [{}, {}, {}]
    for _ in range(200):
        model = {"w": rng.normal(size=40).astype(np.float32), "count": np.array(7)}
        exact = server.publish(model, range(3))
        for node, memory in enumerate(memories):
            if rng.random() < 0.05:
                memory.clear()
            train = lambda arrays, node=node: {**arrays, "w": arrays["w"] + goals[node]}  # noqa: E731
            reply, arrays = respond(memory, node, server.request(node), exact, train)
            if "fault" in reply:
                with pytest.raises(tw.InputError, match="lost the model"):
                    server.accept(node, reply, arrays)
            elif rng.random() > 0.3:
                assert server.accept(node, reply, arrays)["count"] == 7
                account = server.accounts[node]
                assert_equal(
                    recall(memory, account.tag)[1]["shift"], account.mirror["exchange"]["shift"]
                )
                with pytest.raises(tw.InputError, match="not asked for"):
                    server.accept(node, reply, arrays)


def test_a_site_that_misses_the_last_measurement_is_no_divergence(tmp_path):
    class Fading(Transport):
        def exchange(self, requests):
            replies = list(super().exchange(requests))
            return [own for own in replies if own[1]["site"] != "0" or self.exchanges < 9]

    options = {"method": "gd", "step": 0.5, "l2": 0.1, "rounds": 12}
    result = federate(options, Fading(toys.clients()), tmp_path, sites=len(toys.clients()))
    assert result.status == "budget"
    assert "'0' did not score the final model" in result.notes


@pytest.mark.parametrize("name", ["separation", "wide"])
def test_it_finds_the_same_evidence_as_the_simulator(name, tmp_path):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2, 20, 3 if name == "separation" else 60))
    rows = [(own, own[:, 0] > 0 if name == "separation" else own[:, 0]) for own in a]
    found = federate({"l2": 0}, Transport(rows), tmp_path, sites=2)
    expected = tw.run(tw.prepare(rows, l2=0))
    assert (found.status, found.rounds) == (expected.status, expected.rounds)
    assert found.status == ("no-optimum" if name == "separation" else "converged")
