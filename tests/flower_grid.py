"""A Flower grid in one process, which counts the bytes of messages as Flower serialises them."""

from collections import Counter

from flwr.app import Context, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.supercore.task_identity import TaskIdentity


class LocalGrid:
    def __init__(self, app, nodes):
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
        self.app, self.bytes, self.exchanges = app, Counter(), 0
        self.contexts = {
            2**63 + n: Context(1, 2**63 + n, {"partition-id": n}, RecordDict(), {})
            for n in range(nodes)
        }

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, timeout=None):
        self.exchanges += 1
        replies = []
        for message in messages:
            received = self._carried(message, "down" if self.exchanges > 1 else "first")
            replies.append(
                self._carried(self.app(received, self.contexts[message.metadata.dst_node_id]), "up")
            )
        return replies

    def _carried(self, message, way):
        wire = message_to_proto(message)
        self.bytes[way] += wire.ByteSize()
        return message_from_proto(wire)
