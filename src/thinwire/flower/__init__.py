"""thinwire on Flower's Message API. This package needs the `flower` extra."""

from thinwire.flower.apps import client_app, server_app
from thinwire.flower.compression import Compressed, compression_mod

__all__ = ["Compressed", "client_app", "compression_mod", "server_app"]
