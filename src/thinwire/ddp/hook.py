"""The communication hook."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor
from torch.distributed import GradBucket, get_backend  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

import thinwire.torch  # noqa: F401  (Teaches the compressors to take tensors.)
from thinwire.arrays import State
from thinwire.compressors.base import Compressor
from thinwire.ddp.transfer import Sharding, Transfer
from thinwire.engines.ranks import Group
from thinwire.errors import InputError, unknown, whole_number
from thinwire.methods.catalogue import method
from thinwire.methods.shifts import Diana
from thinwire.ranks import differences

_LOG = logging.getLogger("thinwire")
_RULES = ("diana", "direct", "ef21")


def register(
    model: DistributedDataParallel,
    compressor: str | Compressor = "rotated:2",
    *,
    exchange: str = "diana",
    alpha: float | None = None,
    scaler: Any = None,
    seed: int = 0,
) -> "Hook":
    """Compress the gradients of `model`. Call it on every rank, before the first backward pass.

    Args:
        model: Wrapped in DistributedDataParallel.
        compressor: A name such as `rotated:1` or `top-k:1%`.
        exchange: `diana`, `direct` or `ef21`.
        alpha: The rate at which DIANA's shifts learn; 0.1, or 1/(1 + ω) if that is less.
        scaler: Your GradScaler, so that the shifts stay right when its scale changes.
        seed: Fixes the compressor's draws. The same on every rank.
    """
    if not isinstance(model, DistributedDataParallel):
        raise InputError(f"register takes a DistributedDataParallel, not a {type(model).__name__}.")
    if exchange not in _RULES:
        raise unknown("exchange rule", exchange, _RULES)
    parts = method(exchange=exchange, compressor=compressor)
    parts.check({} if alpha is None else {"alpha": alpha})
    if any(getattr(layer, "sparse", False) is True for layer in model.modules()):
        raise InputError("The hook needs dense gradients: make the embeddings with sparse=False.")
    if getattr(model, "skip_all_reduce_unused_params", False):
        raise InputError(
            "The hook needs every bucket, so skip_all_reduce_unused_params must be off."
        )
    on_cpu = "gloo" in get_backend(model.process_group)
    ranks = Group(model.process_group, "cpu" if on_cpu else next(model.parameters()).device)
    rule = Diana(max_alpha=alpha or 0.1) if exchange == "diana" else parts.exchange
    seed = whole_number("The seed", seed, least=0)
    sharding = Sharding(rule, parts.compressor, alpha, seed, ranks.rank, ranks.size)
    hook = Hook(model, ranks, sharding, scaler)
    model.register_comm_hook(hook, _reduce)
    return hook


class Hook:
    """`bytes_sent` is what this rank has sent so far, and `steps` how often."""

    def __init__(
        self, model: DistributedDataParallel, ranks: Group, sharding: Sharding, scaler: Any
    ) -> None:
        self.bytes_sent = self.steps = 0
        self._ranks, self._scaler = ranks, scaler
        named = {
            name: parameter
            for name, parameter in model.module.named_parameters()
            # To DDP's reducer, a name at the top of the module begins with a dot.
            if parameter.requires_grad
            and (name if "." in name else f".{name}") not in model.parameters_to_ignore
        }
        if any(parameter.is_complex() for parameter in named.values()):
            raise InputError("The hook takes real parameters, not complex ones.")
        self._settings = {name: str(value) for name, value in vars(sharding).items()}
        shared = {name: value for name, value in self._settings.items() if name != "rank"}
        ranks.check_alike(shared | {"scaler": scaler is not None})
        self._segments = {id(named[name]): own for name, own in sharding.segments(named).items()}
        self._transfers: list[Transfer] = []
        self._aggregated = self._history = 0
        self._seen: set[int] = set()

    def state_dict(self) -> dict[str, Any]:
        """This rank's state. Every rank saves and loads its own."""
        shifts = {name: torch.as_tensor(state[key]).clone() for name, state, key in self._shifts()}
        counts = {"steps": self.steps, "bytes_sent": self.bytes_sent, "history": self._history}
        return {"settings": dict(self._settings), "shifts": shifts, **counts}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Another rank's state is of no use, so all ranks then restart their shifts."""
        layout = {name: self._settings[name] for name in ("rank", "ranks")}
        if changes := differences(saved["settings"] | layout, self._settings, "was {}, and is {}"):
            raise InputError(f"That is another hook's state: {changes}.")
        if saved["settings"] != self._settings:
            self.steps, self.bytes_sent = saved["steps"], saved["bytes_sent"]
            self._restart()
            self._history = self._ranks.rank + 1
            return
        shapes = {name: tuple(state[key].shape) for name, state, key in self._shifts()}
        if shapes != {name: tuple(shift.shape) for name, shift in saved["shifts"].items()}:
            raise InputError("That is the state of a hook on another model.")
        for name, state, key in self._shifts():
            torch.as_tensor(state[key]).copy_(saved["shifts"][name])
        self.steps, self.bytes_sent = saved["steps"], saved["bytes_sent"]
        self._history = saved.get("history", self.steps)

    def reduce(self, bucket: GradBucket) -> Any:
        """Collectives start only here, so that all ranks start them in one order."""
        # With a static graph, every bucket of one step has the index 0, and none is last.
        members = set(map(id, bucket.parameters()))
        if members & self._seen:
            self._transfers, self._aggregated, self._seen = [], 0, set()
        self._seen |= members
        is_last = bucket.is_last() or len(self._seen) == len(self._segments)
        buffer, scale = bucket.buffer(), self._scaler.get_scale() if self._scaler else 1.0
        starts = [own.storage_offset() - buffer.storage_offset() for own in bucket.gradients()]
        pairs = zip(starts, bucket.parameters(), strict=True)
        places = [(int(at), segment) for at, own in pairs for segment in self._segments[id(own)]]
        with np.errstate(all="ignore"):
            transfer = Transfer(self._ranks, buffer, places, self.steps, scale, self._history)
            self._transfers.append(transfer)
            # A shard's way back starts one bucket later, while the backward pass goes on.
            if transfer.sharded or is_last:
                ready = len(self._transfers) - (not is_last)
                for earlier in self._transfers[self._aggregated : ready]:
                    earlier.aggregate()
                self._aggregated = ready
            if is_last:
                self._end_step()
        return transfer.future

    def _end_step(self) -> None:
        transfers, self._transfers = self._transfers, []
        if not transfers[0].in_step:
            transfers = self._anew(transfers)
        for transfer in transfers:
            transfer.finish()
            self.bytes_sent += transfer.nbytes
        if all(transfer.finite for transfer in transfers):
            for commit in (commit for transfer in transfers for commit in transfer.commits):
                commit()
        self.steps += 1
        sample = transfers[0].buffer[:: len(transfers[0].buffer) // 64 + 1].float().cpu().numpy()
        self._history = crc32(sample.tobytes(), self._history)

    def _anew(self, transfers: list[Transfer]) -> list[Transfer]:
        """The same step again, from shifts of zero and one count of steps."""
        if self._ranks.leads:
            _LOG.warning(
                "The ranks' hook states did not match, so all have restarted their shifts."
            )
        self._restart()
        self.steps, self._history = max(self._ranks.each(lambda: self.steps)), 0
        repeats = []
        for old in transfers:
            new = Transfer(self._ranks, old.buffer, old.places, self.steps, old.scale, 0)
            repeats.append(new)
            new.future, self.bytes_sent = old.future, self.bytes_sent + old.nbytes
            new.aggregate()
        return repeats

    def _restart(self) -> None:
        for _, state, key in self._shifts():
            state[key][...] = 0

    def _shifts(self) -> Iterator[tuple[str, State, str]]:
        for segment in (segment for own in self._segments.values() for segment in own):
            for end, state in segment.states.items():
                yield from ((f"{segment.name}.{end}", state, key) for key in state)


def _reduce(hook: Hook, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    # DDP checks the name and the annotation of `bucket`, and the return annotation.
    return hook.reduce(bucket)
