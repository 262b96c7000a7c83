"""Torch modules as problems. Tests marked for cuda skip where there is no GPU."""

import copy
import random

import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose, assert_array_equal

import thinwire as tw
from thinwire.compressors.base import Codec
from thinwire.methods.catalogue import CATALOGUE
from thinwire.randomness import Draws
from thinwire.training import checkpointer

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
COMPRESSORS = [
    *("none", "float64", "float16", "bfloat16", "rand-k:30%", "rand-window:30%", "top-k:30%"),
    *("qsgd:3", "qsgd:300", "terngrad", "natural", "sign", "rotated:1", "rotated:3"),
]


def placed(place, *arguments, **options):
    """`tensors` takes the path that a GPU does, but on the CPU."""
    problem = tw.torch.Problem(*arguments, device="cuda" if place == "cuda" else "cpu", **options)
    if place == "tensors":
        problem.kind = problem.flat.start[:0]
    return problem


def blobs(rows=40, clients=3):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(clients * rows) % 3
    points = torch.randn(len(labels), 6, generator=generator) + 3 * F.one_hot(labels, 6)
    return list(zip(points.split(rows), labels.split(rows), strict=True))


def mlp(*middle):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(6, 16), *middle, nn.ReLU(), nn.Linear(16, 3))


@pytest.mark.parametrize("place", ["numpy", "tensors", GPU])
@pytest.mark.parametrize("name", sorted(set(CATALOGUE) - {"default"}))
def test_a_linear_module_gives_the_iterates_of_the_built_in_model(name, place):
    module = nn.Linear(toys.WIDTH, 3, bias=False, dtype=torch.float64)
    nn.init.zeros_(module.weight)
    ours = placed(place, module, F.cross_entropy, toys.clients("softmax"), l2=0.05, piece=2)
    some = {"participation": 3} if name.endswith("-pp") else {}
    compressor = "float64" if CATALOGUE[name].compressor == "none" else "rand-k:50%"
    method = tw.method(name, batch="50%", compressor=compressor, downlink="float64", **some)
    options = {
        "step": 0.1,
        "rounds": 8,
        "local_step": 0.1 if "local_step" in method.hyperparameters else "auto",
    }
    found, expected = (tw.run(own, method, **options) for own in (ours, toys.problem("softmax")))
    assert_allclose(found.x, expected.x, rtol=1e-9, atol=1e-12)
    for measure in ("loss", "grad_norm", "train_accuracy", "bytes_total"):
        assert getattr(found, measure) == pytest.approx(getattr(expected, measure))


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("size", [1, 7, 100, 5203])
@pytest.mark.parametrize("spec", COMPRESSORS)
def test_tensors_give_the_bytes_and_values_that_arrays_do(spec, size, device):
    assert tw.torch
    vectors = np.random.default_rng(size).normal(size=(2, 3, size)).astype(np.float32)
    vectors[1, 1] = 0 if spec != "top-k:30%" else vectors[1, 1]
    for compressor in (own := tw.compressor(spec), own.contractive):
        codec = Codec(compressor, size, Draws(1, "test", 2, np.array([0, 4, 5])))
        arrays, tensors = codec.encode(vectors), codec.encode(torch.tensor(vectors, device=device))
        assert tensors.pack().device.type == device
        assert_allclose(tensors.decode().cpu(), arrays.decode(), rtol=1e-6)
        assert_allclose(
            codec.unpack(tensors.pack().cpu().numpy()).decode(), arrays.decode(), rtol=1e-6
        )
        received = codec.unpack(torch.tensor(arrays.pack(), device=device))
        assert_allclose(received.decode().cpu(), arrays.decode(), rtol=1e-15)


class Seen(torch.utils.data.Dataset):
    def __init__(self, points, labels):
        self.points, self.labels, self.asked = points, labels, []

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        self.asked.append(row)
        return self.points[row], self.labels[row]


def test_uncompressed_sgd_is_torchs():
    model, [(points, labels)] = mlp(), blobs(clients=1)
    problem = tw.torch.Problem(model, nn.CrossEntropyLoss(), [data := Seen(points, labels)])
    engine = toys.simulator(
        problem, tw.method("sgd", batch=8, weight_decay=0.01), [{"step": 0.1, "momentum": 0.9}]
    )
    optimiser = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=0.01, nesterov=True)
    for _ in range(12):
        engine.run_round()
        optimiser.zero_grad()
        F.cross_entropy(model(points[data.asked[-8:]]), labels[data.asked[-8:]]).backward()
        optimiser.step()
    assert engine.model().dtype == np.float32
    assert_allclose(
        engine.model()[0], nn.utils.parameters_to_vector(model.parameters()).detach(), atol=1e-6
    )


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.first, self.tied, self.unused = (nn.Linear(6, 6) for _ in range(4))
        self.frozen.requires_grad_(False)
        self.tied.weight = self.first.weight

    def forward(self, points):
        return self.tied(self.first(self.frozen(points)).tanh())


def test_frozen_unused_and_tied_parameters():
    model, clients = Awkward(), blobs()
    before = copy.deepcopy(model)
    problem = tw.torch.Problem(model, F.cross_entropy, clients)
    trained = tw.run(problem, "gd", step=0.5, rounds=1).model
    assert problem.dimension == 42 + 6 + 42
    assert trained.tied.weight is trained.first.weight
    assert torch.equal(model.first.weight, before.first.weight)
    points, labels = map(torch.cat, zip(*clients, strict=True))
    F.cross_entropy(model(points), labels).backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    torch.testing.assert_close(trained.state_dict(), model.state_dict())


def test_batch_norm_statistics_are_the_clients_mean_and_are_counted():
    clients = blobs()
    problem = tw.torch.Problem(mlp(nn.BatchNorm1d(16), nn.Dropout()), F.cross_entropy, clients)
    result = tw.run(problem, "sgd", step=0.1, rounds=5)
    model = result.model
    with torch.no_grad():
        inner = torch.stack([model[0](points) for points, _ in clients])
        losses = [F.cross_entropy(model(points), labels) for points, labels in clients]
    torch.testing.assert_close(model[1].running_mean, inner.mean((0, 1)))
    torch.testing.assert_close(model[1].running_var, inner.var(1).mean(0))
    assert (model.training, result.loss) == (False, pytest.approx(np.mean(losses)))
    assert result.bytes_up == 5 * 4 * problem.dimension + 4 * 2 * 16


class Jittered(Seen):
    def __getitem__(self, row):
        point, label = super().__getitem__(row)
        return point + random.random() + np.random.rand() + torch.rand(()), label  # noqa: NPY002


def test_dropout_and_augmentation_follow_the_seed_and_spare_the_global_generators():
    problem = tw.torch.Problem(
        mlp(nn.Dropout()), F.cross_entropy, [Jittered(*own) for own in blobs()]
    )
    before = torch.get_rng_state(), random.getstate()
    first, again, other = (tw.run(problem, "gd", step=0.1, rounds=3, seed=s).x for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert (torch.equal(torch.get_rng_state(), before[0]), random.getstate()) == (True, before[1])
    # At its anchor, L-SVRG's two batch gradients cancel only if they see one draw.
    engine = toys.simulator(problem, tw.method("l-svrg"), [{"step": 0.1}])
    [(cohort, _)] = toys.rounds(problem)
    anchor = engine.clients.state["estimator"]["anchor_gradient"]
    assert_array_equal(engine.clients.reply(cohort, engine.next_round())[1], anchor)


@pytest.mark.parametrize("place", ["numpy", "tensors", GPU])
def test_the_default_trains_a_network_untuned_and_resumes(place, tmp_path, monkeypatch):
    def stop(row):
        if row["epochs"] == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpointer, "write_report", lambda *_, **__: None)
    *clients, test = blobs(64, 4)
    problem = placed(
        place, mlp(nn.BatchNorm1d(16), nn.Dropout(0.1)), F.cross_entropy, clients, test=test
    )
    whole = tw.run(problem)
    assert (whole.compressor, whole.alpha, whole.epochs) == ("rotated:2", 0.1, 20)
    assert whole.test_accuracy > 0.9
    with pytest.raises(KeyboardInterrupt):
        tw.run(problem, out=tmp_path, checkpoint_every=0, callback=stop)
    assert_array_equal(tw.run(problem, out=tmp_path, resume=True).x, whole.x)
    assert_array_equal(tw.open_run(tmp_path).x, whole.x)


def test_lanes_of_a_network_are_separate_runs():
    problem = tw.torch.Problem(mlp(nn.BatchNorm1d(16)), F.cross_entropy, blobs())
    swept = tw.sweep(problem, "diana-nastya", step=[0.01, 0.1], epochs=3)
    assert_array_equal(swept.runs[1].x, tw.run(problem, "diana-nastya", step=0.1, epochs=3).x)


def test_the_built_in_networks_and_their_pieces():
    images = tw.torch.Images(np.zeros((4, 32, 32, 3), np.uint8), np.arange(4))
    problem = tw.torch.Problem(tw.torch.resnet18(), F.cross_entropy, [images])
    assert (problem.dimension, problem.closing_bytes) == (11_173_962, 4 * 9600)
    assert 32 <= problem.identity()["piece"] <= 128


@pytest.fixture
def pictures(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("train-0", "train-1", "test"):
        labels = rng.choice([3, 7], 60)
        images = rng.integers(100, size=(60, 8, 8, 3)) + 20 * labels[:, None, None, None]
        np.savez(tmp_path / name, images=images.astype(np.uint8), labels=labels)
    return tmp_path


def test_the_command_trains_on_a_folder_of_images_and_predicts(cli, pictures):
    found = cli(
        "run",
        pictures,
        "--model cnn --clients 2 --augment --epochs 8 --json --out",
        pictures / "run",
    ).json
    assert found["test_accuracy"] == 1
    predicted = cli("predict", pictures / "run", pictures / "test.npz").out.split()[1:]
    assert predicted == np.load(pictures / "test.npz")["labels"].astype(str).tolist()
    assert "are for networks" in cli("run", pictures).err
    (pictures / "train-1.npz").write_bytes(b"PK\x03\x04")
    assert "train-1.npz: it cannot be read" in cli("run", pictures, "--model cnn").err


def test_a_users_function_builds_the_model_and_must_be_named_again(cli, tmp_path):
    (code := tmp_path / "mine.py").write_text(
        "import torch\ndef net(features, classes): return torch.nn.Linear(features, classes)"
    )
    (rows := tmp_path / "rows.csv").write_text("a,y\n" + "1,p\n-1,q\n" * 9)
    cli("run", rows, f"--label y --model {code}:net --clients 2 --out", tmp_path / "run")
    assert "Give that here too" in cli("predict", tmp_path / "run", rows).err
    assert cli("predict", tmp_path / "run", rows, f"--model {code}:net").out == "y\n" + "p\nq\n" * 9


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (nn.Linear(5, 3), {}, "fails on a batch"),
        (nn.Linear(6, 3).half(), {}, "float32 or all float64"),
        (nn.ReLU(), {}, "no parameters"),
        (nn.Linear(6, 3), {"device": "gpu"}, "Unknown device"),
    ],
)
def test_an_unfit_model_is_refused(model, options, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.torch.Problem(model, F.cross_entropy, blobs(), **options)


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(torch.tensor([1.0, 20, 3])), F.cross_entropy])
def test_pieces_respect_class_weights_and_padding(loss):
    model, [(points, labels)] = mlp(), blobs(clients=1)
    labels[:12] = -100
    problem = tw.torch.Problem(model, loss, [(points, labels)], piece=5)
    assert problem.loss(problem.start()) == pytest.approx(loss(model(points), labels).item())
    hits = (model(points).argmax(1) == labels)[12:].double().mean()
    assert problem.scores(problem.start())["train_accuracy"] == pytest.approx(hits)


@pytest.mark.filterwarnings("ignore")
def test_unusual_layers_and_a_client_of_two_rows_train():
    class Merging(nn.Identity):
        merged = False

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

        def forward(self, inner):
            return inner.detach() if self.merged else inner

    model = mlp(nn.utils.weight_norm(nn.Linear(16, 16)), nn.BatchNorm1d(16), Merging())
    problem = tw.torch.Problem(model, F.cross_entropy, [*blobs(100, 2), *blobs(2, 1)])
    result = tw.run(problem, tw.method(compressor="none", weight_decay=0), epochs=5)
    assert result.train_accuracy > 0.9
    assert not torch.equal(result.model[0].weight, model[0].weight)


def test_the_default_for_networks_takes_another_exchange_rule():
    problem = tw.torch.Problem(mlp(), F.cross_entropy, blobs())
    result = tw.run(problem, tw.method("default", exchange="ef21"), epochs=5)
    assert (result.method, result.server, result.step) == ("reshuffled × ef21", "clipped", 0.1)
    assert result.loss < result.history.loss[0] / 2


def test_prepare_builds_what_the_command_builds(tmp_path, cli):
    assert tw.prepare("wine", device="cpu").identity() == tw.prepare("wine").identity()
    pixels = np.random.default_rng(0).integers(256, size=(24, 32, 32, 3), dtype=np.uint8)
    np.savez(file := tmp_path / "train.npz", images=pixels, labels=np.arange(24) % 2)
    found = tw.run(tw.prepare(file, model="cnn", clients=2, device="cpu"), epochs=1)
    assert found.loss == cli("run", file, "--model cnn --clients 2 --epochs 1 --json").json["loss"]
