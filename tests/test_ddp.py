"""The DDP hook, on real ranks. Each function below runs on all of them."""

import copy

import pytest
from ranks import on_ranks

import thinwire as tw

torch = pytest.importorskip("torch")
nn, dist = torch.nn, torch.distributed
DEVICE = torch.device("cpu")


class Net(nn.Module):
    def __init__(self, skips=False):
        super().__init__()
        self.conv, self.middle, self.head = nn.Conv2d(3, 8, 3), nn.Linear(128, 90), nn.Linear(90, 4)
        self.gain, self.dead = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(50))
        self.sometimes, self.never = (nn.Linear(90, 90), nn.Linear(9, 9)) if skips else (None, None)

    def forward(self, images):
        inner = self.middle(self.conv(images).flatten(1)).tanh()
        if self.sometimes is not None and dist.get_rank() == 0:
            inner = self.sometimes(inner)
        return self.gain * self.head(inner) + 0 * self.dead.sum()


def wrapped(skips=False, convert=lambda net: net, **options):
    torch.manual_seed(0)
    options = {"bucket_cap_mb": 1e-4, "find_unused_parameters": skips} | options
    return nn.parallel.DistributedDataParallel(convert(Net(skips).to(DEVICE)), **options)


def loss_at(model, step):
    generator = torch.Generator().manual_seed(step * 100 + dist.get_rank())
    images = torch.randn(16, 3, 6, 6, generator=generator).to(next(model.parameters()))
    return nn.functional.cross_entropy(model(images), images.flatten(1)[:, :4].argmax(1))


def train(model, steps, accumulate=False):
    optimiser = torch.optim.SGD(model.parameters(), 0.2)
    for step in steps:
        optimiser.zero_grad()
        if accumulate:
            with model.no_sync():
                loss_at(model, 1000 + step).backward()
        loss_at(model, step).backward()
        optimiser.step()
    return flat(model)


def flat(model):
    return torch.cat([parameter.detach().flatten().double() for parameter in model.parameters()])


def assert_same_everywhere(values):
    first = values.clone()
    dist.broadcast(first, 0)
    assert torch.equal(first, values)


def join(device):
    global DEVICE
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    DEVICE = torch.device(device, dist.get_rank()) if device == "cuda" else DEVICE


VARIANTS = {
    "small buckets": {},
    "one bucket": {"bucket_cap_mb": 25},
    "static graph": {"static_graph": True},
    "bucket views": {"gradient_as_bucket_view": True},
    "unused": {"skips": True},
    "channels-last": {"convert": lambda net: net.to(memory_format=torch.channels_last)},
    "bfloat16": {"convert": lambda net: net.bfloat16()},
    "no_sync": {},
}


def follows_plain_ddp():
    ends = {}
    for name, options in VARIANTS.items():
        start, plain = (
            flat(wrapped(**options)),
            train(wrapped(**options), range(8), name == "no_sync"),
        )
        for compressor, error in [
            ("none", 0.05 if name == "bfloat16" else 1e-5),
            ("rotated:2", 0.6),
        ]:
            hook = tw.ddp.register(model := wrapped(**options), compressor)
            ends[name] = train(model, range(8), name == "no_sync")
            assert_same_everywhere(ends[name])
            assert (ends[name] - plain).norm() <= error * (plain - start).norm(), (name, compressor)
            assert (hook.steps, (model.module.dead == 1).all()) == (8, True)
    for name in ("one bucket", "static graph", "bucket views"):
        assert torch.equal(ends[name], ends["small buckets"]), name


def sends_two_messages_at_most():
    for exchange, compressor in [
        ("diana", "rotated:2"),
        ("direct", "rand-k:25%"),
        ("ef21", "top-k:9"),
    ]:
        hook = tw.ddp.register(model := wrapped(bucket_cap_mb=25), compressor, exchange=exchange)
        assert_same_everywhere(train(model, range(3)))
        if exchange != "ef21":
            message = sum(
                tw.compressor(compressor).nbytes(own.numel()) for own in model.parameters()
            )
            assert message <= hook.bytes_sent / 3 <= 2 * message + 15


def shifts_learn_the_gradient():
    loss_at(plain := wrapped(), 0).backward()
    tw.ddp.register(model := wrapped())
    for _ in range(200):
        model.zero_grad()
        loss_at(model, 0).backward()
    for ours, exact in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, exact.grad, atol=1e-6, rtol=0)


def overflow_reaches_every_scaler():
    for compressor in ("rotated:2", "rand-k:2"):
        scaler = torch.amp.GradScaler(DEVICE.type, init_scale=4.0, growth_interval=2)
        hook, twin = tw.ddp.register(model := wrapped(), compressor, scaler=scaler), wrapped()
        tw.ddp.register(twin, compressor)
        optimiser, poisoned = torch.optim.SGD(model.parameters(), 0.2), False

        def poison(gradient):
            gradient = gradient.clone()
            gradient.view(-1)[5] += torch.inf if poisoned and dist.get_rank() == 1 else 0  # noqa: B023
            return gradient

        model.module.conv.weight.register_hook(poison)  # The first layer is in the last bucket.
        for step in range(5):
            poisoned, before, weights = step == 4, copy.deepcopy(hook.state_dict()), flat(model)
            optimiser.zero_grad()
            scaler.scale(loss_at(model, step)).backward()
            scaler.step(optimiser)
            scaler.update()
        assert scaler.get_scale() == 4 * 2 * 2 / 2
        torch.testing.assert_close(hook.state_dict()["shifts"], before["shifts"], rtol=0, atol=0)
        assert torch.equal(flat(model), weights)
        assert torch.equal(weights, train(twin, range(4)))


def states_that_do_not_match_restart_together():
    hook = tw.ddp.register(model := wrapped())
    train(model, range(2))
    stale = copy.deepcopy(hook.state_dict())
    train(model, range(2, 5))
    own, weights = copy.deepcopy((hook.state_dict(), model.state_dict()))
    dist.broadcast_object_list(leaders := [own])
    is_odd, ends = dist.get_rank() == 1, []
    fewer = own | {"settings": own["settings"] | {"ranks": "1"}, "shifts": {}}
    for state in (None if is_odd else own, stale if is_odd else own, leaders[0], fewer):
        hook = tw.ddp.register(model := wrapped())
        model.load_state_dict(weights)
        if state is not None:
            hook.load_state_dict(state)
        ends.append(train(model, range(5, 9)))
        assert_same_everywhere(ends[-1])
        assert hook.steps == 9
        assert torch.equal(ends[-1], ends[0])


def odd_buckets_follow_plain_ddp():
    def with_own_table(net):
        net.head.table = nn.Parameter(torch.zeros(1 + 20_000 * dist.get_rank(), device=DEVICE))
        net._ddp_params_and_buffers_to_ignore = ["head.table"]
        return net

    def with_two_types(net):
        net.dead = nn.Parameter(net.dead.detach().double())
        return net

    for options in ({"convert": with_own_table}, {"convert": with_two_types, "static_graph": True}):
        tw.ddp.register(model := wrapped(**options))
        train(model, range(4))
        assert_same_everywhere(model.module.middle.weight.detach())


def everything(device, folder):
    join(device)
    follows_plain_ddp()
    sends_two_messages_at_most()
    shifts_learn_the_gradient()
    overflow_reaches_every_scaler()
    states_that_do_not_match_restart_together()
    odd_buckets_follow_plain_ddp()
    with pytest.raises(tw.InputError, match="seed is 0 on rank 0 and 1 on rank 1"):
        tw.ddp.register(wrapped(), seed=dist.get_rank())
    hook = tw.ddp.register(model := wrapped())
    train(model, range(5))
    saved = copy.deepcopy({"model": model.state_dict(), "hook": hook.state_dict()})
    torch.save(saved | {"end": train(model, range(5, 10))}, f"{folder}/{dist.get_rank()}.pt")
    dist.destroy_process_group()


def five_more_steps(device, folder):
    join(device)
    hook, saved = tw.ddp.register(model := wrapped()), torch.load(f"{folder}/{dist.get_rank()}.pt")
    model.load_state_dict(saved["model"])
    hook.load_state_dict(saved["hook"])
    assert torch.equal(train(model, range(5, 10)), saved["end"])
    dist.destroy_process_group()


TWO_GPUS = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.mark.parametrize(
    ("count", "device"), [(2, "cpu"), (4, "cpu"), pytest.param(2, "cuda", marks=TWO_GPUS)]
)
def test_the_hook_on_real_ranks_and_after_a_restart(count, device, tmp_path):
    on_ranks(count, everything, device, str(tmp_path))
    on_ranks(count, five_more_steps, device, str(tmp_path))
