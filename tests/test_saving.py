"""Run folders, checkpoints, and runs that are killed."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import thinwire as tw
from thinwire.methods.catalogue import CATALOGUE
from thinwire.results import storage

FORMAT_1 = Path(__file__).parent / "format-1"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same(found, expected):
    assert_array_equal(found.x, expected.x)
    assert found.summary() | {"seconds": 0, "notes": 0} == expected.summary() | {
        "seconds": 0,
        "notes": 0,
    }
    assert_equal({name: found.trace[name] for name in expected.trace}, expected.trace)


@pytest.mark.parametrize("name", CATALOGUE)
def test_any_method_resumes_within_an_epoch_to_the_same_bits(name, tmp_path, no_report):
    problem = toys.problem("softmax", "sparse")
    some = {"participation": 3} if name.endswith("-pp") else {}
    method = tw.method(name, batch="25%", **some)
    options = {"step": "auto" if name == "default" else 0.05, "seed": 3}
    tw.run(problem, method, rounds=13, out=tmp_path, **options)
    resumed = tw.run(problem, method, rounds=70, out=tmp_path, resume=True, **options)
    assert_same(resumed, tw.run(problem, method, rounds=70, **options))
    assert_same(tw.open_run(tmp_path), resumed)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_and_its_search(number, tmp_path, no_report):
    def interrupt(row):
        if row["epochs"] == 9:
            os.kill(os.getpid(), number)

    problem, before = toys.problem(), signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt, match="Saved after round 9"):
        tw.run(problem, "diana-gd", epochs=30, out=tmp_path, callback=interrupt)
    assert signal.getsignal(number) is before
    rows = []
    resumed = tw.run(
        problem, "diana-gd", epochs=30, out=tmp_path, resume=True, callback=rows.append
    )
    assert rows[0]["rounds"] == 9
    assert_same(resumed, tw.run(problem, "diana-gd", epochs=30))


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments_resume_to_the_uninterrupted_result(kills, tmp_path, cli):
    command = "run wine --method diana-saga --batch 3 --step 0.05 --rounds 1500 --json"
    cli(command, "--out", tmp_path / "whole")
    rng = np.random.default_rng(0)
    for out in (tmp_path / str(kill) for kill in range(kills)):
        words = [sys.executable, "-m", "thinwire", *command.split(), "--out", out]
        with subprocess.Popen(
            [*words, "--checkpoint-every", "0"], stdout=subprocess.DEVNULL
        ) as run:
            while run.poll() is None and not (out / "checkpoint.safetensors").exists():
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 1))
            run.kill()
        assert run.returncode == -signal.SIGKILL
        assert cli(command, "--resume --out", out).code == 0
        assert_same(tw.open_run(out), tw.open_run(tmp_path / "whole"))


@pytest.fixture
def saved(tmp_path, no_report):
    tw.run(toys.problem(), "diana", step=0.1, rounds=20, out=tmp_path)
    return tmp_path


def other_rows():
    clients = toys.clients()
    clients[2][0][0, 0] += 1e-9
    return tw.LogisticRegression(clients, l2=0.05)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"resume": False}, "already holds a run"),
        ({"step": 0.2}, "step was 0.1, and is 0.2"),
        ({"seed": 1}, "seed was 0"),
        ({"method": tw.method("diana", batch=4)}, "batch was 32, and is 4"),
        ({"problem": toys.problem(l2=1)}, "penalty was"),
        ({"problem": other_rows()}, "the training data differs"),
        ({"rounds": 10}, "already made 20 rounds"),
    ],
)
def test_another_run_is_refused_and_changes_nothing(saved, change, cause):
    before = contents(saved)
    same = {"problem": toys.problem(), "method": "diana", "step": 0.1, "rounds": 30, "resume": True}
    with pytest.raises(tw.InputError, match=cause):
        tw.run(**same | change, out=saved)
    assert contents(saved) == before


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("checkpoint.safetensors", lambda data: data[:-9], "is damaged"),
        (
            "checkpoint.safetensors",
            lambda data: data[:-99] + b"?" + data[-98:],
            "checksum is wrong",
        ),
        ("checkpoint.safetensors", lambda data: data.replace(b't\\": 2', b't\\": 3'), "version 3"),
        ("run.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "Upgrade thinwire"),
    ],
)
def test_a_damaged_or_newer_folder_is_left_alone(saved, name, damage, cause):
    (saved / name).write_bytes(damage((saved / name).read_bytes()))
    before = contents(saved)
    with pytest.raises(tw.InputError, match=cause):
        tw.run(toys.problem(), "diana", step=0.1, rounds=30, out=saved, resume=True)
    assert contents(saved) == before


@pytest.mark.parametrize("how", ["resume", "overwrite"])
def test_a_full_disk_destroys_nothing(saved, monkeypatch, how):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(saved)
    monkeypatch.setattr(storage.os, "fsync", full)
    with pytest.raises(tw.InputError, match="No space left on device"):
        tw.run(toys.problem(), "diana", step=0.1, rounds=30, out=saved, **{how: True})
    assert contents(saved) == before


def test_overwriting_spares_the_users_other_files(saved):
    (saved / "notes.txt").write_text("mine")
    tw.run(toys.problem(), "gd", step=1, rounds=2, out=saved, overwrite=True)
    assert (tw.open_run(saved).method, (saved / "notes.txt").read_text()) == ("gd", "mine")


def test_opening_a_folder_runs_no_code_that_it_names(saved, cli):
    (saved / "trap.py").write_text(f"open({str(saved / 'sprung')!r}, 'w')")
    record = json.loads((saved / "run.json").read_text())
    for part in ("settings", "summary"):
        record[part] |= dict.fromkeys(["method", "compressor"], f"{saved}/trap.py:x")
    (saved / "run.json").write_text(json.dumps(record))
    assert cli("report", saved).code == 0
    assert not (saved / "sprung").exists()


def test_a_folder_of_format_1_opens_predicts_and_resumes(tmp_path, no_report):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    old, table = tw.open_run(folder), folder / "rows.csv"
    assert (old.rounds, len(old.history), list(old.sites)) == (25, 26, ["north", "south"])
    hits = old.model.predict(table) == ["no", "no", "yes", "yes", "no", "yes"] * 2
    assert hits.sum() == 10 * old.train_accuracy + 2 * old.test_accuracy == 10
    data = {"label": "ill", "split": "column:site", "holdout": 2}
    with pytest.raises(tw.InputError, match=r'penalise_intercept=True.*server="adaptive"'):
        tw.run(tw.prepare(table, **data), rounds=30, out=folder, resume=True)
    problem = tw.prepare(table, **data, penalise_intercept=True)
    assert problem.loss(old.x) == pytest.approx(old.loss)
    resumed = tw.run(problem, server="adaptive", rounds=30, out=folder, resume=True)
    assert_allclose(resumed.x, tw.run(problem, server="adaptive", rounds=30).x, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "change"),
    [
        ("scaffold", {"method": "scaffold", "batch": "50%", "step": 0.1}, {"momentum": 0.5}),
        ("l-bfgs", {"server": "l-bfgs", "compressor": "none"}, {"pairs": 5}),
        (
            "diana-saga",
            {"method": "diana-saga", "batch": 4, "participation": 2, "server": "adam"}
            | {"downlink": "rotated:2", "schedule": "inverse:2"},
            {"participation": 3},
        ),
    ],
)
def test_other_checkpoints_of_format_1_resume(name, options, change, tmp_path, no_report):
    shutil.copy(f"{FORMAT_1}-checkpoints/{name}.safetensors", tmp_path / "checkpoint.safetensors")
    with pytest.raises(tw.InputError, match=f"{min(change)} was"):
        tw.run(toys.problem(), **options | change, rounds=20, out=tmp_path, resume=True)
    resumed = tw.run(toys.problem(), **options, rounds=20, out=tmp_path, resume=True)
    step = {"step": resumed.step} if resumed.step_rule == "search" else {}
    expected = tw.run(toys.problem(), **options | step, rounds=20)
    assert_allclose(resumed.x, expected.x, atol=1e-6)
    assert (resumed.bytes_up, resumed.bytes_down) == (expected.bytes_up, expected.bytes_down)
