"""Compressed gradients for any DistributedDataParallel script: `hook = register(ddp_model)`."""

from thinwire.ddp.hook import Hook, register

__all__ = ["Hook", "register"]
