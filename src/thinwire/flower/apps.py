"""A ready federation: a ServerApp and a ClientApp that are set up from their config alone."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from thinwire.engines.federation.protocol import LOG, Reply, Request, log_dropped
from thinwire.engines.federation.site import Site
from thinwire.errors import InputError
from thinwire.flower.records import KEY, as_config, entries_of, memory_of
from thinwire.results import formatting
from thinwire.training.federated import federate

_PAUSE = 5
"""The seconds to wait when there is nobody to ask."""

client_app = ClientApp()
server_app = ServerApp()


@client_app.train()
def _answer(message: Message, context: Context) -> Message:
    config = context.node_config
    if not {"site", "data"} <= set(config):
        raise InputError("""Start the SuperNode with --node-config 'site="NAME" data="FILE"'.""")
    with memory_of(context) as memory:
        reply = Site(str(config["site"]), str(config["data"])).respond(memory, entries_of(message))
    return Message(RecordDict({KEY: as_config(reply)}), reply_to=message)


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    LOG.handlers, LOG.level = logging.getLogger("flwr").handlers, logging.INFO
    options: dict[str, Any] = {
        n.replace("-", "_"): v for n, v in context.run_config.items() if v != ""
    }
    if not Path(out := options.pop("out", "")).is_absolute():
        raise InputError("Set `out` to a full path on the server, for the run folder.")
    transport = _GridTransport(grid, options.pop("timeout", 120))
    own = {name: options.pop(name) for name in ("resume", "overwrite") if name in options}
    sites = options.pop("sites", 2)
    result = federate(options, transport, Path(out), sites=sites, **own)
    for line in formatting.summary_lines(result, out):
        LOG.info("%-10s %s", *line)


class _GridTransport:
    def __init__(self, grid: Grid, timeout: float) -> None:
        self.grid, self.timeout = grid, timeout

    def nodes(self) -> Collection[int]:
        return list(self.grid.get_node_ids())

    def exchange(self, requests: Mapping[int, Request]) -> Iterator[tuple[int, Reply]]:
        """Flower's own `send_and_receive` looks only every three seconds."""
        if not requests:
            time.sleep(_PAUSE)
            return
        messages = [
            Message(RecordDict({KEY: as_config(own)}), node, "train", ttl=self.timeout)
            for node, own in requests.items()
        ]
        waiting, started = set(self.grid.push_messages(messages)), time.monotonic()
        while waiting and (waited := time.monotonic() - started) < self.timeout:
            time.sleep(min(0.25 + waited / 20, 3))
            for reply in self.grid.pull_messages(waiting):
                waiting.discard(reply.metadata.reply_to_message_id)
                if reply.has_error():
                    log_dropped(reply.metadata.src_node_id, reply.error.reason)
                else:
                    yield reply.metadata.src_node_id, entries_of(reply)
