"""FedAvg with and without compression: a million parameters, 50 rounds, Flower's serialised bytes.

python benchmarks/flower.py
"""

import logging
import os
import sys
from pathlib import Path

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import torch
from flower_grid import LocalGrid
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from harness import cifar_clients, print_header, print_row
from torch import nn

from thinwire.flower import Compressed, compression_mod

CLIENTS, TEST = cifar_clients(4)


def network(arrays: ArrayRecord | None = None) -> nn.Module:
    model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 325), nn.ReLU(), nn.Linear(325, 10))
    if arrays is not None:
        model.load_state_dict(arrays.to_torch_state_dict())
    return model


def accuracy(model: nn.Module, rows: slice) -> float:
    images, labels = TEST[rows]
    return float((model(images).argmax(1) == labels).float().mean())


def train(message: Message, context) -> Message:
    model, own = network(message.content["arrays"]), CLIENTS[context.node_config["partition-id"]]
    optimiser = torch.optim.SGD(model.parameters(), 0.02)
    for rows in torch.randint(len(own), (10, 32)).numpy():
        images, labels = own[rows]
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    content = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(own)}),
    }
    return Message(RecordDict(content), reply_to=message)


def evaluate(message: Message, context) -> Message:
    metrics = {
        "accuracy": accuracy(network(message.content["arrays"]), slice(100)),
        "num-examples": 100,
    }
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)


def main() -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    print_header("Strategy", "Up", "Down", "Test accuracy")
    for name, strategy, mods in [
        ("FedAvg", FedAvg(), []),
        ("Compressed", Compressed(FedAvg()), [compression_mod]),
    ]:
        torch.manual_seed(0)
        app = ClientApp(mods=mods)
        app.train()(train)
        app.evaluate()(evaluate)
        result = strategy.start(grid := LocalGrid(app, 4), ArrayRecord(network().state_dict()), 50)
        sent = [f"{grid.bytes[way] / 4e6:.1f} MB" for way in ("up", "down")]
        print_row([name, *sent, f"{accuracy(network(result.arrays), slice(None)):.1%}"])


if __name__ == "__main__":
    main()
