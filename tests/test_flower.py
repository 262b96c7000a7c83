"""On Flower itself: an existing app with two lines changed, and a real deployment on loopback."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from ranks import free_port
from test_tables import houses

import thinwire as tw

pytest.importorskip("flwr")

from flower_grid import LocalGrid
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, arrays_size_mod, fixedclipping_mod
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideFixedClipping,
    FedAdam,
    FedAvg,
    FedProx,
)

from thinwire.flower import Compressed, compression_mod

ROOT = Path(__file__).parents[1]
GOALS = np.random.default_rng(0).normal(size=(3, 100, 200)).astype(np.float32)


def quadratic_app(mods):
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        arrays = {name: own.numpy() for name, own in message.content["arrays"].items()}
        assert list(arrays) == ["bn.running_var", "w", "steps"]
        arrays["w"] += (GOALS[context.node_config["partition-id"]] - arrays["w"]) / 2
        arrays |= {"bn.running_var": np.full(3, 1e-9), "steps": np.array([2**40 + 1])}
        record = ArrayRecord({name: Array(own) for name, own in arrays.items()})
        return Message(
            RecordDict({"mine": record, "m": MetricRecord({"num-examples": 1})}), reply_to=message
        )

    @app.evaluate()
    def evaluate(message, context):
        error = float(np.abs(message.content["arrays"]["w"].numpy() - GOALS.mean(0)).max())
        return Message(
            RecordDict({"m": MetricRecord({"num-examples": 1, "error": error})}), reply_to=message
        )

    return app


def trained(strategy, mods, rounds=120):
    first = {"bn.running_var": np.ones(3), "w": np.zeros_like(GOALS[0]), "steps": np.array([0])}
    grid = LocalGrid(quadratic_app(mods), 3)
    return strategy.start(
        grid, ArrayRecord({n: Array(own) for n, own in first.items()}), rounds
    ), grid


@pytest.mark.parametrize(
    "strategy", [FedAvg, lambda: FedProx(proximal_mu=0.1), lambda: FedAdam(eta=0.1)]
)
def test_a_wrapped_strategy_ends_where_the_plain_one_does(strategy):
    (plain, _), (ours, _) = (
        trained(strategy(), []),
        trained(Compressed(strategy()), [compression_mod]),
    )
    errors = [np.abs(own.arrays["w"].numpy() - GOALS.mean(0)).mean() for own in (ours, plain)]
    assert errors[0] <= 1.5 * errors[1] + 1e-3
    assert (
        ours.evaluate_metrics_clientapp[120]["error"]
        <= 2 * plain.evaluate_metrics_clientapp[120]["error"] + 0.01
    )
    for name in ("bn.running_var", "steps"):
        assert_allclose(ours.arrays[name].numpy(), plain.arrays[name].numpy(), rtol=1e-12)


def test_serialised_messages_are_far_smaller():
    (_, plain), (_, ours) = (
        trained(FedAvg(), [], 5),
        trained(Compressed(FedAvg()), [compression_mod], 5),
    )
    assert plain.bytes["up"] > 12 * ours.bytes["up"]
    assert plain.bytes["down"] > 12 * ours.bytes["down"]


def test_a_damaged_reply_is_dropped_before_the_strategy_sees_it(caplog):
    def spoil(message, context, call_next):
        reply = call_next(message, context)
        if (
            "message" in (letter := reply.content["thinwire"])
            and context.node_config["partition-id"]
        ):
            letter["message"] = letter["message"][1:]
        return reply

    result, _ = trained(Compressed(FedAvg()), [spoil, compression_mod])
    assert_allclose(result.arrays["w"].numpy(), GOALS[0], atol=0.01)
    assert "Expected a message of" in caplog.text


def jumping_app(mods):
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        record = ArrayRecord({"w": Array(message.content["arrays"]["w"].numpy() + GOALS[0])})
        content = RecordDict({"arrays": record, "m": MetricRecord({"num-examples": 1})})
        return Message(content, reply_to=message)

    return app


def first_update(strategy, mods):
    start = ArrayRecord({"w": Array(np.zeros_like(GOALS[0]))})
    return strategy.start(LocalGrid(jumping_app(mods), 2), start, 1).arrays["w"].numpy()


def halving_mod(message, context, call_next):
    reply = call_next(message, context)
    for name in (record := reply.content["arrays"]):
        record[name] = Array(record[name].numpy() / 2)
    return reply


@pytest.mark.parametrize("mod", [LocalDpMod(1.0, 1.0, 1.0, 1e-5), halving_mod])
def test_no_update_gets_past_an_outer_mod_that_rewrites_arrays(mod):
    with pytest.raises(tw.InputError, match="Put compression_mod first"):
        first_update(Compressed(FedAvg(fraction_evaluate=0)), [mod, compression_mod])
    update = first_update(Compressed(FedAvg(fraction_evaluate=0)), [compression_mod, mod])
    assert np.vdot(update, GOALS[0]) < 0.6 * np.vdot(GOALS[0], GOALS[0])


@pytest.mark.parametrize("compressor", ["rotated:1", "rand-k:1%"])
def test_a_clipped_update_is_no_longer_for_being_compressed(compressor):
    norms = []

    class Measuring(FedAvg):
        def aggregate_train(self, server_round, replies):
            norms.extend(np.linalg.norm(own.content["arrays"]["w"].numpy()) for own in replies)
            return super().aggregate_train(server_round, replies)

    private = DifferentialPrivacyClientSideFixedClipping(Measuring(fraction_evaluate=0), 1, 1, 2)
    first_update(
        Compressed(private, compressor), [arrays_size_mod, compression_mod, fixedclipping_mod]
    )
    assert_allclose(norms, [1, 1], rtol=1e-6)


def test_a_linear_client_imports_no_torch_and_compiles_nothing_anew():
    code = f"""
import gc, sys
from numba.core.dispatcher import Dispatcher
import thinwire.flower
sys.path.append({str(ROOT / "tests")!r})
from transports import Transport, aggregator, exchange
engine = aggregator({{}}, Transport(["wine"]), sites=1)
assert exchange(engine) and exchange(engine)
kernels = [own for own in gc.get_objects() if issubclass(type(own), Dispatcher)]
compiled = sum(len(own.stats.cache_misses) for own in kernels)
print("torch" in sys.modules, compiled)
"""
    outputs = [
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        for _ in range(2)
    ]
    assert outputs[1].stdout == "False 0\n", outputs[1].stderr


def documented(start):
    """The command in docs/flower.md that begins so."""
    page = (ROOT / "docs/flower.md").read_text("utf-8").replace("\\\n", "")
    return [line for line in page.splitlines() if line.startswith(start)]


@contextmanager
def running(command, folder, environment, log):
    with (folder / log).open("w") as file:
        process = psutil.Popen(
            f"exec {command}", shell=True, cwd=folder, env=environment, stdout=file, stderr=file
        )
        try:
            yield process
        finally:
            for own in (
                [*process.children(recursive=True), process] if process.poll() is None else []
            ):
                with suppress(psutil.NoSuchProcess):
                    own.send_signal(signal.SIGKILL)
            process.wait()


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.skipif(
    not (shutil.which("openssl") and shutil.which("ssh-keygen")),
    reason="needs openssl and ssh-keygen",
)
@pytest.mark.parametrize("killed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_documented_deployment_gives_the_simulators_iterates(killed, tmp_path):
    """With TLS and node authentication, by the commands in the docs."""
    port, out = free_port(), tmp_path / "run"
    environment = os.environ | {
        "FLWR_HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    def local(command, site="north"):
        for old, new in [
            ("link.example.org", "localhost"),
            ("0.0.0.0", "127.0.0.1"),
            ("8000", port),
            ("9094", free_port()),
            ("north", site),
            ("/srv", tmp_path),
            ("examples", ROOT / "examples"),
        ]:
            command = command.replace(old, str(new))
        return command

    def shell(command):
        done = subprocess.run(
            command,
            shell=True,
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    config = re.search(
        r"```toml\n(.*?)```", (ROOT / "docs/flower.md").read_text("utf-8"), re.DOTALL
    )[1]
    (tmp_path / "config.toml").write_text(local(config))
    for command in documented("openssl"):
        shell(local(command))
    with ExitStack() as stack:
        stack.enter_context(
            running(local(documented("flower-superlink")[0]), tmp_path, environment, "link.log")
        )
        wait_until(lambda: is_open(port))
        for site, rows in [("north", slice(100)), ("south", slice(100, None))]:
            houses().sort_values("town").iloc[rows].to_csv(tmp_path / f"{site}.csv", index=False)
            for command in documented("ssh-keygen") + documented("flwr supernode"):
                shell(local(command, site))
            stack.enter_context(
                running(
                    local(documented("flower-supernode")[0], site),
                    tmp_path,
                    environment,
                    f"{site}.log",
                )
            )
        start = local(documented("flwr run")[0]).replace(
            'label="ill"', f'label="price" rounds={(rounds := 50 if killed else 3)}'
        )
        if killed:
            shell(start.replace("--stream", ""))
            wait_until((out / "checkpoint.safetensors").exists)
            for own in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "flwr-serverapp" in " ".join(own.cmdline()):
                        own.kill()
            assert not (out / "run.json").exists()
        log = shell(start.replace("rounds=", "resume=true rounds="))
    assert (out / "report.html").exists(), log
    found = tw.open_run(out)
    problem = tw.prepare([tmp_path / "north.csv", tmp_path / "south.csv"], label="price")
    if killed:  # Flower gives a new run's nodes no state, so their shifts start again.
        assert found.status == "converged"
        assert found.loss == pytest.approx(problem.optimum.loss, rel=1e-5)
        assert found.history.rounds.tolist() == list(range(found.rounds + 1))
    else:
        assert found.rounds == rounds
        assert_allclose(found.x, tw.run(problem, rounds=rounds).x, rtol=1e-9)
