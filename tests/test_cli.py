import json
import subprocess
import sys

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import thinwire as tw

FIELDS = {
    *("status", "method", "step", "rounds", "epochs", "loss", "gap", "grad_norm"),
    *("train_accuracy", "test_accuracy", "bytes_up", "bytes_down", "bytes_tuning", "seconds"),
}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_json_is_all_that_a_real_process_prints():
    done = python("-m", "thinwire", "run", "iris", "--method=qsgd", "--epochs=3", "--json")
    assert json.loads(done.stdout).keys() >= FIELDS
    assert not done.stderr


@pytest.mark.parametrize("command", [[], ["run"], ["sweep"]])
def test_help_loads_no_numerical_library(command):
    done = python("-X", "importtime", "-m", "thinwire", *command, "--help")
    assert "Usage: thinwire" in done.stdout
    assert "cyclopts" in done.stderr
    assert " numpy" not in done.stderr


def test_the_defaults_solve_scikit_learns_problem(cli):
    data = tw.load("breast-cancer")
    features = StandardScaler().fit_transform(data.features)
    peer = LogisticRegression(tol=1e-10).fit(features, data.labels)
    penalty = (peer.coef_**2).sum() / (2 * len(data))
    expected = log_loss(data.labels, peer.predict_proba(features)) + penalty
    result = cli("run breast-cancer --json").json
    assert result["status"] == "converged"
    assert result["loss"] == pytest.approx(expected, rel=1e-5)


def test_the_summary_says_what_was_run(cli):
    out = cli("run wine --holdout 28 --method diana-rr --batch 20% --step 0.1 --epochs 10").out
    assert "150 rows on 10 clients, 28 held out" in out
    assert "softmax, 3 classes, 42 weights" in out
    assert "50 rounds (10 epochs)" in out
    assert "400 B up" in out


def test_the_summary_sets_the_bytes_beside_float32(cli):
    out = cli("run digits --step 0.1 --rounds 10").out
    # 650 weights: 82 bytes of signs and a scale, against 2,600.
    assert "860 B up and 860 B down per client: 30.2× less than float32's 52 kB in all" in out


def test_files_share_one_label_map(cli, tmp_path):
    for name, text in {"a": "2 1:1\n2 1:2\n", "b": "4 2:1\n", "test": "4 2:3\n"}.items():
        (tmp_path / name).write_text(text)
    files = (tmp_path / "a", tmp_path / "b", "--test", tmp_path / "test")
    result = cli("run", *files, "--method gd --no-intercept --json").json
    assert (result["train_accuracy"], result["test_accuracy"]) == (1, 1)
    assert "is a client" in cli("run", *files, "--clients 3").err


def test_a_sweep_reports_every_run_and_the_best(cli):
    command = "sweep diabetes --model least-squares --method gd --step 2^-4..2^-2,1,2,4 --epochs 9"
    swept = cli(command, "--json").json
    assert [run["status"] for run in swept["runs"]] == 3 * ["budget"] + 3 * ["diverged"]
    assert swept["best"] == swept["runs"][2]
    assert "* Best: step 0.25" in cli(command).out


def test_a_diverged_run_fails_with_valid_json(cli):
    outcome = cli("run diabetes --model least-squares --method sgd --step 1e300 --json")
    assert outcome.code == 1
    assert (outcome.json["status"], outcome.json["loss"]) == ("diverged", None)
    assert "smaller step" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run nowhere.txt", "no file or data set named 'nowhere.txt'"),
        ("run .", "Cannot read"),
        ("run diabetes", "--model"),
        ("run iris --model softmx", "Did you mean 'softmax'"),
        ("run iris --compressor randk:2", "Did you mean 'rand-k'"),
        ("run iris --compressor rand-k:0", "count"),
        ("run iris --method sgd --batch 0.1", "10%"),
        ("run iris --batch banana", "10%"),
        ("run iris --method rr --batch 0.001%", "less than one row"),
        ("run iris --compressor top-k:2", "ef21"),
        ("run iris --compressor rotated:5", "at most 4"),
        ("run iris --downlink rand-k:99", "more values"),
        ("run iris --compressor mine.py:it", "no file mine.py"),
        ("run iris --momentum 1", "below 1"),
        ("run iris --schedule inverse:soon", "whole number"),
        ("run iris --schedule cosine", "epochs or rounds"),
        ("run iris --server adamw", "Did you mean 'adam'"),
        ("run iris --clients 151", "more clients"),
        ("run iris --epochs many", "--epochs"),
        ("run iris --nonconvex 0.1 --target 1e-3", "nonconvex"),
        ("run iris --test wine", "13 features"),
        ("run iris --test iris --holdout 10%", "not both"),
        ("sweep iris --step 1..8", "powers of two"),
    ],
)
def test_bad_input_gets_its_cause_and_no_output(cli, arguments, cause):
    outcome = cli(arguments, "--json")
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
