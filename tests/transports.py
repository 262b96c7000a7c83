"""A transport in one process that can fail in every way, with no Flower in sight."""

import itertools

import numpy as np

from thinwire.engines.federation.config import FederationConfig
from thinwire.engines.federation.engine import SiteRegistry
from thinwire.engines.federation.site import Site
from thinwire.training.federated import found, job_of


class Transport:
    """Replies are lost, late or doubled with the chance `trouble`, and always shuffled."""

    def __init__(self, sources, trouble=0.0, seed=0):
        self.rng, self.trouble = np.random.default_rng(seed), trouble
        self.numbers = itertools.count(2**63)
        self.online, self.late, self.silent, self.exchanges = {}, [], False, 0
        self.payload_bytes = np.zeros(2, int)
        named = sources if isinstance(sources, dict) else dict(enumerate(sources))
        for name, source in named.items():
            self.start(Site(str(name), source))

    def start(self, site):
        self.online[next(self.numbers)] = site, {}

    def restart(self, keep_number):
        node = list(self.online)[self.rng.integers(len(self.online))]
        if keep_number:
            self.online[node][1].clear()
        else:
            self.start(self.online.pop(node)[0])

    def nodes(self):
        return list(self.online)

    def exchange(self, requests):
        replies, self.late = self.late, []
        self.exchanges += 1
        for node, request in requests.items():
            site, memory = self.online[node]
            reply = site.respond(memory, request)
            if request["kind"] == "train":
                down = b"".join(request.get("broadcasts", [request.get("model")]))
                self.payload_bytes += len(reply.get("message", "")), len(down)
            fate = "fine"
            if self.rng.random() < self.trouble:
                fate = self.rng.choice(["lost", "late", "doubled"])
            replies += [(node, reply)] * {"fine": 1, "doubled": 2}.get(fate, 0)
            self.late += [(node, reply)] * (fate in ("late", "doubled"))
        return [] if self.silent else [replies[i] for i in self.rng.permutation(len(replies))]


def aggregator(options, transport, sites):
    """The engine of a federation that has just been founded."""
    registry = SiteRegistry(transport, FederationConfig(options))
    job = job_of(found(registry, sites), registry)
    return job.driver([registry.config.setting]).engine


def exchange(engine):
    """One trip to the sites, and a round if that has brought enough."""
    if enough := engine.exchange():
        engine.run_round()
    return enough
