"""An ordinary DDP script, with one line added.

torchrun --nproc-per-node 2 examples/ddp.py
"""

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

import thinwire.ddp

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
model = nn.parallel.DistributedDataParallel(model)
hook = thinwire.ddp.register(model)  # The one line.
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)

for _ in range(300):
    rows = torch.randint(1500, (ranks, 32))[rank]
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
    optimiser.step()

accuracy = (model.module(images[1500:]).argmax(1) == labels[1500:]).float().mean()
print(f"rank {rank}: accuracy {accuracy:.1%}, sent {hook.bytes_sent:,} bytes")
dist.destroy_process_group()
