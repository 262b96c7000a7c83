"""Federations over a transport that fails in every way, with no Flower in sight."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
import toys
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import thinwire as tw
from thinwire.lossy import ledger, records
from thinwire.lossy.federation import Federation
from thinwire.lossy.site import Site
from thinwire.lossy.updates import Terms, UpdateServer, respond
from thinwire.methods.catalogue import CATALOGUE

ROWS = [(a, (y + (np.arange(len(y)) % 3 == 0)) % 3) for a, y in toys.clients("softmax")]


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr(records, "write_report", lambda *_, **__: None)


class Post:
    """Replies are lost, late or doubled with the chance `trouble`, and always shuffled."""

    def __init__(self, sources, trouble=0.0, seed=0):
        self.rng, self.trouble, self.numbers = (
            np.random.default_rng(seed),
            trouble,
            itertools.count(2**63),
        )
        self.online, self.late, self.silent, self.exchanges = {}, [], False, 0
        for name, source in enumerate(sources):
            self.start(Site(str(name), source))

    def start(self, site):
        self.online[next(self.numbers)] = site, {}

    def restart(self, keep_number):
        node = list(self.online)[self.rng.integers(len(self.online))]
        if keep_number:
            self.online[node][1].clear()
        else:
            self.start(self.online.pop(node)[0])

    def nodes(self):
        return list(self.online)

    def exchange(self, letters):
        replies, self.late = self.late, []
        self.exchanges += 1
        for node, letter in letters.items():
            site, memory = self.online[node]
            reply = node, site.respond(memory, letter)
            fate = (
                self.rng.choice(["lost", "late", "doubled"])
                if self.rng.random() < self.trouble
                else "fine"
            )
            replies += [reply] * {"fine": 1, "doubled": 2}.get(fate, 0)
            self.late += [reply] * (fate in ("late", "doubled"))
        return [] if self.silent else [replies[i] for i in self.rng.permutation(len(replies))]


@pytest.mark.parametrize("name", sorted(set(CATALOGUE) - {"marina"}))
def test_with_no_faults_it_gives_the_simulators_iterates(name, tmp_path):
    method = tw.method(name, batch="50%")
    numbers = {} if name == "default" else {"step": 0.05}
    numbers |= {"local_step": 0.05} if method.takes_local_step else {}
    options = {"method": name, "batch": "50%", "rounds": 15, **numbers}
    found = Federation(options, Post(ROWS), tmp_path, sites=4).run()
    expected = tw.run(tw.prepare(ROWS), method, rounds=15, **numbers)
    assert_allclose(found.x, expected.x, rtol=1e-9, atol=1e-12)
    assert (found.loss, found.train_accuracy) == pytest.approx(
        (expected.loss, expected.train_accuracy)
    )


def assert_shifts_match(federation, post):
    hub = federation.hub
    for site, memory in post.online.values():
        if member := hub.members.get(site.name):
            base, state = ledger.recall(memory, member.tag)
            for name in hub.server.state["exchange"] if base != ledger.FRESH else ():
                assert_equal(state[f"exchange.{name}"], member.mirror[name])
    for name, shift in hub.server.state["exchange"].items():
        mirrors = [own.mirror[name][0, 0] for own in hub.members.values()]
        assert_allclose(
            shift[0, 0], hub.plan.weights @ mirrors[: len(hub.plan.weights)], atol=1e-12
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "default"},
        {"method": "diana-gd", "step": 0.3, "compressor": "rand-k:30%", "downlink": "rotated:2"},
        {"method": "diana-saga", "step": 0.2, "batch": 3, "compressor": "rotated:1"},
        {"method": "ef21", "step": 0.3, "compressor": "top-k:30%"},
    ],
    ids=lambda options: options.get("method", "l-bfgs"),
)
@settings(max_examples=1, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32))
def test_through_every_fault_shifts_match_and_the_optimum_is_reached(
    options, seed, tmp_path_factory
):
    post, plain = Post(ROWS[:3], 0.3, seed), {"l2": 0.05, "scale": False}
    federation = Federation(options | plain, post, tmp_path_factory.mktemp("run"), sites=3)
    for exchange in range(1000):
        if exchange == 100:
            post.start(Site("late", ROWS[3]))
        if exchange < 600 and post.rng.random() < 0.03:
            post.restart(keep_number=post.rng.random() < 0.5)
        post.silent = 300 <= exchange < 340
        federation.exchange()
        if federation.hub.round:
            assert_shifts_match(federation, post)
    problem = tw.prepare(ROWS, **plain)
    assert (
        problem.loss(federation.hub.server.model(federation.hub.plan)[0]) - problem.optimum.loss
        < 1e-9
    )


def test_a_site_that_stays_away_is_evicted_and_the_others_converge(tmp_path):
    federation = Federation({"l2": 0.05, "scale": False}, post := Post(ROWS), tmp_path, sites=4)
    for _ in range(4):
        federation.exchange()
    post.online.popitem()
    result = federation.run()
    assert result.loss == pytest.approx(tw.prepare(ROWS[:3], l2=0.05, scale=False).optimum.loss)
    assert result.notes == ["'3' was evicted, and its rows do not count"]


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
def test_a_bad_reply_is_dropped_and_logged_and_changes_nothing(damage, tmp_path, caplog):
    federation = Federation({"method": "default"}, post := Post(ROWS), tmp_path, sites=4)
    for _ in range(3):
        federation.exchange()
    hub, honest = federation.hub, post.exchange
    before = copy.deepcopy([hub.snapshot(), [vars(own) for own in hub.members.values()]])
    post.exchange = lambda letters: [(node, DAMAGE[damage](own)) for node, own in honest(letters)]
    assert not federation.exchange()
    assert_equal([hub.snapshot(), [vars(own) for own in hub.members.values()]], before)
    assert caplog.text.count("Dropped a reply") == 4


@pytest.mark.parametrize("options", [{}, {"method": "default"}])
def test_the_server_resumes_from_its_checkpoint(options, tmp_path):
    class Dying(Post):
        def exchange(self, letters):
            if self.exchanges == 12:
                raise KeyboardInterrupt
            return super().exchange(letters)

    with pytest.raises(KeyboardInterrupt):
        Federation(options, Dying(ROWS), tmp_path, sites=4).run()
    with pytest.raises(tw.InputError, match="l2 was None"):
        Federation(options | {"l2": 1}, Post(ROWS), tmp_path, sites=4, resume=True)
    resumed = Federation(options, Post(ROWS), tmp_path, sites=4, resume=True)
    assert resumed.hub.round == 10
    result = resumed.run()
    assert (result.status, result.loss) == (
        "converged",
        pytest.approx(tw.prepare(ROWS).optimum.loss),
    )
    assert tw.open_run(tmp_path).history.rounds.tolist() == list(range(result.rounds + 1))


def test_four_hospitals_reach_the_pooled_optimum_in_few_rounds(public, tmp_path):
    table, options = pd.read_csv(public("heart_disease_uci.csv")), {"label": "HeartDisease"}
    post = Post([rows for _, rows in table.groupby("dataset")])
    result = Federation(options | {"drop": "id,dataset"}, post, tmp_path, sites=4).run()
    assert result.loss - tw.prepare(table, drop=["id", "dataset"], **options).optimum.loss < 1e-6
    assert post.exchanges <= 60


def test_a_sites_error_stays_at_the_site(tmp_path, caplog):
    table = pd.DataFrame({"a": ["1", "2", "secret"], "y": [0, 1, 0]})
    with pytest.raises(tw.InputError, match="site '0' cannot use its data") as error:
        Federation({"label": "y"}, Post([table]), tmp_path, sites=1)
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
            if "behind" in reply:
                with pytest.raises(tw.InputError, match="lost the model"):
                    server.accept(node, reply, arrays)
            elif rng.random() > 0.3:
                assert server.accept(node, reply, arrays)["count"] == 7
                account = server.accounts[node]
                assert_equal(
                    ledger.recall(memory, account.tag)[1]["shift"], account.mirror["shift"]
                )
                with pytest.raises(tw.InputError, match="not asked for"):
                    server.accept(node, reply, arrays)
