"""What each rank of benchmarks/ddp.py runs."""

import json
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from harness import cifar_clients
from torch import distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.functional import cross_entropy

import thinwire as tw


def wrapped(module: nn.Module, name: str):
    """The model, and a function that gives the bytes sent in a step."""
    model = nn.parallel.DistributedDataParallel(module)
    floats = sum(parameter.numel() for parameter in module.parameters())
    if name == "thinwire":
        hook = tw.ddp.register(model)
        return model, lambda: hook.bytes_sent / hook.steps
    if name == "fp16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
        return model, lambda: 2 * floats
    if name.startswith("PowerSGD"):
        state = powerSGD_hook.PowerSGDState(
            None, int(name.split()[-1]), 2, orthogonalization_epsilon=1e-8
        )

        def one_bucket_at_a_time(state, bucket):  # Otherwise it hangs on gloo.
            (future := powerSGD_hook.powerSGD_hook(state, bucket)).wait()
            return future

        model.register_comm_hook(state, one_bucket_at_a_time)
        return model, lambda: 4 * floats / state.compression_stats()[0]
    return model, lambda: 4 * floats


def descend(model: nn.Module, optimiser, loss: torch.Tensor, clip: float | None = None) -> None:
    optimiser.zero_grad()
    loss.backward()
    if clip:
        nn.utils.clip_grad_norm_(model.parameters(), clip)
    optimiser.step()


def speed() -> dict:
    counter, found = Path("/sys/class/net/wire/statistics/tx_bytes"), {}
    images, labels = torch.randn(16, 3, 32, 32), torch.randint(10, (16,))
    for name in ("plain", "fp16", "PowerSGD rank 32", "thinwire"):
        model, sent = wrapped(tw.torch.resnet18(), name)
        optimiser, marks = torch.optim.SGD(model.parameters(), 0.01, 0.9), []
        for _ in range(6):
            descend(model, optimiser, cross_entropy(model(images), labels))
            dist.barrier()
            marks.append([time.perf_counter(), int(counter.read_text())])
        seconds, counted = np.median(np.diff(marks[2:], axis=0), axis=0)
        found[name] = {"seconds": seconds, "counted": counted, "sent": sent()}
    return found


def cnn(name: str, seed: int) -> list[float]:
    clients, test = cifar_clients(2, 10_000)
    own, steps = clients[dist.get_rank()], 6 * 5000 // 64
    model, sent = wrapped(tw.torch.cnn(), name)
    optimiser = torch.optim.SGD(model.parameters(), 0.05, 0.9)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 0.05, steps, pct_start=0.1, cycle_momentum=False
    )
    rng = np.random.default_rng([seed, dist.get_rank()])
    order = np.concatenate([rng.permutation(len(own)) for _ in range(6)])
    for rows in order[: 64 * steps].reshape(steps, 64):
        images, labels = own[rows]
        descend(model, optimiser, cross_entropy(model(images), labels))
        schedule.step()
    with torch.no_grad():
        batches = (test[at : at + 100] for at in range(0, len(test), 100))
        hits = sum(
            int((model.module(images).argmax(1) == labels).sum()) for images, labels in batches
        )
    return [hits / len(test), sent()]


class Transformer(nn.Module):
    def __init__(self, width: int = 64, length: int = 32) -> None:
        super().__init__()
        self.bytes, self.places = nn.Embedding(256, width), nn.Embedding(length, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(width, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        inner = self.bytes(text[:, :-1]) + self.places.weight
        for layer in self.layers:
            inner = layer(
                inner,
                nn.Transformer.generate_square_subsequent_mask(inner.shape[1]),
                is_causal=True,
            )
        return cross_entropy(self.head(inner).mT, text[:, 1:])


def transformer(name: str, seed: int) -> list[float]:
    """Predicts the bytes of the language reference that comes with Python."""
    text = torch.tensor(list("".join(topics.values()).encode()))
    windows, held = (
        text[: -(len(text) // 10)].unfold(0, 33, 1),
        text[-(len(text) // 10) :].unfold(0, 33, 33),
    )
    (model, sent), steps = wrapped(Transformer(), name), 800
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for rows in torch.randint(len(windows), (steps, 2, 16))[:, dist.get_rank()]:
        descend(model, optimiser, model(windows[rows]), clip=1.0)
        schedule.step()
    with torch.no_grad():
        return [float(model.module(held)), sent()]


def by_seed(task, names: list[str], seeds: int) -> dict:
    def seeded(name: str, seed: int) -> list[float]:
        torch.manual_seed(seed)
        return task(name, seed)

    return {name: [seeded(name, seed) for seed in range(seeds)] for name in names}


TASKS = {
    "speed": speed,
    "cnn": lambda: by_seed(cnn, ["plain", "PowerSGD rank 2", "thinwire"], 3),
    "transformer": lambda: by_seed(transformer, ["plain", "thinwire"], 3),
}

if __name__ == "__main__":
    dist.init_process_group("gloo")
    print(json.dumps(TASKS[sys.argv[1]]()))
    dist.destroy_process_group()
