"""Both apps come ready. pyproject.toml sets them up."""

from thinwire.flower import client_app, server_app

__all__ = ["client_app", "server_app"]
