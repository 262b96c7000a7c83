"""Methods across real ranks."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose
from ranks import finished, free_port, on_ranks, started
from test_tables import houses

import thinwire as tw
from thinwire.methods.catalogue import CATALOGUE

torch = pytest.importorskip("torch")


def assert_alike(found, expected):
    assert_allclose(found.x, expected.x, rtol=1e-9, atol=1e-12)
    for name in (
        "status",
        "rounds",
        "step",
        "bytes_up",
        "bytes_down",
        "loss",
        "grad_norm",
        "train_accuracy",
        "train_r2",
        "test_r2",
    ):
        assert getattr(found, name) == pytest.approx(getattr(expected, name)), name


def every_method():
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    whole = toys.problem("softmax", "sparse")
    held = toys.clients("softmax", "sparse")[4 * rank // size : 4 * (rank + 1) // size]
    own = tw.across_ranks(tw.Softmax(held, l2=0.05, schema=whole.model(whole.start()).schema))
    for name in CATALOGUE:
        method = tw.method(name, batch="25%", participation=2 if "-pp" in name else None)
        options = {"step": "auto" if name == "default" else 0.05, "rounds": 20}
        expected = tw.run(whole, method, **options, distributed=False)
        for problem in (whole, own):
            assert_alike(tw.run(problem, method, **options), expected)
    assert own.optimum.loss == pytest.approx(whole.optimum.loss, 1e-12)
    method = tw.method("diana-gd", compressor="rotated:2")
    assert_alike(
        tw.run(own, method, rounds=20), tw.run(whole, method, rounds=20, distributed=False)
    )


@pytest.mark.parametrize("count", [1, 2, 4])
def test_ranks_give_the_simulators_iterates(count):
    on_ranks(count, every_method)


def a_network(device):
    from test_networks import F, blobs, mlp, nn

    model, clients, rank = (
        mlp(nn.BatchNorm1d(16), nn.Dropout()).double(),
        blobs(clients=2),
        int(os.environ["RANK"]),
    )
    device = f"cuda:{rank}" if device == "cuda" else device
    whole = tw.torch.Problem(model, F.cross_entropy, clients, device=device)
    own = tw.across_ranks(tw.torch.Problem(model, F.cross_entropy, [clients[rank]], device=device))
    expected = tw.run(whole, epochs=3, distributed=False)
    for problem in (whole, own):
        assert_allclose(tw.run(problem, epochs=3).x, expected.x, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
        ),
    ],
)
def test_so_does_a_network(device):
    on_ranks(2, a_network, device)


def test_a_rank_reads_only_its_own_files_and_only_rank_0_speaks(tmp_path, cli):
    files = [tmp_path / f"{site}.csv" for site in "abc"]
    for file, rows in zip(files, np.array_split(np.arange(300), 3), strict=True):
        houses().sort_values("town").iloc[rows].to_csv(file, index=False)
    options = ["--label", "price", "--holdout", "20%", "--rounds", "20", "--json", "--out"]
    absent = tmp_path / "absent.csv"
    views = [[files[0], absent, absent], [absent, *files[1:]]]
    outcomes = finished(
        [
            ["-m", "thinwire", "run", *own, *options, tmp_path / f"run{rank}"]
            for rank, own in enumerate(views)
        ]
    )
    assert [(code, bool(out)) for code, out, _ in outcomes] == [(0, True), (0, False)], outcomes
    assert not (tmp_path / "run1").exists()
    cli("run", *files, *options, tmp_path / "alone")
    found, expected = tw.open_run(tmp_path / "run0"), tw.open_run(tmp_path / "alone")
    assert_alike(found, expected)
    assert list(found.sites) == list(expected.sites)
    assert_allclose(found.model.predict(files[2]), expected.model.predict(files[2]))


def test_ranks_with_other_settings_are_refused_by_name():
    outcomes = finished(
        [
            ["-m", "thinwire", "run", "iris", "--compressor", own]
            for own in ("rotated:1", "rotated:2")
        ]
    )
    for code, _, errors in outcomes:
        assert code == 2
        assert "compressor is rotated:1 on rank 0 and rotated:2 on rank 1" in errors


def test_a_killed_rank_ends_the_others_and_the_run_resumes(tmp_path, cli):
    words = "run wine --method diana-saga --batch 3 --step 0.05 --rounds 1500 --json --out"
    command = ["-m", "thinwire", *words.split(), tmp_path / "run", "--checkpoint-every", "0.05"]
    with started([command] * 3) as processes:
        while (
            processes[0].poll() is None and not (tmp_path / "run/checkpoint.safetensors").exists()
        ):
            time.sleep(0.01)
        time.sleep(0.3)
        processes[1].kill()
        for process in processes[::2]:
            assert "Lost contact with another rank" in process.communicate(timeout=10)[1]
            assert process.returncode == 3
    torchrun = "-m torch.distributed.run --nproc-per-node 3 --master-addr 127.0.0.1"
    torchrun += f" --master-port {free_port()}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, *torchrun.split(), *command, "--resume"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout)["rounds"] == 1500, done.stderr
    cli(words, tmp_path / "alone")
    assert_allclose(tw.open_run(tmp_path / "run").x, tw.open_run(tmp_path / "alone").x, atol=1e-6)


def test_the_example_script_trains():
    for code, out, errors in finished([[Path(__file__).parents[1] / "examples/ddp.py"]] * 2):
        assert code == 0, errors
        assert float(out.split()[3].rstrip("%,")) > 85
