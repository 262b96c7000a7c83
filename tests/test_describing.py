"""Parts describe themselves: labels, sweeps, resuming and config files all follow from that."""

import errno
import runpy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import plain
import pytest
import toys
from numpy.testing import assert_allclose, assert_array_equal

import thinwire as tw
from thinwire.methods.estimators import Full
from thinwire.methods.optimizers import Adam
from thinwire.results import storage

EXAMPLES = Path(__file__).parents[1] / "examples"
Storm = runpy.run_path(str(EXAMPLES / "custom_estimator.py"))["Storm"]
OBJECTIVE = plain.Objective("logistic", toys.clients(), l2=0.05)

pytestmark = pytest.mark.usefixtures("no_report")


class Shrunk(tw.Estimator):
    """No dataclass."""

    def __init__(self, factor):
        self.factor = factor

    def gradient(self, state, cohort, x, round):
        return self.factor * cohort.everything(round).gradient(x)


class Settings:
    def __init__(self, factor):
        self.factor = factor


class Configured(tw.Estimator):
    __slots__ = ("settings",)

    def __init__(self, factor):
        self.settings = Settings(factor)

    def gradient(self, state, cohort, x, round):
        return self.settings.factor * cohort.everything(round).gradient(x)


@dataclass(frozen=True)
class Damped(tw.Estimator):
    momentum: float = 0.5
    quiet: float = field(default=1.0, repr=False)
    betas: tuple = (1.0, 1.0)
    batch: int = 1

    def gradient(self, state, cohort, x, round):
        return self.momentum * self.quiet * cohort.everything(round).gradient(x)


class Halved(Shrunk):
    def __init__(self, whole):
        self.whole, self.factor = whole, whole / 2


class HeavyBall(tw.Optimizer):
    def hyperparameters(self):
        return super().hyperparameters() | {"friction": 0.5}

    def server_state(self, plan):
        return {"v": plan.dimension}

    def advance(self, state, x, g, round):
        state["v"] = (1 - round.lanes.friction) * state["v"] - round.step * g
        return x + state["v"]


@dataclass(frozen=True)
class NormAndDirection(tw.Exchange):
    """Two payloads up, and a vector of the server's down."""

    keep: float = 0.5
    announced = ("average",)

    def server_state(self, plan):
        return {"average": plan.dimension}

    def payloads(self, round):
        return {"rest": round.codec("rest"), "first": round.codec("first", 1, "float64")}

    def propose(self, state, g, round):
        rest = g - round.shared["average"]
        return {
            "first": self.compress(g[..., :1], round, "first"),
            "rest": self.compress(rest, round, "rest"),
        }

    def aggregate(self, state, mean, round):
        g = round.shared["average"] + mean["rest"]
        g[..., :1] = mean["first"]
        state["average"] = self.keep * state["average"] + (1 - self.keep) * g
        return g


def gradient(x):
    return sum(w * OBJECTIVE.client_gradient(m, x) for m, w in enumerate(OBJECTIVE.weights))


def labels(sweep):
    return [line.get_label() for line in sweep.plot().axes[0].lines]


def test_methods_that_differ_in_a_field_are_two_entrants():
    methods = [tw.method(estimator=Storm(keep=keep), compressor="none") for keep in (0, 0.99)]
    found = tw.compare(toys.problem(), methods, epochs=5, seeds=1)
    assert sorted(found.groups) == [f"Storm × diana, keep {keep}" for keep in (0, 0.99)]
    swept = tw.sweep(toys.problem(), methods, step=0.5, epochs=50)
    assert swept.best.loss == min(run.loss for run in swept.runs) < max(r.loss for r in swept.runs)


def rounding_to(kind):
    return tw.custom_compressor(
        lambda x, rng: x.astype(kind).astype(float).tobytes(),
        lambda data, d, rng: np.frombuffer(data),
        nbytes=lambda d: 8 * d,
        variance=0,
    )


@pytest.mark.parametrize(
    "changes",
    [
        [{"estimator": Shrunk(1)}, {"estimator": Shrunk(1 + 1e-9)}],
        [{"estimator": Shrunk(np.ones(11))}, {"estimator": Shrunk(np.arange(11.0))}],
        [{"server": Adam(beta2=0.9)}, {"server": "adam"}],
        [{"schedule": lambda epoch: 1 / (1 + epoch)}, {"schedule": lambda epoch: 1 + epoch / 1}],
        [{"compressor": rounding_to("f2")}, {"compressor": rounding_to("f4")}],
    ],
)
def test_no_difference_is_taken_for_a_seed(changes):
    methods = [tw.method("gd", **own) for own in changes]
    assert len(set(labels(tw.sweep(toys.problem(), methods, step=0.1, epochs=3, seeds=2)))) == 2


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({"server": "adam"}, {"server": "adam", "beta2": 0.9}, "beta2 was 0.999, and is 0.9"),
        ({"estimator": Storm()}, {"estimator": Storm(keep=0.5)}, "keep was 0.9, and is 0.5"),
        ({"estimator": Shrunk(1)}, {"estimator": Shrunk(2)}, "factor was 1, and is 2"),
        ({"estimator": Configured(1)}, {"estimator": Configured(2)}, "settings was"),
        ({"estimator": Damped()}, {"estimator": Damped(0.9)}, "estimator.momentum was 0.5"),
        ({"estimator": Damped()}, {"estimator": Damped(quiet=2)}, "quiet was 1"),
        ({"schedule": lambda e: 0.5**e}, {"schedule": lambda e: 0.5 * e}, "factors was"),
        ({"server": HeavyBall}, {"server": HeavyBall, "friction": 0.1}, "friction was 0.5"),
        ({"server": "descent"}, {"server": "adaptive"}, "momentum was 0.0, and is 0.9"),
        ({"schedule": lambda e: 0.9**e}, {"schedule": lambda e: 0.8**e}, "factors was"),
    ],
)
def test_resuming_refuses_any_changed_field_by_name(before, after, cause, tmp_path):
    run = {"problem": toys.problem(), "method": "gd", "step": 0.1, "out": tmp_path}
    tw.run(**run, **before, rounds=3)
    with pytest.raises(tw.InputError, match=cause):
        tw.run(**run, **after, rounds=6, resume=True)
    assert tw.run(**run, **before, rounds=6, resume=True).rounds == 6


def test_a_users_optimizer_is_swept_over_its_own_number():
    method = tw.method("gd", server=HeavyBall, compressor="float64")
    swept = tw.sweep(toys.problem(), method, step=[0.1, 0.3], friction="0.2,1", rounds=9)
    assert swept.table()["friction"].tolist() == [0.2, 1, 0.2, 1]
    for run in swept.runs:
        x, v = np.zeros((2, 11))
        for _ in range(9):
            v = (1 - run.hyperparameters["friction"]) * v - run.step * gradient(x)
            x = x + v
        assert_allclose(run.x, x, rtol=1e-9)
    assert tw.run(toys.problem(), method, target=1e-8).step_rule == "search"
    with pytest.raises(tw.InputError, match="takes no momentum"):
        tw.run(toys.problem(), method, momentum=0.5)


def test_any_field_of_any_part_is_swept():
    method = tw.method(estimator=Storm(), server="adam", compressor="none")
    swept = tw.sweep(toys.problem(), method, step=0.1, keep=[0, 1], beta2="0.5,0.9", rounds=9)
    assert labels(swept)[1] == "Storm × diana, keep 0, beta2 0.9"
    alone = tw.method(estimator=Storm(keep=0), server=Adam(beta2=0.9), compressor="none")
    assert_array_equal(swept.runs[1].x, tw.run(toys.problem(), alone, step=0.1, rounds=9).x)
    l_bfgs = tw.method(server="l-bfgs", compressor="none")
    few, many = tw.sweep(toys.problem(l2=1e-4), l_bfgs, pairs=[1, 20], target=1e-9).runs
    assert many.rounds < few.rounds


def test_the_command_sets_and_sweeps_any_field(cli, tmp_path):
    storm = Path(f"{EXAMPLES / 'custom_estimator.py'}:Storm")
    runs = cli("sweep iris --step 0.1 --rounds 5 --set.keep 0,0.5 --json --estimator", storm)
    assert [run["hyperparameters"]["keep"] for run in runs.json["runs"]] == [0, 0.5]
    (tmp_path / "run.toml").write_text('server = "adam"\nweight_decay = 0.5\n[set]\nbeta2 = 0.9')
    out = cli("run iris --method gd --step 0.1 --rounds 2 --config", tmp_path / "run.toml").out
    assert "beta2 0.9, weight decay 0.5, adam" in out
    assert "Did you mean 'beta2'" in cli("run iris --server adam --set.beta 0.5").err


def test_a_field_that_two_parts_have_needs_its_role():
    parts = {"estimator": Storm(), "exchange": NormAndDirection()}
    with pytest.raises(tw.InputError, match=r"estimator\.keep or exchange\.keep"):
        tw.method(**parts, keep=0.1)
    method = tw.method(**parts, **{"exchange.keep": 0.1})
    assert (method.estimator.keep, method.exchange.keep) == (0.9, 0.1)


def test_an_exchange_rule_with_several_payloads_each_way():
    method = tw.method(exchange=NormAndDirection, compressor="float64")
    result = tw.run(toys.problem(), method, step=0.5, rounds=8)
    assert_allclose(result.x, tw.run(toys.problem(), "gd", step=0.5, rounds=8).x, atol=1e-7)
    assert (result.bytes_up, result.bytes_down) == (8 * 8 * (11 + 1), 8 * 8 * (11 + 11))


def test_the_default_keeps_its_algorithm_or_says_what_replaced_it():
    class Same(Full):
        pass

    expected = tw.run(toys.problem(), rounds=20)
    found = tw.run(toys.problem(), tw.method("default", estimator=Same), rounds=20)
    assert_array_equal(found.x, expected.x)
    [note] = tw.run(toys.problem(), tw.method(weight_decay=1e-9), rounds=5).notes
    assert "descent with momentum replaced" in note
    assert "no weight decay" in note


@pytest.mark.parametrize("compressor", ["rand-k:3", "rotated:1", "none", "top-k:2"])
@pytest.mark.parametrize(
    "misuse",
    [
        lambda self, g, round: self.compress(np.concatenate([g, g], axis=2), round),
        lambda self, g, round: self.compress(g[:, :1], round),
        lambda self, g, round: self.compress(g[0], round),
        lambda self, g, round: self.compress(g, round).add_to(g[:, :2]),
        lambda self, g, round: self.compress(g, round).add_to(g, g),
        lambda self, g, round: round.draws("mine").subsets(3, 9),
    ],
)
def test_no_kernel_trusts_the_shapes_of_an_exchange_rule(misuse, compressor):
    class Careless(tw.Exchange):
        needs_unbiased = False

        def propose(self, state, g, round):
            misuse(self, g, round)
            return self.compress(g, round)

        def aggregate(self, state, mean, round):
            return mean

    with pytest.raises(tw.InputError, match=r"shape|subset"):
        tw.run(toys.problem(), tw.method(exchange=Careless, compressor=compressor), step=0.1)


@pytest.mark.parametrize("shape", [(1, 1, 22), (1, 2, 11), (11,)])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_nor_those_of_an_estimator(shape, storage):
    class Careless(tw.Estimator):
        def gradient(self, state, cohort, x, round):
            return cohort.everything(round).gradient(np.zeros(shape))

    with pytest.raises(tw.InputError, match="points of shape"):
        tw.run(toys.problem("logistic", storage), tw.method(estimator=Careless), step=0.1)


@pytest.mark.parametrize("option", ["method", "compressor", "model", "step", "epochs", "server"])
def test_an_empty_value_in_a_config_file_is_an_error(cli, tmp_path, option):
    (tmp_path / "run.toml").write_text(f'{option} = ""')
    assert cli("run iris --config", tmp_path / "run.toml").code == 2


def test_python_users_are_told_keywords_and_the_commands_users_flags(cli):
    with pytest.raises(tw.InputError, match='model="softmax"') as error:
        tw.prepare("diabetes")
    assert "--" not in str(error.value)
    assert "with --model softmax or --model least-squares." in cli("run diabetes").err
    with pytest.raises(tw.InputError, match="Did you mean 'holdout'"):
        tw.prepare("wine", hold_out=5)


def test_a_full_disk_is_its_own_kind_of_error(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storage.os, "fsync", full)
    with pytest.raises(tw.StorageError, match="No space left") as error:
        tw.run(toys.problem(), rounds=2, out=tmp_path)
    assert isinstance(error.value, tw.InputError | OSError)


def test_a_field_is_set_through_the_constructor_and_keeps_its_type():
    assert tw.method(estimator=Halved(1), whole=4).estimator.factor == 2
    assert tw.method(estimator=Damped(), betas="0.5,2", batch=4).estimator == Damped(
        betas=(0.5, 2), batch=4
    )


def test_a_keyword_changes_a_method_and_keeps_the_rest():
    sgd = tw.method("sgd")
    own = replace(tw.Method("mine", sgd.estimator, sgd.exchange), weight_decay=0.5)
    found = tw.run(toys.problem(), own, batch=4, step=0.1, rounds=5)
    expected = tw.run(toys.problem(), "sgd", batch=4, weight_decay=0.5, step=0.1, rounds=5)
    assert found.method == "mine"
    assert_array_equal(found.x, expected.x)


class Watching(HeavyBall):
    reports = (tw.LossReport(),)


class Rubbing(Shrunk):
    def hyperparameters(self):
        return {"friction": 0.9}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"server": Watching(), "participation": 1}, "loss report needs every client"),
        ({"server": HeavyBall(), "estimator": Rubbing(1)}, "both have friction"),
        ({"estimater.batch": 4}, "no part that takes batch"),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(options, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.run(toys.problem(), "sgd", step=0.1, rounds=2, **options)


def test_sets_of_a_file_and_of_the_command_line_merge(cli, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text('server = "adam"\n[set]\nbeta2 = 0.5\nserver.epsilon = 0.1', "utf-8-sig")
    common = ["wine", "--config", config, "--step", "0.1", "--rounds", "2", "--json"]
    numbers = cli("run", *common, "--set.beta2", "0.7").json["hyperparameters"]
    assert (numbers["beta2"], numbers["epsilon"]) == (0.7, 0.1)
    assert "no field of a part" in cli("run", *common, "--set.step", "1").err


def test_compare_gives_a_field_to_those_that_have_it(cli, tmp_path):
    common = ["compare", "wine", "--methods", "marina,gd", "--epochs", "3", "--seeds", "1"]
    found = cli(*common, "--set.probability", ".3", "--json", "--out", tmp_path).json
    assert {run["hyperparameters"].get("probability") for run in found["runs"]} == {0.3, None}
    assert "no part that takes nonsense" in cli(*common, "--set.nonsense", "1").err
