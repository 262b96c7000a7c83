"""Counting what a run sends."""

import numpy as np

from thinwire.compressors.message import Message
from thinwire.methods.plan import Plan


class Traffic:
    """Bytes summed over all clients, for one lane."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.up = self.down = plan.frame.nbytes * len(plan.weights) if plan.frame else 0
        self.replies = 0
        self.known = np.zeros(len(plan.weights), np.int64)
        """With partial participation: after how many rounds each client last got the model."""

    def count_replies(self, nbytes: int, clients: int) -> None:
        self.up += nbytes * clients
        self.replies += clients

    def count_broadcast(self, broadcast: Message, rounds: int) -> None:
        """The next round's clients get what they missed, or the whole model if that is less."""
        if self.plan.participation is None:
            self.down += broadcast.nbytes * len(self.known)
            return
        readers, update = self.plan.participants(rounds), broadcast["model"].codec
        whole = update.nbytes if update.compressor.lossless else 4 * update.size
        missed = np.minimum((rounds - self.known[readers]) * update.nbytes, whole)
        self.down += int(missed.sum()) + (broadcast.nbytes - update.nbytes) * len(readers)
        self.known[readers] = rounds
